//! A dump as data.

use crate::goroutine::{Priority, SlotRef};
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

/// One goroutine of a [`Dump`](crate::Dump).
///
/// ```
/// use gmp::dump::State;
/// use std::time::Duration;
///
/// for goroutine in gmp::dump().goroutines() {
///     if goroutine.state == State::Parked && goroutine.waited > Some(Duration::from_secs(600)) {
///         eprintln!("{} is stuck in {:?}", goroutine.identity, goroutine.reason);
///     }
/// }
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GoroutineInfo {
    /// Its id, name and spawn site.
    pub identity: Identity,
    /// What it is doing.
    pub state: State,
    /// What it waits for, in the words of the dump's text, such as `chan receive`. Those may change.
    pub reason: Option<&'static str>,
    /// How long it has waited, if it waits on gmp.
    pub waited: Option<Duration>,
    /// Its priority.
    pub priority: Priority,
    /// The `N` of the thread `gmp-mN`, if it occupies one.
    pub thread: Option<u32>,
    /// Its frames, innermost first. Goroutines with the same frames share them. Where a thread's stack cannot be
    /// read, there is one frame, named `<no backtrace: REASON>`.
    pub backtrace: Arc<[Frame]>,
    /// The lock that it waits for.
    pub lock: Option<LockWait>,
}

/// What a goroutine is doing.
///
/// ```
/// let dump = gmp::spawn(gmp::dump).join().unwrap();
/// assert!(dump.goroutines().any(|goroutine| goroutine.state == gmp::dump::State::Running));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum State {
    /// It waits for its turn, perhaps its first.
    Runnable,
    /// It runs, with or without a P.
    Running,
    /// It waits, and holds no thread of the runtime's.
    Parked,
    /// It waits, and holds a thread: in a system call, inside `blocking`, or while it unwinds.
    Blocked,
}

/// Which goroutine or plain thread is meant.
///
/// ```
/// let dump = gmp::Builder::new().name("clerk".into()).spawn(gmp::dump)?.join().unwrap();
/// assert!(dump.goroutines().any(|goroutine| goroutine.identity.name.as_deref() == Some("clerk")));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// As [`Goroutine::id`](crate::Goroutine::id) gives it.
    pub id: u64,
    /// Its name, if it has one.
    pub name: Option<String>,
    /// Where it was spawned. `None` for a plain thread.
    pub spawn_site: Option<&'static Location<'static>>,
    /// It has ended without unlocking, and only its id is known.
    pub has_ended: bool,
}

impl Identity {
    pub(super) fn of(owner: &SlotRef) -> Self {
        let (slot, name) = (owner.slot(), owner.name().map(String::from));
        Self { id: slot.id(), name, spawn_site: slot.site(), has_ended: false }
    }

    pub(super) fn ended(id: u64) -> Self {
        Self { id, name: None, spawn_site: None, has_ended: true }
    }
}

/// One call in a backtrace.
///
/// ```
/// for goroutine in gmp::dump().goroutines() {
///     goroutine.backtrace.iter().for_each(|frame| println!("{}", frame.function));
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Frame {
    /// The function's name.
    pub function: String,
    /// `file:line:column`, if there is debug information.
    pub place: Option<String>,
}

/// A `Mutex`, `RwLock` or `Once` of `gmp::sync` that a goroutine waits for.
///
/// ```
/// for lock in gmp::dump().goroutines().filter_map(|goroutine| goroutine.lock) {
///     lock.holders.iter().for_each(|holder| println!("{holder} holds {:#x}", lock.address));
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LockWait {
    /// Tells it from other locks. It points into the lock.
    pub address: usize,
    /// Who holds it. Empty while it changes hands, and of many readers only some are known.
    pub holders: Vec<Identity>,
    /// How many hold it for reading.
    pub readers: u64,
}

/// One wait in a cycle of locks. The lock is held by the next step's waiter, and the last by the first's.
///
/// ```
/// for cycle in gmp::dump().lock_cycles() {
///     cycle.iter().for_each(|step| eprintln!("{} is deadlocked in {}", step.waiter, step.reason));
/// }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CycleStep {
    /// It may be of another runtime, or a plain thread.
    pub waiter: Identity,
    /// The call that it is in, such as `Mutex::lock`.
    pub reason: &'static str,
    /// The lock's [address](LockWait::address).
    pub lock: usize,
}
