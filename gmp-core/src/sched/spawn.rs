//! Starting a goroutine, from any thread.

use super::wake::{SchedulerHost, count, schedule};
use super::{real_thread, registry};
use crate::goroutine::{Kind, Runnable};
use crate::scan::scrub;
use crate::util::inherited;
use std::io::{self, Write};

/// Counts and queues a new goroutine.
///
/// # Errors
/// If it needs a real thread and there is none, or its runtime is from before a fork. It has then ended, and its `join` says so too.
#[inline(never)]
pub(crate) fn launch(goroutine: Runnable) -> io::Result<()> {
    if inherited::is(goroutine.slot().runtime()) {
        return scrub::far_out_of_line(|| refuse_in_child(goroutine));
    }
    count(goroutine.slot(), |machine| &machine.hot.spawned, |totals| &totals.spawned);
    if goroutine.slot().kind() == Kind::RealThread {
        return scrub::far_out_of_line(|| launch_real_thread(goroutine));
    }
    schedule(goroutine);
    Ok(())
}

#[cold]
fn refuse_in_child(goroutine: Runnable) -> io::Result<()> {
    refuse(goroutine, &inherited::error());
    Err(inherited::error())
}

#[cold]
fn launch_real_thread(goroutine: Runnable) -> io::Result<()> {
    match registry::with(goroutine.slot().runtime(), |scheduler| scheduler.map(|scheduler| scheduler.share()))
    {
        Some(scheduler) => real_thread::start(scheduler, goroutine).map_err(|(goroutine, error)| {
            refuse(goroutine, &error);
            error
        }),
        None => {
            schedule(goroutine); // which abandons it
            Ok(())
        }
    }
}

/// Ends a goroutine that cannot start. This drops its closure.
#[cold]
pub(crate) fn refuse(goroutine: Runnable, error: &io::Error) {
    let why = format!("goroutine {} could not start: {error}", goroutine.slot().id());
    _ = writeln!(io::stderr(), "gmp: {why}");
    goroutine.abandon::<SchedulerHost>(why);
}
