//! G: a goroutine as data: its slot, its closure and result, its frames, and the ways to wake it.
//! Nothing here knows of the scheduler.
//!
//! A slot's address stays valid, so a `&'static Slot` is always safe to look at (see `slab`). What it holds
//! is protected by these invariants, which the `SAFETY:` comments of this folder cite:
//!
//! 1. A slot is filled by whoever took it from the slab, before `JoinState::begin` publishes it, and emptied
//!    by whoever drops its last reference.
//! 2. The right to run an unfinished goroutine exists once. It is a [`Runnable`], or an
//!    [`Inspection`], or rests in the park word while that says `PARKED`. Its holder alone touches the
//!    fiber, and owns one reference.
//! 3. Until `STORED`, the payload belongs to the goroutine, or to its `Runnable` if it
//!    has not started or is a future between two polls. After that the result belongs to the [`Join`], unless
//!    that has detached. The scope belongs to the same until `FINISHED`.
//! 4. The joiner's cell changes hands as `protocol::join` describes.
//! 5. The name does not change while there is a reference.
//! 6. Locals are touched only by code that runs as this goroutine, on one thread at a time.
//! 7. Every suspension, and every wait that blocks its thread, sets `undo_hook`, to null or to an [`UndoHook`]
//!    that the waiting frames borrow. It is read only by whoever keeps those frames from going on.

mod caller;
mod extent;
pub(crate) mod finish_hook;
mod frames;
mod future;
mod handle;
mod join;

mod lifecycle;
mod locals;
mod payload;
mod priority;
mod queue;
mod reference;

mod runnable;
mod segment;
pub(crate) mod slab;
mod slot;
mod std_thread;
mod ticket;
mod undo;

pub(crate) use caller::Caller;
pub use finish_hook::FinishHook;
pub(crate) use frames::Inspection;
pub(crate) use future::Wakeups;
pub use handle::Goroutine;
pub(crate) use join::Join;
pub(crate) use lifecycle::{Hooks, Plan, Returned, create, create_future, create_owned};
pub(crate) use payload::panic_message;
pub use priority::Priority;
pub(crate) use queue::{End, List, LocalQueue, RunnableCell, Stealer};
pub(crate) use reference::SlotRef;

pub(crate) use runnable::{Runnable, Stop};
pub use slot::LockState;
pub(crate) use slot::{Children, Joiner, Kind, NOBODY, ParkToken, Reason, Slot, Ticket};
pub(crate) use ticket::Claim;
pub(crate) use undo::HookRef;
pub use undo::{Undo, UndoHook};
