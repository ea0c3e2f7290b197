//! The same scenarios, compiled against std and against gmp, must log the same results.

#![allow(clippy::duplicate_mod, reason = "compiling one file twice is the point")]

use crate::support;
use std::fmt::Debug;
use std::io;

#[path = "parity"]
mod with_std {
    use std::net;
    use std::os::unix::net as unix;
    pub mod inet;
    pub mod local;
}

#[path = "parity"]
mod with_gmp {
    use gmp::net::{self, unix};
    pub mod inet;
    pub mod local;
}

#[derive(Default)]
pub struct Log(Vec<String>);

impl Log {
    /// Records a value, or an error's kind and number.
    #[track_caller]
    pub fn result(&mut self, result: io::Result<impl Debug>) {
        self.value(result.map_err(|error| (error.kind(), error.raw_os_error())));
    }

    #[track_caller]
    pub fn value(&mut self, value: impl Debug) {
        self.0.push(format!("line {}: {value:?}", std::panic::Location::caller().line()));
    }

    /// Records a `Debug` form without its ports and descriptor numbers.
    #[track_caller]
    pub fn shape(&mut self, value: impl Debug) {
        self.value(format!("{value:?}").replace(|c: char| c.is_ascii_digit(), ""));
    }
}

fn compare(with_std: fn(&mut Log), with_gmp: fn(&mut Log)) {
    let record = |scenario: fn(&mut Log)| {
        let mut log = Log::default();
        scenario(&mut log);
        log.0
    };
    let expected = support::watchdog(|| record(with_std));
    assert!(!expected.is_empty());
    crate::util::everywhere(|| {
        let actual = record(with_gmp);
        for (actual, expected) in actual.iter().zip(&expected) {
            assert_eq!(actual, expected, "gmp and std differ (in a goroutine: {})", gmp::in_goroutine());
        }
        assert_eq!(actual.len(), expected.len());
    });
}

macro_rules! scenarios {
    ($($file:ident: $($name:ident)*;)*) => {$($(
        #[test]
        fn $name() {
            compare(with_std::$file::$name, with_gmp::$file::$name);
        }
    )*)*};
}

scenarios! {
    inet: addresses options timeouts nonblocking_mode peeking vectored_io whole_writes shutdowns resets
        clones descriptors ipv6 udp udp_options udp_multicast udp_refused auto_traits;
    local: unix_streams unix_listeners unix_abstract_names unix_datagrams unix_datagram_shutdown
        unix_full_receiver;
}
