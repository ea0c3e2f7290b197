//! Selecting among operations that are known only at run time.
//!
//! A chosen receive already has its message, which travels to [`SelectedOperation::recv`] in a [`Parcel`].
//!
//! Invariant 9: a case's parcel was made by its endpoint, and is empty between selects.

use super::case::{Case, Chosen};
use super::endpoint::Endpoint;
use super::engine::{self, Permit};
use super::parcel::Parcel;
use crate::chan::error::{
    ReadyTimeoutError, RecvError, SelectTimeoutError, SendError, TryReadyError, TrySelectError,
};
use crate::chan::limit::Limit;
use crate::chan::receiver::Receiver;
use crate::chan::sender::Sender;
use crate::chan::waiter::{Promise, Side};
use gmp_core::parking;
use std::time::{Duration, Instant};
use std::{fmt, mem, ptr};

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
#[derive(Default)]
pub struct Select<'a> {
    cases: Vec<Case<'a>>,
    /// For each case its index, in rising order, and its slot.
    entries: Vec<(usize, Parcel)>,
    next_index: usize,
    biased: bool,
}

// SAFETY: a select only moves messages, under their channel's lock. To see or drop one takes the endpoint
// itself, which cannot reach another thread unless the message type is `Send`.
unsafe impl Send for Select<'_> {}
// SAFETY: a shared select can only be cloned, which touches no channel.
unsafe impl Sync for Select<'_> {}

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
        self.add(sender, Side::Send)
    }

    /// Adds a receive, and gives its index. Indices count up from zero.
    pub fn recv<T>(&mut self, receiver: &'a Receiver<T>) -> usize {
        self.add(receiver, Side::Recv)
    }

    fn add(&mut self, endpoint: &'a dyn Endpoint, side: Side) -> usize {
        let index = self.next_index;
        self.next_index += 1;
        self.cases.push(Case::new(endpoint, side, ptr::null_mut()));
        self.entries.push((index, endpoint.parcel()));
        index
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
        let Ok(position) = self.entries.binary_search_by_key(&index, |entry| entry.0) else {
            panic!("no operation with this index: {index} has already been removed");
        };
        self.cases.remove(position);
        self.entries.remove(position);
    }

    /// Waits until an operation is ready, and commits to it.
    ///
    /// # Panics
    /// If the list is empty.
    #[track_caller]
    pub fn select(&mut self) -> SelectedOperation<'a> {
        self.assert_not_empty();
        self.select_within(Limit::Never).expect("a select without a limit does not time out")
    }

    /// Commits to an operation if one is ready.
    pub fn try_select(&mut self) -> Result<SelectedOperation<'a>, TrySelectError> {
        self.select_within(Limit::Now).ok_or(TrySelectError)
    }

    /// Like [`select`](Self::select), but waits no longer than `timeout`. The list may be empty.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let timeout = std::time::Duration::from_millis(1);
    /// assert!(gmp::chan::Select::new().select_timeout(timeout).is_err());
    /// ```
    pub fn select_timeout(&mut self, timeout: Duration) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(Limit::After(timeout)).ok_or(SelectTimeoutError)
    }

    /// Like [`select`](Self::select), but waits only until `deadline`. The list may be empty.
    pub fn select_deadline(
        &mut self,
        deadline: Instant,
    ) -> Result<SelectedOperation<'a>, SelectTimeoutError> {
        self.select_within(Limit::At(deadline)).ok_or(SelectTimeoutError)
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
        self.ready_within(Limit::Never).expect("a select without a limit does not time out")
    }

    /// Gives the index of a ready operation, if there is one.
    pub fn try_ready(&mut self) -> Result<usize, TryReadyError> {
        self.ready_within(Limit::Now).ok_or(TryReadyError)
    }

    /// Like [`ready`](Self::ready), but waits no longer than `timeout`. The list may be empty.
    pub fn ready_timeout(&mut self, timeout: Duration) -> Result<usize, ReadyTimeoutError> {
        self.ready_within(Limit::After(timeout)).ok_or(ReadyTimeoutError)
    }

    /// Like [`ready`](Self::ready), but waits only until `deadline`. The list may be empty.
    pub fn ready_deadline(&mut self, deadline: Instant) -> Result<usize, ReadyTimeoutError> {
        self.ready_within(Limit::At(deadline)).ok_or(ReadyTimeoutError)
    }

    #[track_caller]
    fn assert_not_empty(&self) {
        assert!(!self.cases.is_empty(), "no operations have been added to `Select`");
    }

    fn select_within(&mut self, limit: Limit) -> Option<SelectedOperation<'a>> {
        for (case, (_, parcel)) in self.cases.iter_mut().zip(&mut self.entries) {
            case.slot = parcel.slot();
        }
        let Chosen { arm, promise } = engine::select(&mut self.cases, self.biased, limit)?;
        let (Case { endpoint, side, .. }, (index, parcel)) = (&self.cases[arm], &mut self.entries[arm]);
        let parcel = mem::replace(parcel, endpoint.parcel());
        let side = Some(*side);
        Some(SelectedOperation { index: *index, endpoint: *endpoint, side, promise, parcel })
    }

    fn ready_within(&mut self, limit: Limit) -> Option<usize> {
        engine::ready(&mut self.cases, self.biased, limit).map(|arm| self.entries[arm].0)
    }
}

impl Clone for Select<'_> {
    fn clone(&self) -> Self {
        let cases = self.cases.iter().map(|case| Case::new(case.endpoint, case.side, ptr::null_mut()));
        let entries =
            self.cases.iter().zip(&self.entries).map(|(case, entry)| (entry.0, case.endpoint.parcel()));
        Self { cases: cases.collect(), entries: entries.collect(), ..*self }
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
    endpoint: &'a dyn Endpoint,
    /// `None` once it is completed.
    side: Option<Side>,
    promise: Promise,
    parcel: Parcel,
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
        assert!(self.complete(Side::Send, sender), "passed a sender that wasn't selected");
        Permit::new(sender, Chosen { arm: self.index, promise: self.promise }).send(message)
    }

    /// Completes a receive.
    ///
    /// # Panics
    /// Unless `receiver` is the very reference that was added, rather than a clone.
    #[track_caller]
    pub fn recv<T>(mut self, receiver: &Receiver<T>) -> Result<T, RecvError> {
        assert!(self.complete(Side::Recv, receiver), "passed a receiver that wasn't selected");
        // SAFETY: two live receivers at one address are the same one, so the parcel is for `T` (invariant 9).
        unsafe { (*self.parcel.slot().cast::<Option<T>>()).take() }.ok_or(RecvError)
    }

    /// Marks the operation completed, if it is this one.
    fn complete(&mut self, side: Side, endpoint: &dyn Endpoint) -> bool {
        let matches = ptr::addr_eq(self.endpoint, endpoint);
        self.side.take_if(|selected| matches && *selected == side).is_some()
    }
}

impl Drop for SelectedOperation<'_> {
    fn drop(&mut self) {
        if self.side.is_some() {
            // SAFETY: the parcel was made by this endpoint (invariant 9).
            unsafe { self.endpoint.undo(self.parcel.slot(), self.promise) };
            assert!(parking::is_panicking(), "dropped `SelectedOperation` without completing the operation");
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
