//! The default runtime, which the first spawn from a plain thread starts.

use super::fork::STARTING_DEFAULT;
use super::raw::RawRuntime;
use crate::diagnostics::trace;
use crate::sched::{Scheduler, context};
use crate::settings::Config;
use crate::shim::lock;
use std::io;
use std::sync::{Arc, OnceLock};

static DEFAULT: OnceLock<RawRuntime> = OnceLock::new();

impl Config {
    /// Starts the runtime as the default one, which lasts as long as the process.
    ///
    /// # Errors
    /// As for [`start`](Self::start), and if the default runtime has started.
    pub fn install(self) -> io::Result<()> {
        match self.start_default()? {
            (_, true) => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::AlreadyExists, "the default runtime has already started")),
        }
    }

    /// The default runtime, and whether this call started it.
    #[cold]
    pub(crate) fn start_default(self) -> io::Result<(&'static RawRuntime, bool)> {
        let _turn = lock(&STARTING_DEFAULT);
        match DEFAULT.get() {
            Some(runtime) => Ok((runtime, false)),
            None => self.start().map(|runtime| {
                let scheduler = Arc::clone(&runtime.scheduler);
                (trace::session::before_default(&scheduler, || DEFAULT.get_or_init(|| runtime)), true)
            }),
        }
    }
}

/// The caller's runtime, or else the default one if that has started.
#[inline]
pub(crate) fn current() -> Option<&'static Scheduler> {
    context::scheduler().or_else(|| Some(&*DEFAULT.get()?.scheduler))
}

#[inline]
pub(crate) fn current_or_start() -> io::Result<&'static Scheduler> {
    current().map_or_else(|| Ok(&*Config::default().start_default()?.0.scheduler), Ok)
}

#[inline]
#[track_caller]
pub(crate) fn or_panic<T>(result: io::Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("gmp: the default runtime cannot start: {error}"),
    }
}
