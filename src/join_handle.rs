//! Waiting for a goroutine's end: by joining, by awaiting, or on a channel.

use gmp_core::{FinishHook, Goroutine, RawJoinHandle};
use gmp_sync::chan::{self, Receiver, Sender};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::{fmt, thread};

/// The right to wait for a goroutine and take its result. Dropping it detaches the goroutine.
/// Async code can `.await` it.
///
/// ```
/// let waiter = gmp::spawn(gmp::park);
/// waiter.goroutine().unpark();
/// waiter.join().unwrap();
/// ```
pub struct JoinHandle<T>(pub(crate) RawJoinHandle<T>);

impl<T> JoinHandle<T> {
    /// Waits for the goroutine to finish, and returns its result.
    ///
    /// # Errors
    /// The payload of its panic. Or a `String` that says why it will never finish: it could not get a
    /// stack, or its runtime was dropped.
    #[inline]
    pub fn join(self) -> thread::Result<T> {
        self.0.join()
    }

    /// Whether [`join`](Self::join) would return without waiting.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// A channel that gives no message, and is closed once the goroutine has ended: by returning, by
    /// panicking, or because its runtime was dropped. It lets [`select!`](crate::select!) wait for that.
    ///
    /// It takes no goroutine, may be asked for any number of times, and outlives the handle. The result
    /// stays with the handle.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let job = gmp::spawn(|| 6 * 7);
    /// gmp::select! {
    ///     recv(job.done()) -> _ => assert!(job.is_finished()),
    ///     default(Duration::from_secs(60)) => panic!("too slow"),
    /// }
    /// assert_eq!(job.join().unwrap(), 42);
    /// ```
    pub fn done(&self) -> Receiver<()> {
        match self.0.finish_hook(|| Done(chan::bounded(0))) {
            Some(done) => done.0.1.clone(),
            None => chan::bounded(0).1,
        }
    }

    /// The goroutine.
    pub fn goroutine(&self) -> &Goroutine {
        self.0.goroutine()
    }

    /// [`goroutine`](Self::goroutine), under the name that `std::thread` gives it.
    pub fn thread(&self) -> &Goroutine {
        self.goroutine()
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.goroutine()).finish()
    }
}

/// The channel behind [`JoinHandle::done`].
struct Done((Sender<()>, Receiver<()>));

impl FinishHook for Done {
    fn finished(&self) {
        self.0.0.close();
    }
}

/// The result of a goroutine, for any executor. Dropping it detaches the goroutine.
///
/// ```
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
        if handle.0.poll_finished(context).is_pending() {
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
