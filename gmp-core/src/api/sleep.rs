//! Sleeping in a future.

use crate::clock::{self, NEVER, Nanos};
use crate::runtime;
use crate::sched::SetTimer;
use crate::sched::fake_time::{self, FakeTimer};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// A future that is ready once `duration` has passed since this call. Any executor may poll it.
///
/// Its timer is in the runtime that polls it, or else in the default one, which this starts.
///
/// ```
/// # use std::time::{Duration, Instant};
/// let start = Instant::now();
/// gmp::block_on(gmp::sleep_async(Duration::from_millis(2)));
/// assert!(start.elapsed() >= Duration::from_millis(2));
/// ```
pub fn sleep_async(duration: Duration) -> Sleep {
    Sleep::until(fake_time::now().saturating_add(clock::span(duration)))
}

/// Like [`sleep_async`], until `deadline`.
///
/// ```
/// # use std::time::{Duration, Instant};
/// let deadline = Instant::now() + Duration::from_millis(2);
/// gmp::block_on(gmp::sleep_until_async(deadline));
/// assert!(Instant::now() >= deadline);
/// ```
pub fn sleep_until_async(deadline: Instant) -> Sleep {
    Sleep::until(clock::moment(deadline))
}

/// The future of [`sleep_async`]. It is `Unpin`, it stays ready once it has been, and dropping it cancels its timer.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Sleep {
    deadline: Nanos,
    timer: Option<SetTimer>,
    fake_timer: Option<Box<FakeTimer>>,
}

impl Future for Sleep {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if self.deadline == NEVER || self.timer.as_ref().is_some_and(|timer| timer.will_wake(context.waker()))
        {
            return Poll::Pending;
        }
        self.check_clock(context)
    }
}

impl Sleep {
    fn until(deadline: Nanos) -> Self {
        Self { deadline, timer: None, fake_timer: None }
    }

    fn check_clock(&mut self, context: &mut Context<'_>) -> Poll<()> {
        (self.timer, self.fake_timer) = (None, None);
        if fake_time::now() >= self.deadline {
            return Poll::Ready(());
        }
        if let Some(fake) = fake_time::current() {
            self.fake_timer = Some(Box::new(FakeTimer::on(fake, self.deadline, context.waker())));
            return Poll::Pending;
        }
        let scheduler = runtime::or_panic(runtime::current_or_start());
        self.timer = Some(SetTimer::new(scheduler, self.deadline, context.waker().clone()));
        Poll::Pending
    }
}

impl fmt::Debug for Sleep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleep").finish_non_exhaustive()
    }
}
