//! Locks, wait groups and contexts that park the goroutine, not its thread.
//!
//! Everything stable in [`std::sync`] is here under the same name, so a threaded program moves over by
//! changing `use std::sync` to `use gmp::sync`. Each type works between goroutines, plain threads and
//! different runtimes in any mix.
//!
//! | to | use |
//! |---|---|
//! | protect data | [`Mutex`], [`RwLock`] |
//! | wait for a condition, or for each other | [`Condvar`], [`Barrier`] |
//! | initialise once | [`Once`], [`OnceLock`], [`LazyLock`] |
//! | wait for a batch of goroutines | [`WaitGroup`], or [`ErrGroup`] if they can fail |
//! | limit how many run at once | [`Semaphore`] |
//! | cancel work, or give it a deadline | [`Context`] |
//!
//! A guard may be held across a wait, and no waiter starves. Unlocking, notifying, cancelling and dropping
//! never switch goroutines.

mod barrier;
mod condvar;
mod context;
mod err_group;
mod lazy_lock;
#[expect(unsafe_code)]
mod lock_cell;
pub mod mpsc;
mod mutex;
mod once;
mod once_lock;
mod poison;
mod raw_lock;
mod reader_id;
mod rwlock;
#[expect(unsafe_code)]
mod scoped_err_group;
mod semaphore;
mod wait_group;

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
#[doc(hidden)]
pub use context::CancelWaker;
pub use context::{Cancel, CancelGuard, Context, ContextError, OnCancel};
pub use err_group::ErrGroup;
pub use lazy_lock::LazyLock;
pub use mutex::{Mutex, MutexGuard};
pub use once::{Once, OnceState};
pub use once_lock::OnceLock;
pub use rwlock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
pub use scoped_err_group::ScopedErrGroup;
pub use semaphore::{OwnedPermit, Permit, Semaphore};
pub use wait_group::WaitGroup;

#[doc(no_inline)]
pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak, atomic};
