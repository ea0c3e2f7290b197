//! Sending and receiving from async code.
//!
//! A pending future stands in the same lines as a parked goroutine, with a waker in place of a ticket. Its
//! node is on the heap, so the future may move or be forgotten. Polling never switches goroutines, and
//! wakers are cloned, called and dropped only outside the lock.

use super::alarm::Alarm;
use super::error::{RecvError, SendError, TrySendError};
use super::receiver::Receiver;
use super::sender::Sender;
use super::state::{Channel, Guard, Taken};
use super::waiter::{Line, Notify, Promise, Side, Waiter, WaiterNode};
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll, Waker};

/// A future's place in a channel's lines. It must be [left](Self::leave), or else it leaks.
struct Place<'a, T> {
    channel: &'a Channel<T>,
    parts: NonNull<Parts<T>>,
}

struct Parts<T> {
    node: WaiterNode,
    slot: Cell<Option<T>>,
    waker: Cell<Option<Waker>>,
}

// SAFETY: the parts are used only under the channel's lock (invariant 6).
unsafe impl<T: Send> Send for Place<'_, T> {}
// SAFETY: a shared `Place` gives access to nothing.
unsafe impl<T: Send> Sync for Place<'_, T> {}

impl<'a, T> Place<'a, T> {
    fn join(
        guard: &mut Guard<'a, T>,
        line: Line,
        message: Option<T>,
        promise: Promise,
        waker: Waker,
    ) -> Self {
        let side = if line == Line::Senders { Side::Send } else { Side::Recv };
        let node = Waiter::node(side, ptr::null_mut(), Notify::Nobody);
        node.value.promise.set(promise);
        let parts =
            Box::into_raw(Box::new(Parts { node, slot: Cell::new(message), waker: Cell::new(Some(waker)) }));
        // SAFETY: the parts are new, the slot is of this channel's type (invariant 7), and only `leave` frees
        // them, after taking the node out of line (invariant 6).
        unsafe {
            (*parts).node.value.slot = (*parts).slot.as_ptr().cast();
            (*parts).node.value.notify.set(Notify::Task(NonNull::from(&(*parts).waker)));
            guard.lines().join(line, NonNull::from(&(*parts).node));
            Self { channel: guard.channel(), parts: NonNull::new_unchecked(parts) }
        }
    }

    /// Whether it is still in line; if so, `waker` is the one that will be woken.
    fn still_waits(&mut self, waker: &Waker) -> bool {
        let waker = waker.clone();
        let guard = self.channel.lock();
        // SAFETY: the parts live until `leave`, and we hold the lock (invariant 6).
        let parts = unsafe { self.parts.as_ref() };
        let (_dropped_unlocked, waits) =
            (parts.waker.replace(Some(waker)), parts.node.value.line().is_some());
        drop(guard);
        waits
    }

    /// Steps out of line, and gives what the slot holds.
    fn leave(self) -> Option<T> {
        // SAFETY: the node joined this channel, and out of line the parts are ours alone (invariant 6).
        let parts = unsafe {
            self.channel.leave(&self.parts.as_ref().node);
            Box::from_raw(self.parts.as_ptr())
        };
        parts.slot.take()
    }
}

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
    place: Option<Place<'a, T>>,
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
        self.unsent()
    }

    fn unsent(&mut self) -> Option<T> {
        self.place.take().map_or_else(|| self.message.take(), Place::leave)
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
        let Some(message) = this.unsent() else { return Poll::Ready(Ok(())) };
        let mut guard = this.sender.channel.lock();
        match guard.put(message) {
            Ok(()) => Poll::Ready(Ok(())),
            Err(TrySendError::Disconnected(message)) => Poll::Ready(Err(SendError(message))),
            Err(TrySendError::Full(message)) => {
                this.place =
                    Some(Place::join(&mut guard, Line::Senders, Some(message), Promise::NOTHING, waker));
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for SendFuture<'_, T> {
    fn drop(&mut self) {
        self.unsent();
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
        RecvFuture { receiver: self, place: None, alarm: None }
    }
}

/// The future of [`Receiver::recv_async`].
#[must_use = "a future does nothing unless it is awaited"]
pub struct RecvFuture<'a, T> {
    receiver: &'a Receiver<T>,
    place: Option<Place<'a, T>>,
    /// Set while it waits on a timer channel.
    alarm: Option<Alarm>,
}

impl<T> Unpin for RecvFuture<'_, T> {}

impl<T> Future for RecvFuture<'_, T> {
    type Output = Result<T, RecvError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let Some(channel) = &this.receiver.channel else { return Poll::Pending };
        // Nobody takes a timer's receiver out of line when the time comes, so it always looks for itself.
        let timed = this.alarm.take().is_some();
        if !timed && this.place.as_mut().is_some_and(|place| place.still_waits(context.waker())) {
            return Poll::Pending;
        }
        if let Some(message) = this.place.take().and_then(Place::leave) {
            return Poll::Ready(Ok(message));
        }
        let waker = context.waker().clone();
        let mut guard = channel.lock();
        let (line, promise) = match guard.take() {
            Taken::Message(message) => return Poll::Ready(Ok(message)),
            Taken::Closed => return Poll::Ready(Err(RecvError)),
            Taken::Promised(pairing) => (Line::Matched, pairing),
            Taken::Empty => (Line::Receivers, Promise::NOTHING),
        };
        this.place = Some(Place::join(&mut guard, line, None, promise, waker));
        let next_event = guard.next_event();
        drop(guard);
        this.alarm = next_event.map(|deadline| Alarm::set(deadline, context.waker().clone()));
        Poll::Pending
    }
}

impl<T> Drop for RecvFuture<'_, T> {
    fn drop(&mut self) {
        if let Some(place) = self.place.take() {
            let channel = place.channel;
            if let Some(message) = place.leave() {
                channel.lock().put_back(message);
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
