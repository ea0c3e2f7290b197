//! The receiving side of a channel, and its iterators.

use super::blocking::recv_never;
use super::error::{RecvError, RecvTimeoutError, TryRecvError};
use super::handle::RecvHandle;
use super::limit::WaitLimit;
use super::state::UNBOUNDED;
use gmp_core::parking::yield_point;
use std::fmt;
use std::iter::FusedIterator;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

/// The receiving side of a channel. Clones share the messages: each goes to one of them.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (tx, rx) = gmp::chan::bounded(0);
/// gmp::spawn(move || (1..=3).for_each(|n| tx.send(n).unwrap()));
/// assert_eq!(rx.into_iter().collect::<Vec<_>>(), [1, 2, 3]);
/// ```
///
/// A channel whose messages must stay on one thread cannot be shared:
///
/// ```compile_fail,E0277
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (_tx, rx) = gmp::chan::unbounded::<std::rc::Rc<u8>>();
/// gmp::spawn(move || drop(rx));
/// ```
///
/// ```compile_fail,E0277
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (_tx, rx) = gmp::chan::unbounded::<std::rc::Rc<u8>>();
/// gmp::scope(|s| _ = s.spawn(|| rx.len()));
/// ```
pub struct Receiver<T> {
    /// `None` for [`never`](super::never).
    pub(super) channel: Option<RecvHandle<T>>,
}

impl<T> UnwindSafe for Receiver<T> {}
impl<T> RefUnwindSafe for Receiver<T> {}

impl<T> Receiver<T> {
    /// Waits for a message. Fails once the channel is both empty and disconnected.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(0);
    /// gmp::spawn(move || tx.send(1));
    /// assert_eq!(rx.recv(), Ok(1));
    /// assert_eq!(rx.recv(), Err(gmp::chan::RecvError));
    /// ```
    #[inline]
    pub fn recv(&self) -> Result<T, RecvError> {
        self.recv_within(&mut WaitLimit::Never).map_err(|_| RecvError)
    }

    /// Takes a message if one is buffered or a sender is waiting. If that sender is a
    /// [`select!`](crate::select!), this waits for it to be scheduled and to compute its value, and so may
    /// switch goroutines or block a plain thread. See [its rules](crate::select!#a-send-arms-value).
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::unbounded();
    /// assert_eq!(rx.try_recv(), Err(gmp::chan::TryRecvError::Empty));
    /// tx.send(1).unwrap();
    /// assert_eq!(rx.try_recv(), Ok(1));
    /// ```
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.poll(true).inspect_err(|_| yield_point())
    }

    /// Like [`recv`](Self::recv), but waits no longer than `timeout` for a sender. Like
    /// [`try_recv`](Self::try_recv), it then waits for a select's value.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// # use std::time::Duration;
    /// let (_tx, rx) = gmp::chan::unbounded::<u8>();
    /// assert!(rx.recv_timeout(Duration::from_millis(1)).unwrap_err().is_timeout());
    /// ```
    pub fn recv_timeout(&self, timeout: Duration) -> Result<T, RecvTimeoutError> {
        self.recv_within(&mut WaitLimit::After(timeout))
    }

    /// Like [`recv`](Self::recv), but waits only until `deadline`.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::unbounded();
    /// tx.send(1).unwrap();
    /// assert_eq!(rx.recv_deadline(std::time::Instant::now()), Ok(1));
    /// ```
    pub fn recv_deadline(&self, deadline: Instant) -> Result<T, RecvTimeoutError> {
        self.recv_within(&mut WaitLimit::At(deadline))
    }

    #[inline(always)]
    fn recv_within(&self, limit: &mut WaitLimit) -> Result<T, RecvTimeoutError> {
        yield_point();
        match &self.channel {
            Some(channel) => channel.recv(limit, true),
            None => Err(recv_never(limit)),
        }
    }

    /// `try_recv` without its yield point.
    #[inline]
    pub(super) fn poll(&self, may_extend: bool) -> Result<T, TryRecvError> {
        let channel = self.channel.as_ref().filter(|channel| !channel.is_quiet());
        channel.ok_or(TryRecvError::Empty)?.recv(&mut WaitLimit::Now, may_extend).map_err(|error| match error
        {
            RecvTimeoutError::Timeout => TryRecvError::Empty,
            RecvTimeoutError::Disconnected => TryRecvError::Disconnected,
        })
    }

    /// Receives until the channel is empty and disconnected, like Go's `range`.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(0);
    /// gmp::spawn(move || (1..=4).try_for_each(|n| tx.send(n)));
    /// assert_eq!(rx.iter().sum::<i32>(), 10);
    /// ```
    pub fn iter(&self) -> Iter<'_, T> {
        Iter { receiver: self }
    }

    /// Receives until that would mean waiting.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::unbounded();
    /// tx.send(1).unwrap();
    /// assert_eq!(rx.try_iter().collect::<Vec<_>>(), [1]);
    /// ```
    pub fn try_iter(&self) -> TryIter<'_, T> {
        TryIter { receiver: self }
    }

    /// How many messages are buffered.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(1);
    /// tx.send('a').unwrap();
    /// assert_eq!((rx.len(), rx.capacity(), rx.is_empty(), rx.is_full()), (1, Some(1), false, true));
    /// ```
    pub fn len(&self) -> usize {
        self.channel.as_ref().map_or(0, |channel| channel.lock().len())
    }

    /// Whether nothing is buffered; always so with no capacity.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether the buffer has no room; always so with no capacity.
    pub fn is_full(&self) -> bool {
        self.channel.as_ref().is_none_or(|channel| {
            let guard = channel.lock();
            !guard.has_room() || guard.len() >= channel.capacity
        })
    }

    /// How many messages the buffer holds, or `None` if it has no limit.
    pub fn capacity(&self) -> Option<usize> {
        Some(self.channel.as_ref().map_or(0, |channel| channel.capacity))
            .filter(|&capacity| capacity != UNBOUNDED)
    }

    /// Whether both receive from one channel.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (_, rx) = gmp::chan::unbounded::<u8>();
    /// assert!(rx.same_channel(&rx.clone()));
    /// ```
    pub fn same_channel(&self, other: &Self) -> bool {
        self.channel == other.channel
    }
}

impl<T> Clone for Receiver<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self { channel: self.channel.clone() }
    }
}

/// The iterator of [`Receiver::iter`].
pub struct Iter<'a, T> {
    receiver: &'a Receiver<T>,
}

/// The iterator of [`Receiver::try_iter`].
pub struct TryIter<'a, T> {
    receiver: &'a Receiver<T>,
}

/// Like [`Iter`], but owns its receiver.
pub struct IntoIter<T> {
    receiver: Receiver<T>,
}

macro_rules! iterators {
    ($($Iter:ty: $receive:ident,)*) => {$(
        impl<T> Iterator for $Iter {
            type Item = T;

            #[inline]
            fn next(&mut self) -> Option<T> {
                self.receiver.$receive().ok()
            }
        }
    )*};
}

iterators! {
    Iter<'_, T>: recv,
    TryIter<'_, T>: try_recv,
    IntoIter<T>: recv,
}

impl<T> FusedIterator for Iter<'_, T> {}
impl<T> FusedIterator for IntoIter<T> {}

impl<'a, T> IntoIterator for &'a Receiver<T> {
    type Item = T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<T> IntoIterator for Receiver<T> {
    type Item = T;
    type IntoIter = IntoIter<T>;

    fn into_iter(self) -> IntoIter<T> {
        IntoIter { receiver: self }
    }
}

macro_rules! opaque_debug {
    ($($Type:ty: $text:literal,)*) => {$(
        impl<T> fmt::Debug for $Type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad($text)
            }
        }
    )*};
}

opaque_debug! {
    Receiver<T>: "Receiver { .. }",
    Iter<'_, T>: "Iter { .. }",
    TryIter<'_, T>: "TryIter { .. }",
    IntoIter<T>: "IntoIter { .. }",
}
