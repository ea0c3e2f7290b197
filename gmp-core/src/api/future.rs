//! The bridge between goroutines and futures.

use super::join::RawJoinHandle;
use super::spawn::{self, SpawnOptions};
use crate::clock::NEVER;
use crate::goroutine::{self, FUTURE_REASON, Kind, ParkToken, Plan, Reason, Wakeups};
use crate::runtime::{self, RawRuntime, Target};
use crate::scan::scrub::out_of_line;
use crate::{parking, sched};
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

/// Runs a future to its end, and parks the caller whenever it is pending.
///
/// It brings no reactor, so a future that needs one, such as tokio's, must be running there. In a lean
/// goroutine the future may be polled from different threads, so the thread-local rule covers what it holds.
///
/// ```
/// let sum = gmp::block_on(async { gmp::spawn(|| 40).await.unwrap() + 2 });
/// assert_eq!(sum, 42);
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    poll_to_the_end(future.into_future(), &"block_on")
}

fn poll_to_the_end<F: Future>(future: F, reason: Reason) -> F::Output {
    parking::yield_point();
    let (Wakeups { token, waker }, mut future) = (wakeups(), pin!(future));
    loop {
        match out_of_line(|| future.as_mut().poll(&mut Context::from_waker(&waker))) {
            Poll::Ready(output) => return output,
            Poll::Pending => parking::acquire(&token, reason, NEVER),
        }
    }
}

impl Wake for ParkToken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        parking::grant(self);
    }
}

fn wakeups() -> Wakeups {
    let token = Arc::<ParkToken>::default();
    Wakeups { waker: Waker::from(Arc::clone(&token)), token }
}

/// Starts a future on the caller's runtime, or else on the default one. `gmp::spawn_future` documents it.
#[track_caller]
pub fn spawn_future<F: Future<Output: Send> + Send + 'static>(future: F) -> RawJoinHandle<F::Output> {
    start_future(Target::of(runtime::or_panic(runtime::current_or_start())).plan(), future).0
}

impl RawRuntime {
    /// Like [`spawn_future`], on this runtime.
    #[track_caller]
    pub fn spawn_future<F: Future<Output: Send> + Send + 'static>(
        &self,
        future: F,
    ) -> RawJoinHandle<F::Output> {
        start_future(Target::of(&self.scheduler).plan(), future).0
    }
}

impl SpawnOptions {
    /// Like [`spawn_future`].
    ///
    /// # Errors
    /// As for [`spawn`](Self::spawn).
    #[track_caller]
    pub fn spawn_future<F: Future<Output: Send> + Send + 'static>(
        self,
        future: F,
    ) -> io::Result<RawJoinHandle<F::Output>> {
        let (handle, started) = start_future(self.plan(None)?, future);
        started.map(|()| handle)
    }
}

fn start_future<F: Future<Output: Send> + Send + 'static>(
    plan: Plan,
    future: F,
) -> (RawJoinHandle<F::Output>, io::Result<()>) {
    if plan.kind == Kind::RealThread {
        // A thread cannot give its stack back, and one for each poll would cost more.
        return spawn::start(plan, move || {
            let (mut future, caller) = (pin!(future), sched::context::current().identity());
            let with_fresh_locals = poll_fn(|context| {
                let poll = future.as_mut().poll(context);
                caller.drop_locals();
                poll
            });
            poll_to_the_end(with_fresh_locals, FUTURE_REASON)
        });
    }
    let (goroutine, join) = goroutine::create_future(plan, future, wakeups());
    (RawJoinHandle(join), sched::launch(goroutine))
}
