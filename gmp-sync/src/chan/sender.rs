//! The sending side of a channel.

use super::error::{SendError, SendTimeoutError, TrySendError};
use super::handle::SendHandle;
use super::limit::WaitLimit;
use super::state::{Refusal, UNBOUNDED};
use gmp_core::parking::yield_point;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

/// The sending side of a channel. Clones send to the same channel, which closes when the last is dropped.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (tx, rx) = gmp::chan::unbounded();
/// for id in 1..=3 {
///     let tx = tx.clone();
///     gmp::spawn(move || tx.send(id).unwrap());
/// }
/// drop(tx);
/// assert_eq!(rx.iter().sum::<i32>(), 6);
/// ```
///
/// A channel whose messages must stay on one thread cannot be shared:
///
/// ```compile_fail,E0277
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (tx, _rx) = gmp::chan::unbounded::<std::rc::Rc<u8>>();
/// gmp::spawn(move || drop(tx));
/// ```
///
/// ```compile_fail,E0277
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (tx, _rx) = gmp::chan::unbounded::<std::rc::Rc<u8>>();
/// gmp::scope(|s| _ = s.spawn(|| tx.len()));
/// ```
///
/// Nor can a sender be made to accept a borrow shorter than its receivers expect:
///
/// ```compile_fail
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::chan::Sender;
/// fn shorten<'a>(tx: Sender<&'static str>) -> Sender<&'a str> { tx }
/// ```
pub struct Sender<T> {
    pub(super) channel: SendHandle<T>,
}

impl<T> UnwindSafe for Sender<T> {}
impl<T> RefUnwindSafe for Sender<T> {}

impl<T> Sender<T> {
    /// Sends `message`, waiting for room or for a receiver. Fails if the channel is, or becomes,
    /// disconnected.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(1);
    /// assert_eq!(tx.send(1), Ok(()));
    /// drop(rx);
    /// assert_eq!(tx.send(2), Err(gmp::chan::SendError(2)));
    /// ```
    #[inline]
    pub fn send(&self, message: T) -> Result<(), SendError<T>> {
        yield_point();
        self.channel.send(message, &mut WaitLimit::Never, |_, unsent| SendError(unsent))
    }

    /// Sends `message` if there is room or a receiver is waiting.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, _rx) = gmp::chan::bounded(1);
    /// assert_eq!(tx.try_send(1), Ok(()));
    /// assert_eq!(tx.try_send(2), Err(gmp::chan::TrySendError::Full(2)));
    /// ```
    #[inline]
    pub fn try_send(&self, message: T) -> Result<(), TrySendError<T>> {
        self.offer(message).inspect_err(|_| yield_point())
    }

    /// Like [`try_send`](Self::try_send), but never switches goroutines.
    #[inline]
    pub(crate) fn offer(&self, message: T) -> Result<(), TrySendError<T>> {
        self.channel.send(message, &mut WaitLimit::Now, |refusal, unsent| match refusal {
            Refusal::Full => TrySendError::Full(unsent),
            Refusal::Closed => TrySendError::Disconnected(unsent),
        })
    }

    /// Like [`send`](Self::send), but waits no longer than `timeout`.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// # use std::time::Duration;
    /// let (tx, _rx) = gmp::chan::bounded(0);
    /// assert!(tx.send_timeout(1, Duration::from_millis(1)).unwrap_err().is_timeout());
    /// ```
    pub fn send_timeout(&self, message: T, timeout: Duration) -> Result<(), SendTimeoutError<T>> {
        self.send_within(message, WaitLimit::After(timeout))
    }

    /// Like [`send`](Self::send), but waits only until `deadline`.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, _rx) = gmp::chan::bounded(0);
    /// assert_eq!(tx.send_deadline(1, std::time::Instant::now()).unwrap_err().into_inner(), 1);
    /// ```
    pub fn send_deadline(&self, message: T, deadline: Instant) -> Result<(), SendTimeoutError<T>> {
        self.send_within(message, WaitLimit::At(deadline))
    }

    fn send_within(&self, message: T, mut limit: WaitLimit) -> Result<(), SendTimeoutError<T>> {
        yield_point();
        self.channel.send(message, &mut limit, |refusal, unsent| match refusal {
            Refusal::Full => SendTimeoutError::Timeout(unsent),
            Refusal::Closed => SendTimeoutError::Disconnected(unsent),
        })
    }

    /// Disconnects the channel for every sender, as if all had been dropped. Waiting and later sends
    /// fail, and what is buffered can still be received. Closing again does nothing.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::unbounded();
    /// tx.send(1).unwrap();
    /// tx.close();
    /// assert!(tx.send(2).is_err());
    /// assert_eq!(rx.iter().collect::<Vec<_>>(), [1]);
    /// ```
    pub fn close(&self) {
        self.channel.lock().close();
    }

    /// How many messages are buffered.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, _rx) = gmp::chan::bounded(2);
    /// tx.send('a').unwrap();
    /// assert_eq!((tx.len(), tx.capacity(), tx.is_empty(), tx.is_full()), (1, Some(2), false, false));
    /// ```
    pub fn len(&self) -> usize {
        self.channel.lock().len()
    }

    /// Whether nothing is buffered; always so with no capacity.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the buffer has no room; always so with no capacity.
    pub fn is_full(&self) -> bool {
        !self.channel.lock().has_room()
    }

    /// How many messages the buffer holds, or `None` if it has no limit.
    pub fn capacity(&self) -> Option<usize> {
        Some(self.channel.capacity).filter(|&capacity| capacity != UNBOUNDED)
    }

    /// Whether both send to one channel.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, _) = gmp::chan::unbounded::<u8>();
    /// assert!(tx.same_channel(&tx.clone()));
    /// ```
    pub fn same_channel(&self, other: &Self) -> bool {
        self.channel == other.channel
    }
}

impl<T> Clone for Sender<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { channel: self.channel.clone() }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Sender { .. }")
    }
}
