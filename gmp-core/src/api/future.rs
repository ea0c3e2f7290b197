//! The bridge between goroutines and futures.

use crate::clock::NEVER;
use crate::goroutine::ParkToken;
use crate::parking;
use crate::scan::scrub::out_of_line;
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
