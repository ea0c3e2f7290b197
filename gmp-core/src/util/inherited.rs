//! Telling the runtimes that a forked child has only a copy of. None of their threads exists there.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use std::io;

/// Runtimes' ids go up, so these are the ones up to this.
static LAST: AtomicU32 = AtomicU32::new(0);

pub(crate) fn mark_up_to(runtime: u32) {
    LAST.store(runtime, Relaxed);
}

/// Never true of 0, which stands for a plain thread.
#[inline]
pub(crate) fn is(runtime: u32) -> bool {
    (1..=LAST.load(Relaxed)).contains(&runtime)
}

pub(crate) fn error() -> io::Error {
    let why = "the runtime was started before a fork, and runs only in the parent. A child can build one of its own";
    io::Error::new(io::ErrorKind::Unsupported, why)
}

pub(crate) fn check(runtime: u32) -> io::Result<()> {
    if is(runtime) { Err(error()) } else { Ok(()) }
}
