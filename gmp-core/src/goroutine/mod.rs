//! G: a goroutine as data: its slot, its closure and result, its coroutine, and the ways to wake it.
//! Nothing here knows of the scheduler.
//!
//! Slots are never freed, only reused, so a `&'static Slot` is always safe to look at. What it holds
//! is protected by these invariants, which the `SAFETY:` comments of this folder cite:
//!
//! 1. A slot is filled by whoever took it from the slab, before `JoinState::begin` publishes it, and emptied
//!    by whoever drops its last reference.
//! 2. The right to run an unfinished goroutine exists once. It is a [`Runnable`], or an
//!    [`Inspection`], or rests in the park word while that says `PARKED`. Its holder alone touches the
//!    coroutine and the control block, and owns one reference.
//! 3. Until `FINISHED`, the payload and the scope belong to the goroutine, or to its `Runnable` if it
//!    has not started or is a future between two polls. After that the result belongs to the [`Join`], unless that has detached.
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
mod kind;
mod lifecycle;
mod locals;
mod payload;
mod priority;
mod reference;
mod resume_point;
mod runnable;
mod segment;
pub(crate) mod slab;
mod slot;
mod ticket;
mod undo;

pub(crate) use caller::Caller;
pub use finish_hook::FinishHook;
pub(crate) use frames::Inspection;
pub(crate) use future::{FUTURE_REASON, Wakeups};
pub use handle::Goroutine;
pub(crate) use join::Join;
pub(crate) use kind::Kind;
pub(crate) use lifecycle::{Host, Plan, create, create_future, create_owned};
pub(crate) use payload::panic_message;
pub use priority::Priority;
pub(crate) use reference::SlotRef;
pub(crate) use resume_point::ResumePoint;
pub(crate) use runnable::{Runnable, RunnableCell, suspend};
pub use slot::LockState;
pub(crate) use slot::{Children, Joiner, NOBODY, ParkToken, Reason, Request, Slot, Ticket};
pub(crate) use ticket::Claim;
pub(crate) use undo::HookRef;
pub use undo::{Undo, UndoHook};
