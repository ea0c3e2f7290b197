//! What a goroutine can do to itself: look, yield, sleep, park and block.

use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::Goroutine;

use crate::parking::{self, Wait};

use crate::sched::{self, context, fake_time};
use crate::shim::Unintercepted;
use std::fmt;
use std::time::{Duration, Instant};

impl Goroutine {
    /// A number that no other goroutine of this process ever has. Ids are not in order of spawning.
    pub fn id(&self) -> u64 {
        self.0.slot().id()
    }

    /// The name from `Builder::name`, or the plain thread's.
    pub fn name(&self) -> Option<&str> {
        self.0.name()
    }

    /// Ends its current [`park`] or `std::thread::park`, or else its next.
    pub fn unpark(&self) {
        self.0.unpark_std_thread();
        parking::grant(&self.0.slot().park_token);
    }
}

impl fmt::Debug for Goroutine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Goroutine")
            .field("id", &self.id())
            .field("name", &self.name())
            .finish_non_exhaustive()
    }
}

/// The calling goroutine. On a plain thread, a handle to that thread.
///
/// ```
/// assert_ne!(gmp::spawn(|| gmp::current().id()).join().unwrap(), gmp::current().id());
/// ```
pub fn current() -> Goroutine {
    let caller = context::current().identity();
    caller.publish_std_thread();
    Goroutine(caller.retain())
}

/// Whether the caller is a goroutine.
///
/// ```
/// assert!(!gmp::in_goroutine());
/// assert!(gmp::spawn(gmp::in_goroutine).join().unwrap());
/// ```
pub fn in_goroutine() -> bool {
    context::current().in_goroutine()
}

/// Whether the caller is a virtual thread: a goroutine that is not pooled.
///
/// ```
/// # use gmp_core as gmp;
/// assert!(!gmp::is_virtual_thread());
/// ```
pub fn is_virtual_thread() -> bool {
    in_goroutine() && context::current().identity().slot().is_virtual()
}

/// Lets other goroutines run. On a plain thread, lets other threads run.
///
/// ```
/// let child = gmp::spawn(|| ());
/// while !child.is_finished() {
///     gmp::yield_now();
/// }
/// ```
#[inline(always)]
pub fn yield_now() {
    sched::yield_now();
}

/// Yields only if this goroutine has outrun its time slice. It costs a couple of nanoseconds, and
/// spares a long computation the signal that would otherwise switch it out.
///
/// ```
/// let sum = gmp::spawn(|| (0..1000u64).inspect(|_| gmp::checkpoint()).sum::<u64>());
/// assert_eq!(sum.join().unwrap(), 499_500);
/// ```
#[inline]
pub fn checkpoint() {
    sched::checkpoint();
}

/// Waits for at least `duration`.
///
/// ```
/// # use std::time::{Duration, Instant};
/// let start = Instant::now();
/// gmp::sleep(Duration::from_micros(200));
/// assert!(start.elapsed() >= Duration::from_micros(200));
/// ```
#[inline]
pub fn sleep(duration: Duration) {
    if duration.is_zero() { parking::yield_point() } else { sleep_through(after(duration)) }
}

/// Waits until `deadline`.
///
/// ```
/// # use std::time::{Duration, Instant};
/// let deadline = Instant::now() + Duration::from_millis(1);
/// gmp::sleep_until(deadline);
/// assert!(Instant::now() >= deadline);
/// ```
pub fn sleep_until(deadline: Instant) {
    let deadline = clock::moment(deadline);
    if deadline <= fake_time::now() { parking::yield_point() } else { sleep_through(deadline) }
}

#[inline]
fn sleep_through(deadline: Nanos) {
    Wait::new().park_until(&"sleep", deadline);
}

fn after(duration: Duration) -> Nanos {
    fake_time::now().saturating_add(clock::span(duration))
}

/// Waits for [`Goroutine::unpark`] or `std::thread::Thread::unpark`, unless there has been one since the last `park`.
/// It shares its token with `std::thread::park`.
///
/// ```
/// let parent = gmp::current();
/// gmp::spawn(move || parent.unpark());
/// gmp::park();
/// ```
pub fn park() {
    park_until(NEVER);
}

/// Like [`park`], for at most `timeout`.
///
/// ```
/// gmp::current().unpark();
/// gmp::park_timeout(std::time::Duration::MAX); // returns at once
/// ```
pub fn park_timeout(timeout: Duration) {
    park_until(after(timeout));
}

/// `goroutine::std_thread` explains the token and the doorbell.
fn park_until(deadline: Nanos) {
    let (context, reason) = (context::current(), &"park");
    let (caller, doorbell) = (context.identity(), &context.identity().slot().park_token);
    caller.publish_std_thread();
    parking::yield_point();
    loop {
        let must_park_in_std = context.acting_for().is_none() && caller.must_park_in_std();
        let has_rung = doorbell.try_take();
        match caller.take_std_token() {
            Some(true) => return,
            None if has_rung && !must_park_in_std => return,
            _ if deadline <= fake_time::now() => return,
            _ => {}
        }
        if must_park_in_std && crate::intercept::is_intercepted() {
            let left = Duration::from_nanos(deadline.saturating_sub(fake_time::now()));
            return if deadline == NEVER { std::thread::park() } else { std::thread::park_timeout(left) };
        }
        let wait = Wait::new();
        if must_park_in_std {
            return sched::block_in_std(wait.ticket().0, reason, deadline);
        }
        if doorbell.enlist(wait.ticket().0) {
            wait.park_until(reason, deadline);
        }
    }
}

/// Runs `f` in place, and announces that it may block its thread.
///
/// If it lasts, the goroutine's P goes to another thread within some tens of microseconds. A call
/// that is not announced gets the same, but may take a few milliseconds to be noticed. Inside `f`,
/// gmp's calls wait as they do on a plain thread.
///
/// ```
/// let found = gmp::spawn(|| gmp::blocking(|| std::fs::metadata(".")));
/// assert!(found.join().unwrap()?.is_dir());
/// # std::io::Result::Ok(())
/// ```
#[inline]
pub fn blocking<T>(f: impl FnOnce() -> T) -> T {
    // A real thread has nobody to announce it to, but under fake time its calls are intercepted.
    let unintercepted = clock::may_be_faked().then(Unintercepted::enter);
    sched::await_thread();
    let result = sched::announced(f);
    drop(unintercepted);
    parking::yield_point();
    result
}
