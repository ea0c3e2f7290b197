//! Sending and receiving from async code.
//!
//! A pending future waits in the same queues as a parked goroutine, with a waker in place of a ticket. Its
//! node is on the heap, so the future may move or be forgotten. Polling never switches goroutines, and
//! wakers are cloned, called and dropped only outside the lock.

use super::deadline_waker::DeadlineWaker;
use super::enqueue::FutureWaiter;
use super::error::{RecvError, SendError};
use super::receiver::Receiver;
use super::sender::Sender;
use super::state::Refusal;
use super::waiter::{Promise, QueueKind, Taken};
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

impl<T> Sender<T> {
    /// Like [`send`](Self::send), as a future for any executor.
    ///
    /// The message is sent whole or not at all. Dropping the future before a receiver or the buffer has
    /// taken the message drops that too; [`SendFuture::cancel`] gives it back instead.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(0);
    /// let receiver = gmp::spawn(move || rx.recv());
    /// gmp::block_on(async { tx.send_async(1).await }).unwrap();
    /// assert_eq!(receiver.join().unwrap(), Ok(1));
    /// ```
    pub fn send_async(&self, message: T) -> SendFuture<'_, T> {
        SendFuture { sender: self, message: Some(message), place: None }
    }
}

/// The future of [`Sender::send_async`].
#[must_use = "a future does nothing unless it is awaited"]
pub struct SendFuture<'a, T> {
    sender: &'a Sender<T>,
    message: Option<T>,
    place: Option<FutureWaiter<'a, T>>,
}

impl<T> SendFuture<'_, T> {
    /// Gives up, and returns the message unless it has been sent.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, _rx) = gmp::chan::bounded(0);
    /// assert_eq!(tx.send_async(1).cancel(), Some(1));
    /// ```
    pub fn cancel(mut self) -> Option<T> {
        self.leave();
        self.message.take()
    }

    /// Steps out of the channel's queue, and takes the message back unless it has been sent.
    fn leave(&mut self) {
        if let Some(place) = self.place.take() {
            place.leave(&mut self.message);
        }
    }
}

impl<T> Unpin for SendFuture<'_, T> {}

impl<T> Future for SendFuture<'_, T> {
    type Output = Result<(), SendError<T>>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        assert!(
            this.message.is_some() || this.place.is_some(),
            "a `SendFuture` was polled after it finished"
        );
        if this.place.as_mut().is_some_and(|place| place.still_waits(context.waker())) {
            return Poll::Pending;
        }
        let waker = context.waker().clone();
        this.leave();
        if this.message.is_some() {
            let mut guard = this.sender.channel.lock();
            if let Err(Refusal::Full) = guard.put(&mut this.message) {
                this.place = Some(FutureWaiter::join(
                    &mut guard,
                    QueueKind::Senders,
                    &mut this.message,
                    Promise::NOTHING,
                    waker,
                ));
                return Poll::Pending;
            }
        }
        Poll::Ready(this.message.take().map_or(Ok(()), |unsent| Err(SendError(unsent))))
    }
}

impl<T> Drop for SendFuture<'_, T> {
    fn drop(&mut self) {
        self.leave();
    }
}

impl<T> Receiver<T> {
    /// Like [`recv`](Self::recv), as a future for any executor.
    ///
    /// Dropping the future loses no message: one that had been handed to it goes back to the head of the
    /// channel, even over its capacity.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(0);
    /// gmp::spawn(move || tx.send(1));
    /// assert_eq!(gmp::block_on(async { rx.recv_async().await }), Ok(1));
    /// ```
    pub fn recv_async(&self) -> RecvFuture<'_, T> {
        RecvFuture { receiver: self, place: None, deadline_waker: None }
    }
}

/// The future of [`Receiver::recv_async`].
#[must_use = "a future does nothing unless it is awaited"]
pub struct RecvFuture<'a, T> {
    receiver: &'a Receiver<T>,
    place: Option<FutureWaiter<'a, T>>,
    /// Set while it waits on a timer channel.
    deadline_waker: Option<DeadlineWaker>,
}

impl<T> Unpin for RecvFuture<'_, T> {}

impl<T> Future for RecvFuture<'_, T> {
    type Output = Result<T, RecvError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let mut slot = None;
        self.get_mut().poll_into(&mut slot, context).map(|()| slot.ok_or(RecvError))
    }
}

impl<T> RecvFuture<'_, T> {
    /// Is ready once it has filled `slot`, or has found the channel disconnected.
    #[inline(never)]
    fn poll_into(&mut self, slot: &mut Option<T>, context: &mut Context<'_>) -> Poll<()> {
        let Some(channel) = &self.receiver.channel else { return Poll::Pending };
        // Nobody takes a timer's receiver out of its queue when the time comes, so it always looks for itself.
        let timed = self.deadline_waker.take().is_some();
        if !timed && self.place.as_mut().is_some_and(|place| place.still_waits(context.waker())) {
            return Poll::Pending;
        }
        if let Some(place) = self.place.take() {
            place.leave(slot);
        }
        if slot.is_some() {
            return Poll::Ready(());
        }
        let waker = context.waker().clone();
        let mut guard = channel.lock();
        let (queue, promise) = match guard.take(slot) {
            Taken::Message | Taken::Closed => return Poll::Ready(()),
            Taken::Promised(pairing) => (QueueKind::Matched, pairing),
            Taken::Empty => (QueueKind::Receivers, Promise::NOTHING),
        };
        self.place = Some(FutureWaiter::join(&mut guard, queue, slot, promise, waker));
        let next_event = guard.next_event();
        drop(guard);
        self.deadline_waker =
            next_event.map(|deadline| DeadlineWaker::set(deadline, context.waker().clone()));
        Poll::Pending
    }
}

impl<T> Drop for RecvFuture<'_, T> {
    fn drop(&mut self) {
        if let Some(place) = self.place.take() {
            let (channel, mut slot) = (place.channel(), None);
            place.leave(&mut slot);
            if slot.is_some() {
                channel.lock().put_back(&mut slot);
            }
        }
    }
}

impl<T> fmt::Debug for SendFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SendFuture { .. }")
    }
}

impl<T> fmt::Debug for RecvFuture<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("RecvFuture { .. }")
    }
}
