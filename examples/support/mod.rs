//! What the network examples share: the command line, and accepting with back-off.

#![allow(dead_code, reason = "each example uses a part")]

#[cfg(feature = "http")]
pub mod http;

use gmp::net::{TcpListener, TcpStream};
use lexopt::prelude::*;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::process::exit;
use std::str::FromStr;
use std::time::Duration;

/// The command line, in which every option has a value. Take the options first, and then the operands.
pub struct Args {
    usage: &'static str,
    options: BTreeMap<String, Result<String, lexopt::Error>>,
    operands: Vec<String>,
}

impl Args {
    /// Prints `usage` and exits if `--help` was given.
    pub fn new(usage: &'static str) -> Self {
        let mut args = Self { usage, options: BTreeMap::new(), operands: Vec::new() };
        args.parse().unwrap_or_else(|error| args.reject(error));
        args
    }

    fn parse(&mut self) -> Result<(), lexopt::Error> {
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Short('h') | Long("help") => {
                    println!("{}", self.usage);
                    exit(0);
                }
                Long(name) => {
                    _ = self.options.insert(format!("--{name}"), parser.value().and_then(OsString::string))
                }
                Value(operand) => self.operands.push(operand.string()?),
                Short(letter) => self.reject(format!("unknown option -{letter}")),
            }
        }
        Ok(())
    }

    /// The value of the option `name`.
    pub fn option<T: FromStr<Err: Display>>(&mut self, name: &str, default: T) -> T {
        let Some(value) = self.options.remove(name) else { return default };
        let value = value.unwrap_or_else(|error| self.reject(error));
        value.parse().unwrap_or_else(|error| self.reject(format!("{name} {value}: {error}")))
    }

    /// An option that is a positive number of seconds.
    pub fn seconds(&mut self, name: &str, default: f64) -> Duration {
        let time =
            Duration::try_from_secs_f64(self.option(name, default)).ok().filter(|time| !time.is_zero());
        time.unwrap_or_else(|| self.reject(format!("{name} needs a positive number of seconds")))
    }

    /// The operands, of which there must be an `expected` number. Anything after `--` is one.
    pub fn operands(self, expected: impl std::ops::RangeBounds<usize>) -> Vec<String> {
        if let Some(name) = self.options.keys().next() {
            self.reject(format!("unknown option {name}"));
        }
        if !expected.contains(&self.operands.len()) {
            self.reject("wrong number of arguments");
        }
        self.operands
    }

    /// The one optional operand, an address.
    pub fn address(self, default: &str) -> String {
        self.operands(..=1).pop().unwrap_or_else(|| default.into())
    }

    fn reject(&self, problem: impl Display) -> ! {
        eprintln!("error: {problem}\n\n{}", self.usage);
        exit(2)
    }
}

/// Unwraps `result`, or says what could not be done and exits.
pub fn or_exit<T>(what: impl Display, result: Result<T, impl Display>) -> T {
    result.unwrap_or_else(|error| {
        eprintln!("error: cannot {what}: {error}");
        exit(1)
    })
}

/// Lets a bare port stand for that port on loopback.
pub fn with_host(address: &str) -> String {
    address.parse::<u16>().map_or_else(|_| address.into(), |port| format!("127.0.0.1:{port}"))
}

/// Listens, and prints where. From then on SIGUSR1 prints the runtime's counters.
pub fn listen(address: &str) -> TcpListener {
    raise_descriptor_limit();
    let listener = or_exit(format!("listen on {address}"), TcpListener::bind(with_host(address)));
    let requests = or_exit("catch SIGUSR1", gmp::signal::notify(&[gmp::signal::SIGUSR1]));
    gmp::go!(move || requests.iter().for_each(|_| println!("{:?}", gmp::stats())));
    println!("listening on {}", or_exit("find the address", listener.local_addr()));
    listener
}

/// The next connection, or `None` once the listener is closed or, in non-blocking mode, has no more.
pub fn accept(listener: &TcpListener) -> Option<TcpStream> {
    let mut pause = Duration::from_millis(5);
    loop {
        match listener.accept() {
            Ok((conn, _)) => return Some(conn),
            Err(error) if matches!(error.kind(), ErrorKind::NotConnected | ErrorKind::WouldBlock) => {
                return None;
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                // Most likely out of descriptors. Clients wait in the backlog until others leave.
                eprintln!("accept: {error}; trying again in {pause:?}");
                gmp::sleep(pause);
                pause = (pause * 2).min(Duration::from_secs(1));
            }
        }
    }
}

/// Gives each connection a goroutine. An error ends that connection and nothing else.
pub fn serve(listener: TcpListener, handle: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) {
    while let Some(conn) = accept(&listener) {
        let handle = handle.clone();
        gmp::go!(move || conn.set_nodelay(true).and_then(|()| handle(conn)));
    }
}

/// Raises the soft limit on descriptors to the hard one, as Go does at start-up, and returns it.
pub fn raise_descriptor_limit() -> usize {
    let mut limit = libc::rlimit { rlim_cur: 1024, rlim_max: 1024 };
    // SAFETY: each call is given a valid `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
    }
    limit.rlim_cur.try_into().unwrap_or(usize::MAX)
}
