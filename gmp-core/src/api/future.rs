//! The bridge between goroutines and futures.

use super::spawn::JoinHandle;
use crate::clock::NEVER;
use crate::goroutine::{Joiner, ParkToken};
use crate::parking;
use crate::scan::scrub::out_of_line;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::{fmt, thread};

/// Runs a future to its end, and parks the caller whenever it is pending.
///
/// It brings no reactor, so a future that needs one, such as tokio's, must be running there. The
/// future may be polled from different threads, so the thread-local rule covers what it holds.
///
/// ```
/// # use gmp_core as gmp;
/// let sum = gmp::block_on(async { gmp::spawn(|| 40).await.unwrap() + 2 });
/// assert_eq!(sum, 42);
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Signal(ParkToken);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            self.wake_by_ref();
        }

        fn wake_by_ref(self: &Arc<Self>) {
            parking::grant(&self.0);
        }
    }
    parking::yield_point();
    let signal = Arc::new(Signal(ParkToken::default()));
    let (waker, mut future) = (Waker::from(Arc::clone(&signal)), pin!(future.into_future()));
    loop {
        match out_of_line(|| future.as_mut().poll(&mut Context::from_waker(&waker))) {
            Poll::Ready(output) => return output,
            Poll::Pending => parking::acquire(&signal.0, &"block_on", NEVER),
        }
    }
}

/// The result of a goroutine, for any executor. Dropping it detaches the goroutine.
///
/// ```
/// # use gmp_core as gmp;
/// let future: gmp::JoinFuture<u8> = gmp::spawn(|| 1).into_future();
/// assert_eq!(gmp::block_on(future).unwrap(), 1);
/// ```
#[must_use = "futures do nothing unless they are awaited"]
pub struct JoinFuture<T>(Option<JoinHandle<T>>);

impl<T> IntoFuture for JoinHandle<T> {
    type Output = thread::Result<T>;
    type IntoFuture = JoinFuture<T>;

    fn into_future(self) -> JoinFuture<T> {
        JoinFuture(Some(self))
    }
}

impl<T> Future for JoinFuture<T> {
    type Output = thread::Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut handle = self.0.take().expect("a JoinFuture was polled after it had ended");
        if handle.0.enlist(Joiner::Polling(context.waker().clone())) {
            self.0 = Some(handle);
            return Poll::Pending;
        }
        Poll::Ready(handle.0.into_result())
    }
}

impl<T> fmt::Debug for JoinFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinFuture").field(&self.0).finish()
    }
}
