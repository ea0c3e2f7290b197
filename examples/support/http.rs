//! What the HTTP examples share: the options for TLS, and stopping on a signal.

use super::{Args, listen, or_exit};
use gmp::http::Server;
use gmp::http::tls::{self, rustls::ServerConfig};
use gmp::signal::{self, SIGINT, SIGTERM};
use gmp::sync::Context;
use std::time::Duration;

/// `--cert`, `--key` and `--drain-timeout`.
pub struct Options {
    tls: Option<ServerConfig>,
    drain_timeout: Duration,
}

impl Options {
    pub fn take(args: &mut Args) -> Self {
        let files = ["--cert", "--key"].map(|name| (name, args.option(name, String::new())));
        let tls = files.iter().any(|(_, path)| !path.is_empty()).then(|| {
            let [chain, key] =
                files.map(|(name, path)| or_exit(format!("read {name} {path:?}"), std::fs::read(path)));
            or_exit("set up TLS", tls::server_config(&chain, &key))
        });
        Self { tls, drain_timeout: args.seconds("--drain-timeout", 30.0) }
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Serves until SIGTERM or SIGINT, and then finishes what has begun. A second signal ends the process at once.
    pub fn serve(self, mut server: Server, address: &str) {
        if let Some(config) = self.tls {
            server = server.tls(config);
        }
        let signals = or_exit("catch signals", signal::notify(&[SIGINT, SIGTERM]));
        let (running, stop) = Context::background().with_cancel();
        gmp::spawn(move || {
            _ = signals.recv();
            stop.cancel();
        });
        or_exit(
            "finish serving",
            server.until(&running).shutdown_timeout(self.drain_timeout).serve(listen(address)),
        );
    }
}
