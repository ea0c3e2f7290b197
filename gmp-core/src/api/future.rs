//! The bridge between goroutines and futures.

use super::join::RawJoinHandle;
use super::spawn::SpawnOptions;
use crate::clock::NEVER;
use crate::goroutine::{self, ParkToken, Plan, Wakeups};
use crate::runtime::{self, RawRuntime, Target};
use crate::{parking, sched};

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

/// Runs a future to its end, and parks the caller whenever it is pending. `gmp::block_on` documents it.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    parking::yield_point();
    let _hold = crate::intercept::in_test::ClockHold::if_blocking();
    let (Wakeups { token, waker }, mut future) = (wakeups(), pin!(future.into_future()));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => parking::acquire(&token, &"block_on", NEVER),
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
    let (goroutine, join) = goroutine::create_future(plan, future, wakeups());
    (RawJoinHandle(join), sched::launch(goroutine))
}
