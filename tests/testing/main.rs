//! The attributes, fake time, `settle` and seeded schedules, and the logic of timers under fake time.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../threads/programs/mod.rs"]
mod programs;
#[path = "../support/mod.rs"]
mod support;

mod contexts;
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
mod intercepted;
mod loopback;
mod schedules;
mod settle;
mod threads;
mod timeouts;
mod timers;
mod user_project;

use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// What `call` returns, and how long it takes on the runtime's clock.
fn timed<T>(call: impl FnOnce() -> T) -> (T, Duration) {
    let start = gmp::now();
    (call(), gmp::now() - start)
}
