//! Channels: queues with any number of senders and receivers.
//!
//! They have the API and behaviour of `crossbeam_channel`. A goroutine that waits on one holds no thread, and
//! a plain thread blocks. A channel belongs to no runtime, so goroutines, threads and
//! [futures](Receiver::recv_async) may share it in any mix.
//!
//! | constructor | a send waits |
//! |---|---|
//! | [`bounded(0)`](bounded) | until a receiver takes the message |
//! | [`bounded(n)`](bounded) | while `n` messages are buffered |
//! | [`unbounded()`](unbounded) | never |
//!
//! A channel is *disconnected* once it has no senders or no receivers, or has been [closed](Sender::close).
//! Then sends fail and give their message back, and receives fail once the buffer is empty.
//!
//! [`select!`](crate::select!) and [`Select`] wait on several channels. [`after`], [`at`], [`tick`],
//! [`Timer`] and [`Ticker`] turn time into messages.
//!
//! ```
//! # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
//! let (jobs, queue) = gmp::chan::bounded(16);
//! let (results, squares) = gmp::chan::unbounded();
//! for _ in 0..4 {
//!     let (queue, results) = (queue.clone(), results.clone());
//!     gmp::spawn(move || queue.iter().try_for_each(|n: u32| results.send(n * n)));
//! }
//! (1..=10).for_each(|n| jobs.send(n).unwrap());
//! drop((jobs, results));
//! assert_eq!(squares.iter().sum::<u32>(), 385);
//! ```

mod blocking;
mod clock;
mod deadline_waker;
#[expect(unsafe_code)]
mod enqueue;
mod error;
mod future;
#[expect(unsafe_code)]
mod handle;
mod limit;
mod readiness;
mod receiver;
#[expect(unsafe_code)]
mod ring;
mod select;
mod sender;
mod state;
mod timer;
#[expect(unsafe_code)]
mod waiter;

#[doc(no_inline)]
pub use crate::{select, select_biased};
pub use error::{
    ReadyTimeoutError, RecvError, RecvTimeoutError, SelectTimeoutError, SendError, SendTimeoutError,
    TryReadyError, TryRecvError, TrySelectError, TrySendError,
};
pub use future::{RecvFuture, SendFuture};
pub use receiver::{IntoIter, Iter, Receiver, TryIter};
pub use select::{Select, SelectedOperation};
pub use sender::Sender;
pub(crate) use timer::{Closer, close_signal};
pub use timer::{Ticker, Timer, after, at, never, tick};

use handle::Options;

/// A channel that buffers up to `capacity` messages. With none, each send waits for a receiver to take its
/// message. A large buffer takes memory only as it fills.
///
/// # Panics
/// If that many messages could not fit in the address space.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (tx, rx) = gmp::chan::bounded(1);
/// tx.send(1).unwrap();
/// gmp::spawn(move || tx.send(2)); // waits for room
/// assert_eq!(rx.iter().collect::<Vec<_>>(), [1, 2]);
/// ```
#[track_caller]
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    bounded_with(capacity, Options::default())
}

/// A channel that buffers any number of messages. Those left when the last receiver goes are dropped.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (tx, rx) = gmp::chan::unbounded();
/// (0..1000).for_each(|n| tx.send(n).unwrap());
/// assert_eq!(rx.len(), 1000);
/// ```
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    channel(state::UNBOUNDED, Options::default())
}

/// Like [`bounded`], but the last receiver drops what is buffered, as in `std::sync::mpsc`.
#[track_caller]
pub(crate) fn bounded_discarding<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    bounded_with(capacity, Options { discards: true, ..Options::default() })
}

#[inline]
#[track_caller]
fn bounded_with<T>(capacity: usize, options: Options) -> (Sender<T>, Receiver<T>) {
    let most = isize::MAX as usize / size_of::<T>().max(1);
    assert!(capacity <= most, "channel capacity {capacity} is too large; for no limit use `unbounded`");
    channel(capacity, options)
}

#[inline]
fn channel<T>(capacity: usize, options: Options) -> (Sender<T>, Receiver<T>) {
    let (sending, receiving) = handle::pair(capacity, options);
    (Sender { channel: sending }, Receiver { channel: Some(receiving) })
}

/// What the macros and gmp's other crates need.
pub(crate) mod private {
    pub use super::limit::WaitLimit;
    pub use super::select::case::{Case, Chosen};
    pub use super::select::engine::{ChosenSend, select};
    pub use super::select::macros::no_arm;
    use super::{Options, Receiver, Sender};

    /// Whether `try_send` succeeds. This never switches goroutines, so a waker may call it.
    pub fn send_now<T>(sender: &Sender<T>, message: T) -> bool {
        sender.offer(message).is_ok()
    }

    /// What `try_recv` gives. This never switches goroutines, so a waker may call it.
    pub fn recv_now<T>(receiver: &Receiver<T>) -> Option<T> {
        receiver.poll(false).ok()
    }

    /// Like [`bounded`](super::bounded), and whoever drops the last receiver calls `hook`, holding no lock.
    #[track_caller]
    pub fn bounded_with_drop_hook<T>(
        capacity: usize,
        hook: impl FnOnce() + Send + 'static,
    ) -> (Sender<T>, Receiver<T>) {
        super::bounded_with(capacity, Options { hook: Some(Box::new(hook)), ..Options::default() })
    }
}
