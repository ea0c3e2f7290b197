//! What these tests share.

use crate::support::{eventually, runtime, watchdog};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

pub const MOMENT: Duration = Duration::from_millis(2);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Waits until the caller's runtime has exactly `count` other goroutines, and all are parked.
#[track_caller]
pub fn await_parked(count: usize) {
    // One look is no proof: the counters are read one by one, and a goroutine can briefly run without a P.
    let mut quiet_looks = 0;
    eventually("the other goroutines park", || {
        let stats = gmp::stats();
        let busy = match crate::support::on_real_threads() {
            true => crate::support::running_goroutines(),
            false => stats.per_proc.iter().filter(|p| p.busy).count(),
        };
        let quiet = stats.goroutines == count as u64 + 1 && stats.queued == 0 && busy == 1;
        quiet_looks = if quiet { quiet_looks + 1 } else { 0 };
        quiet_looks == 5
    });
}

/// The message that `body` must panic with.
#[track_caller]
pub fn panic_message<T>(body: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(body)).err().expect("no panic");
    match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => payload.downcast::<&str>().unwrap().to_string(),
    }
}

/// How many callers [`in_a_crowd`] has.
pub const CROWD: usize = 16;

/// Runs `member(0..CROWD)` at once on plain threads and on the goroutines of two runtimes, one with `procs` Ps.
pub fn in_a_crowd(procs: usize, member: impl Fn(usize) + Sync) {
    let member = &member;
    let goroutines = |procs, ids: std::ops::Range<usize>| {
        runtime(procs).run(|| gmp::scope(|s| ids.for_each(|id| _ = s.spawn(move || member(id)))))
    };
    watchdog(|| {
        std::thread::scope(|s| {
            s.spawn(|| member(0));
            s.spawn(|| member(1));
            s.spawn(|| goroutines(1, 2..5));
            goroutines(procs, 5..CROWD);
        })
    });
}
