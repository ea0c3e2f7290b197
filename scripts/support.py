"""What the scripts that run real servers share. Everything stays on loopback and in a temporary folder."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
CANNOT_RUN = 77  # the exit status of a check that lacks what it needs
HOST = "127.0.0.1"
NGINX_CONF = """
daemon off; master_process off; pid {prefix}/pid; error_log {prefix}/log;
events {{ worker_connections 4096; }}
http {{
    access_log off; sendfile on; keepalive_requests 100000000;
    client_body_temp_path {prefix}; proxy_temp_path {prefix}; fastcgi_temp_path {prefix};
    uwsgi_temp_path {prefix}; scgi_temp_path {prefix};
    server {{
        listen {host}:{port} backlog=4096;
        {locations}
    }}
}}
"""


class Failure(Exception):
    pass


def cannot_run(why):
    print(f"cannot run: {why}", file=sys.stderr)
    sys.exit(CANNOT_RUN)


def expect(holds, what):
    if not holds:
        raise Failure(what)


def eventually(what, condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        expect(time.monotonic() < deadline, f"never happened: {what}")
        time.sleep(0.05)


def run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=180)
    expect(done.returncode == 0, f"{command[0]} gave {done.returncode}: {done.stdout}{done.stderr}")
    return done.stdout


def free_port():
    with socket.create_server((HOST, 0)) as probe:
        return probe.getsockname()[1]


def dial(port):
    return socket.create_connection((HOST, port), timeout=30)


def is_listening(port):
    try:
        dial(port).close()
    except ConnectionError:
        return False
    return True


def url(port, path):
    return f"http://{HOST}:{port}{path}"


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rsplit(") ", 1)[1].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Lab(ExitStack):
    """One check's folder and processes, which all go when it ends."""

    def __init__(self):
        super().__init__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="gmp-lab-")))

    def start(self, *command, **options):
        process = self.enter_context(subprocess.Popen(list(map(str, command)), **options))
        self.callback(process.kill)
        return process

    def server(self, port, *command, stdout=subprocess.DEVNULL, **options):
        process = self.start(*command, stdout=stdout, **options)
        eventually(f"{command[0]} listens", lambda: process.poll() is not None or is_listening(port))
        expect(process.returncode is None, f"{command[0]} gave {process.returncode} as it started")
        process.port = port
        return process

    def nginx(self, locations):
        port, prefix = free_port(), Path(tempfile.mkdtemp(dir=self.folder))
        (prefix / "conf").write_text(NGINX_CONF.format(prefix=prefix, host=HOST, port=port, locations=locations))
        return self.server(port, "nginx", "-p", prefix, "-e", prefix / "log", "-c", prefix / "conf")

    def redis(self):
        port = free_port()
        return self.server(port, "redis-server", "--bind", HOST, "--port", port, "--dir", self.folder, "--save", "")
