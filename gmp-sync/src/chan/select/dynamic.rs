//! Selecting among operations that are known only at run time.

use super::owned::{Commitment, OwnedCases};
use crate::chan::error::{
    ReadyTimeoutError, RecvError, SelectTimeoutError, SendError, TryReadyError, TrySelectError,
};
use crate::chan::limit::WaitLimit;
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use std::fmt;
use std::time::{Duration, Instant};

/// A list of sends and receives from which to choose one, for when [`select!`](crate::select!) will not do
/// because the list is built at run time.
///
/// An operation is ready when it would not wait, so also when its channel is disconnected. The `select`
/// methods commit to a ready operation, which must then be completed. The `ready` methods only name one,
/// and somebody else may get there first.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::chan::{Select, unbounded};
///
/// let (senders, receivers): (Vec<_>, Vec<_>) = (0..5).map(|_| unbounded()).unzip();
/// senders[3].send("three").unwrap();
///
/// let mut select = Select::new();
/// for receiver in &receivers {
///     select.recv(receiver);
/// }
/// let operation = select.select();
/// let index = operation.index();
/// assert_eq!((index, operation.recv(&receivers[index])), (3, Ok("three")));
/// ```
#[derive(Clone, Default)]
pub struct Select<'a> {
    cases: OwnedCases<'a>,
    next_index: usize,
    biased: bool,
}

impl<'a> Select<'a> {
    /// An empty list. Among ready operations it chooses uniformly at random.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty list. Among ready operations it chooses the one with the lowest index.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let now = gmp::chan::at(std::time::Instant::now());
    /// let mut select = gmp::chan::Select::new_biased();
    /// let (first, _second) = (select.recv(&now), select.recv(&now));
    /// assert_eq!(select.ready(), first);
    /// ```
    pub fn new_biased() -> Self {
        Self { biased: true, ..Self::default() }
    }

    /// Adds a send, and gives its index. Indices count up from zero.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::bounded(1);
    /// let mut select = gmp::chan::Select::new();
    /// assert_eq!(select.send(&tx), 0);
    /// select.select().send(&tx, 'a').unwrap();
    /// assert_eq!(rx.recv(), Ok('a'));
    /// ```
    pub fn send<T>(&mut self, sender: &'a Sender<T>) -> usize {
        let index = self.new_index();
        self.cases.add_send(index, sender);
        index
    }

    /// Adds a receive, and gives its index. Indices count up from zero.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        let index = self.new_index();
        self.cases.add_recv(index, receiver);
        index
    }

    fn new_index(&mut self) -> usize {
        self.next_index += 1;
        self.next_index - 1
    }

    /// Removes an operation, typically one whose channel has disconnected. The others keep their indices.
    ///
    /// # Panics
    /// If no operation has this index.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (_, disconnected) = gmp::chan::unbounded::<u8>();
    /// let mut select = gmp::chan::Select::new();
    /// let index = select.recv(&disconnected);
    /// assert_eq!(select.try_ready(), Ok(index));
    /// select.remove(index);
    /// assert!(select.try_ready().is_err());
    /// ```
    #[track_caller]
    pub fn remove(&mut self, index: usize) {
        assert!(index < self.next_index, "index out of bounds; {index} >= {}", self.next_index);
        assert!(self.cases.remove(index), "no operation with this index: {index} has already been removed");
    }

    /// Waits until an operation is ready, and commits to it.
    ///
    /// # Panics
    /// If the list is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.assert_not_empty();
        self.select_within(WaitLimit::Never).expect("a select without a limit does not time out")
    }

    /// Commits to an operation if one is ready.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.select_within(WaitLimit::Now).ok_or(TrySelectError)
    }

    /// Like [`select`](Self::select), but waits no longer than `timeout`. The list may be empty.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let timeout = std::time::Duration::from_millis(1);
    /// assert!(gmp::chan::Select::new().select_timeout(timeout).is_err());
    /// ```
    pub fn select_timeout(&mut self, timeout: Duration) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(WaitLimit::After(timeout)).ok_or(SelectTimeoutError)
    }

    /// Like [`select`](Self::select), but waits only until `deadline`. The list may be empty.
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(WaitLimit::At(deadline)).ok_or(SelectTimeoutError)
    }

    /// Waits until an operation is ready, and gives its index.
    ///
    /// # Panics
    /// If the list is empty.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (tx, rx) = gmp::chan::unbounded();
    /// gmp::spawn(move || tx.send(1));
    /// let mut select = gmp::chan::Select::new();
    /// select.recv(&rx);
    /// assert_eq!((select.ready(), rx.try_recv()), (0, Ok(1)));
    /// ```
    #[track_caller]
    pub fn ready(&mut self) -> usize {
        self.assert_not_empty();
        self.ready_within(WaitLimit::Never).expect("a select without a limit does not time out")
    }

    /// Gives the index of a ready operation, if there is one.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        self.ready_within(WaitLimit::Now).ok_or(TryReadyError)
    }

    /// Like [`ready`](Self::ready), but waits no longer than `timeout`. The list may be empty.
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        self.ready_within(WaitLimit::After(timeout)).ok_or(ReadyTimeoutError)
    }

    /// Like [`ready`](Self::ready), but waits only until `deadline`. The list may be empty.
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        self.ready_within(WaitLimit::At(deadline)).ok_or(ReadyTimeoutError)
    }

    #[track_caller]
    fn assert_not_empty(&self) {
        assert!(!self.cases.is_empty(), "no operations have been added to `Select`");
    }

    fn select_within(&mut self, limit: WaitLimit) -> Option<SelectedOperation<'a>> {
        let (index, commitment) = self.cases.select(self.biased, limit)?;
        Some(SelectedOperation { index, commitment })
    }

    fn ready_within(&mut self, limit: WaitLimit) -> Option<usize> {
        self.cases.ready(self.biased, limit)
    }
}

/// The operation to which a [`Select`] has committed. Complete it with [`send`](Self::send) or
/// [`recv`](Self::recv), promptly: a receiver may be waiting for it.
///
/// # Panics
/// If it is dropped instead, other than by another panic. The operation is undone first, so no message is
/// lost and no peer is left waiting.
#[must_use = "a selected operation must be completed"]
pub struct SelectedOperation<'a> {
    index: usize,
    commitment: Commitment<'a>,
}

impl SelectedOperation<'_> {
    /// The index that the operation got when it was added.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Completes a send.
    ///
    /// # Panics
    /// Unless `sender` is the very reference that was added, rather than a clone.
    #[track_caller]
    pub fn send<T>(mut self, sender: &Sender<T>, message: T) -> Result<(), SendError<T>> {
        self.commitment.send(sender).expect("passed a sender that wasn't selected").send(message)
    }

    /// Completes a receive.
    ///
    /// # Panics
    /// Unless `receiver` is the very reference that was added, rather than a clone.
    #[track_caller]
    pub fn recv<T>(mut self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        self.commitment.recv(receiver).expect("passed a receiver that wasn't selected").ok_or(RecvError)
    }
}

impl Drop for SelectedOperation<'_> {
    fn drop(&mut self) {
        if self.commitment.undo() {
            assert!(std::thread::panicking(), "dropped `SelectedOperation` without completing the operation");
        }
    }
}

impl fmt::Debug for Select<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("Select { .. }")
    }
}

impl fmt::Debug for SelectedOperation<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("SelectedOperation { .. }")
    }
}
