//! What every test binary shares: a watchdog, private runtimes and child processes.

#![allow(dead_code, reason = "each test binary uses a part")]

use gmp::Runtime;
use std::io::Write;
use std::process::{Command, Output};
use std::sync::mpsc;
use std::time::{Duration, Instant};

/// How long one test may take. `GMP_TEST_PATIENCE` gives other seconds, for emulators and sanitizers.
pub fn patience() -> Duration {
    Duration::from_secs(std::env::var("GMP_TEST_PATIENCE").map_or(120, |text| text.parse().unwrap()))
}

/// Runs `body` on this thread, and aborts the test binary with the test's name if it hangs.
pub fn watchdog<T>(body: impl FnOnce() -> T) -> T {
    let test = test_name();
    let (_alive, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(patience()) == Err(mpsc::RecvTimeoutError::Timeout) {
            _ = writeln!(std::io::stderr(), "watchdog: {test} hangs");
            std::process::abort();
        }
    });
    body()
}

/// Says that the calling test cannot run here. The harness does not capture this.
pub fn skip(why: &str) {
    _ = writeln!(std::io::stderr(), "SKIPPED {}: {why}", test_name());
}

/// A runtime of its own with `procs` Ps.
pub fn runtime(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).build().unwrap()
}

/// The kernel's number for the calling thread. Not inlined, so that it is asked afresh after a switch.
#[inline(never)]
pub fn kernel_thread() -> u64 {
    // SAFETY: neither call takes a pointer.
    unsafe {
        #[cfg(target_os = "linux")]
        return libc::syscall(libc::SYS_gettid) as u64;
        #[cfg(not(target_os = "linux"))]
        return libc::pthread_mach_thread_np(libc::pthread_self()).into();
    }
}

/// Whether the caller's runtime has real threads for virtual ones.
pub fn on_real_threads() -> bool {
    matches!(gmp::stats().virtual_threads, gmp::VirtualThreads::RealThreads { .. })
}

/// How many goroutines of the caller's runtime, which has real threads, are not waiting. The caller is one.
pub fn running_goroutines() -> usize {
    let headings = |line: &str| match line.contains(" [running") {
        true => line.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(1),
        false => 0,
    };
    gmp::dump().to_string().lines().map(headings).sum()
}

/// Runs `body` as a goroutine on a runtime of its own, under the watchdog.
pub fn run<T: Send>(procs: usize, body: impl FnOnce() -> T + Send) -> T {
    watchdog(|| runtime(procs).run(body))
}

/// Waits until `condition` holds, and fails the test with `what` if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < patience() / 4, "never happened: {what}");
        gmp::sleep(Duration::from_millis(1));
    }
}

/// Runs `body` in a fresh process with `env` set, by running the calling test again there.
///
/// A test may call this several times, as long as every call passes the same `body`.
pub fn in_child(env: &[(&str, &str)], body: impl FnOnce()) -> Output {
    if std::env::var_os("GMP_TEST_CHILD").is_some() {
        body();
        std::process::exit(0);
    }
    // `GMP_TEST_RUNNER` names the emulator, if any, that this binary runs under.
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", &patience().as_secs().to_string()]);
    command.args(std::env::var("GMP_TEST_RUNNER").unwrap_or_default().split_whitespace());
    // `GMP_TEST_LOADER` names another C library's loader. The process's executable is then that loader.
    match std::env::var("GMP_TEST_LOADER") {
        Ok(loader) => command.args(loader.split_whitespace()).args(std::env::args_os().next()),
        Err(_) => command.arg(std::env::current_exe().unwrap()),
    };
    command.args([&test_name(), "--exact", "--nocapture"]);
    let output = command.env("GMP_TEST_CHILD", "1").envs(env.iter().copied()).output().unwrap();
    for line in String::from_utf8_lossy(&output.stderr).lines().filter(|line| line.starts_with("SKIPPED ")) {
        _ = writeln!(std::io::stderr(), "{line}");
    }
    output
}

/// Like [`in_child`], and the child must succeed.
#[track_caller]
pub fn passes_in_child(env: &[(&str, &str)], body: impl FnOnce()) -> Output {
    let output = in_child(env, body);
    assert!(output.status.success(), "{}: {}", output.status, String::from_utf8_lossy(&output.stderr));
    output
}

/// A numeric row of `/proc/self/status`, such as `VmRSS` (in KiB) or `Threads`.
pub fn process_status(row: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(row)?.strip_prefix(':'));
    value.unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

/// How many descriptors are open, apart from the kernel's files that a runtime reads now and then, and the events of
/// `GMP_DEBUG=preempt`.
pub fn open_descriptors() -> usize {
    let links =
        std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|entry| entry.unwrap().path().read_link());
    links
        .filter(|file| {
            !file.starts_with("/proc")
                && !file.starts_with("/sys")
                && !file.ends_with("anon_inode:[perf_event]")
        })
        .count()
}

/// The C compiler for the tests' own platform. When cross-testing, that is cargo's linker for the target.
pub fn c_compiler() -> String {
    let library = if cfg!(target_env = "musl") { "MUSL" } else { "GNU" };
    let linker =
        format!("CARGO_TARGET_{}_UNKNOWN_LINUX_{library}_LINKER", std::env::consts::ARCH.to_uppercase());
    std::env::var(linker).unwrap_or("cc".into())
}

fn test_name() -> String {
    std::thread::current().name().unwrap_or("a test").to_owned()
}
