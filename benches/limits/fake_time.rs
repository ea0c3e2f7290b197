//! How long a day of fake time takes.

use super::verdict;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

const DAY: Duration = Duration::from_secs(24 * 3600);
const TIMERS: u32 = 10_000;

/// Each timer has a virtual thread that waits for it and a deadline of its own, so the clock jumps once for each.
pub fn day() -> bool {
    static ON_TIME: AtomicU32 = AtomicU32::new(0);
    let body = || {
        let start = gmp::now();
        gmp::scope(|scope| {
            for index in 0..TIMERS {
                let delay = DAY / TIMERS * (index * 7919 % TIMERS + 1);
                scope.spawn(move || {
                    gmp::chan::after(delay).recv().unwrap();
                    ON_TIME.fetch_add((gmp::now() - start == delay).into(), Relaxed);
                });
            }
        });
        assert_eq!(gmp::now() - start, DAY);
    };
    // This is what `#[gmp::test(fake_time, no_leaks)]` expands to.
    let start = Instant::now();
    gmp::__private::test(gmp::__private::builder()).fake_time(true).no_leaks(true).run(body);
    let (took, on_time) = (start.elapsed(), ON_TIME.load(Relaxed));
    println!("  {on_time} of {TIMERS} timers fired exactly on time, and the day took {took:.1?}");
    verdict("all on time, in under a second", on_time == TIMERS && took < Duration::from_secs(1))
}
