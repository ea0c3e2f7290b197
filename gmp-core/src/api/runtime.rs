//! Looking at and resizing the caller's runtime.

use crate::diagnostics::stats::Stats;
use crate::runtime::{current, or_panic};
use crate::settings::{self, Config};
use std::io;

/// How many goroutines may run at once on the caller's runtime, or else on the default one.
///
/// ```
/// assert!(gmp::procs() >= 1);
/// ```
///
/// # Panics
/// If the default runtime has yet to start, and `GMP_PROCS` is bad.
#[track_caller]
pub fn procs() -> usize {
    or_panic(current().map_or_else(settings::default_procs, |scheduler| Ok(scheduler.current_procs())))
}

/// `Runtime::set_procs` on the caller's runtime, or else on the default one, which this starts.
///
/// ```
/// gmp::set_procs(5)?;
/// assert_eq!(gmp::procs(), 5);
/// # std::io::Result::Ok(())
/// ```
///
/// # Errors
/// If `procs` is not from 1 to 4096, or the default runtime cannot start.
pub fn set_procs(procs: usize) -> io::Result<()> {
    let procs = settings::procs(procs)?;
    let start =
        || io::Result::Ok(&*Config { procs: Some(procs), ..Config::default() }.start_default()?.0.scheduler);
    let scheduler = current().map_or_else(start, Ok)?;
    crate::util::inherited::check(scheduler.id)?;
    scheduler.fix_procs(procs);
    Ok(())
}

/// The counters of the caller's runtime, or else of the default one. All are zero before that starts.
///
/// ```
/// gmp::spawn(|| ()).join().unwrap();
/// assert!(gmp::stats().spawned >= 1);
/// ```
pub fn stats() -> Stats {
    current().map_or_else(Stats::default, Stats::of)
}
