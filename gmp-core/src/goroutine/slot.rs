//! The record of one goroutine, or of one plain thread that uses gmp, and the types of its fields.
//! What can be done with them is in the files that follow this one.

use super::payload::Payload;
use super::priority::Priority;
use crate::clock::Nanos;
use crate::fiber::{FiberRef, Request};
use crate::protocol::join::JoinState;
use crate::protocol::park::{ParkWord, Round};
use crate::shim::{Condvar, Mutex};
use crate::stack::SIZE_UNIT;
use crate::sys::arch;
use crate::sys::signals::Mask;
use core::sync::atomic::AtomicUsize; // not the models' stand-in, since the switch writes it
use crossbeam_utils::atomic::AtomicCell;
use std::any::Any;
use std::cell::UnsafeCell;

use std::ops::Range;
use std::panic::Location;

use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::task::Waker;
use std::thread::Thread;

/// The index of no M.
pub(crate) const NOBODY: u32 = u32::MAX;

/// What a goroutine waits for, in words.
pub(crate) type Reason = &'static &'static str;

/// What a goroutine runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A fiber whose thread-locals are new.
    Fresh,
    /// A fiber whose thread-locals an earlier goroutine may have used.
    Pooled,
    /// A thread of its own, with no P.
    #[default]
    RealThread,
}

/// Fields are ordered by who touches them: the first two cache lines serve a switch.
/// The plain atomics are `Relaxed`; the park word and the run queues order them.
#[repr(C, align(64))]
#[derive(Default)]
pub(crate) struct Slot {
    pub park: ParkWord,
    /// From its first run to its end, or for one poll.
    pub(super) fiber: AtomicCell<Option<FiberRef>>,
    /// Roughly where its live frames begin, while it is suspended.
    pub(super) stack_pointer: AtomicUsize,
    /// The id of its runtime; 0 for a plain thread.
    pub(super) runtime: AtomicU32,
    /// The M that it last ran on.
    pub last_machine: AtomicU32,
    /// In `SIZE_UNIT`s.
    pub(super) stack_units: AtomicU16,
    /// Only `last_machine` may run it, and that M runs nothing else.
    pub is_pinned: AtomicBool,
    pub(super) priority: AtomicU8,
    pub(super) kind: AtomicCell<Kind>,
    /// Its calls are intercepted, if the program's are.
    pub(super) is_virtual: AtomicBool,
    /// While a future has no fiber: how its last poll asked to be scheduled.
    pub(super) between_polls: AtomicCell<Option<Request>>,
    /// `std_thread.rs` explains it.
    pub(super) std_state: AtomicU8,
    pub reason: AtomicCell<Option<Reason>>,
    /// While it is runnable, this may hold a [`ReadyStamp`](crate::util::latency::ReadyStamp) instead.
    pub parked_at: AtomicU64,
    pub deadline: AtomicU64,

    /// What its latest suspension left for [`Runnable::abandon`](super::Runnable::abandon), or null.
    pub(super) undo_hook: AtomicPtr<UndoFn>,
    /// Where its control block and its context are, for [`prefetch_frames`](Self::prefetch_frames).
    pub(super) block: AtomicUsize,
    pub context: AtomicUsize,
    /// Its neighbours, while it is in a [`List`](super::List).
    pub(super) links: [AtomicCell<Option<&'static Slot>>; 2],
    /// The cell is not the models' stand-in, which would take each reader for a writer.
    pub(super) std_thread: core::cell::UnsafeCell<Option<Thread>>,
    pub(super) segment: AtomicPtr<Segment>,
    pub(super) state: JoinState,
    pub(super) id: AtomicU64,
    /// The signals that it blocks.
    pub mask: AtomicCell<Option<Mask>>,
    pub(super) site: AtomicCell<Option<&'static Location<'static>>>,
    pub(super) stack_limit: AtomicUsize,
    pub(super) children: UnsafeCell<Option<Arc<Children>>>,
    pub(super) locals: UnsafeCell<Option<Box<Locals>>>,
    /// It takes one word, and a trace shares it.
    pub(super) name: UnsafeCell<Option<Arc<String>>>,

    pub(super) payload: UnsafeCell<Payload>,

    pub park_token: ParkToken,
    pub(super) joiner: UnsafeCell<Option<Joiner>>,
    /// For waits that put the thread to sleep. To save room, it shares the permit's mutex.
    pub(super) sleep_signal: Condvar,
    /// The scavenger's notes: the last round in which it saw this slot, and whether it shrank the stack then.
    pub swept: AtomicU32,
    /// It is inside a call that lets others borrow from its frames, such as `scope`.
    pub(super) lends: AtomicBool,
    /// It is among the interrupted goroutines, and is at no yield point.
    pub is_interrupted: AtomicBool,
    /// Its thread waits in `std::thread::park`, and must be woken there.
    pub sleeps_in_std: AtomicBool,
    /// `sched::signals` explains it.
    pub nudge: AtomicU8,
    /// A wait has blocked its thread, so a waker may take the permit's mutex at any later time.
    pub(super) has_blocked: AtomicBool,
    /// It waits on a futex. Whoever else waits there may be woken only once this one has run.
    pub leads_a_line: AtomicBool,
}

#[cfg(all(target_os = "linux", not(loom)))]
const _: () = assert!(size_of::<Slot>() <= 320, "every goroutine pays for a slot");

// SAFETY: invariants 1 to 6 keep each `UnsafeCell` to one thread at a time. Spawning demands that
// the closure and its result are `Send`; what lives on the stack moves together with its thread-locals.
unsafe impl Sync for Slot {}
// SAFETY: as above.
unsafe impl Send for Slot {}
impl std::panic::RefUnwindSafe for Slot {}

impl Slot {
    /// For a free slot: whether its memory may be released, as `slab` explains.
    pub(super) fn can_be_dormant(&self) -> bool {
        !self.has_blocked.load(Relaxed) && self.park.round().is_early()
    }

    /// Makes a dormant slot free again. Each of its fields is as it was, or is zero.
    ///
    /// # Safety
    /// The caller has taken it off the list of dormant slots, and it has had no round after `round`.
    pub(super) unsafe fn revive(slot: *mut Self, round: Round) -> &'static Self {
        // SAFETY: the caller's promise. Only the holder of a reference uses these fields, and they own nothing.
        let slot = unsafe {
            (&raw mut (*slot).std_thread).write(Default::default());
            (&raw mut (*slot).children).write(Default::default());
            (&raw mut (*slot).locals).write(Default::default());
            (&raw mut (*slot).name).write(Default::default());
            (&raw mut (*slot).joiner).write(Default::default());
            (&raw mut (*slot).park_token).write(ParkToken::default());
            (&raw mut (*slot).sleep_signal).write(Condvar::default());
            &*slot
        };
        slot.between_polls.store(None);
        slot.park.skip_to(round);
        slot
    }

    #[inline]
    pub(crate) fn runtime(&self) -> u32 {
        self.runtime.load(Relaxed)
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.kind.load()
    }

    #[inline]
    pub(crate) fn is_virtual(&self) -> bool {
        self.is_virtual.load(Relaxed)
    }

    #[inline]
    pub(crate) fn fiber(&self) -> Option<FiberRef> {
        self.fiber.load()
    }

    /// Starts loading the fields that serve a switch.
    #[inline]
    pub(crate) fn prefetch(&self) {
        arch::prefetch(std::ptr::from_ref(self).addr(), 2);
    }

    /// Starts loading the two ends of its frames, and what a switch touches of its control block. Those are in the
    /// cache already if it has stopped since `lately`.
    #[inline]
    pub(crate) fn prefetch_frames(&self, lately: Nanos) {
        if let Some(fiber) = self.fiber().filter(|_| self.parked_at.load(Relaxed) < lately) {
            arch::prefetch(fiber.top() - arch::CACHE_LINE, 3);
            arch::prefetch(self.stack_pointer.load(Relaxed).saturating_sub(arch::CACHE_LINE), 6);
            crate::sys::control_block::prefetch(self.block.load(Relaxed));
            arch::prefetch(self.context.load(Relaxed), 2);
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.state.is_finished()
    }

    pub(crate) fn id(&self) -> u64 {
        self.id.load(Relaxed)
    }

    pub(crate) fn site(&self) -> Option<&'static Location<'static>> {
        self.site.load()
    }

    #[inline]
    pub(crate) fn stack_size(&self) -> usize {
        usize::from(self.stack_units.load(Relaxed)) * SIZE_UNIT
    }

    #[inline]
    pub(crate) fn priority(&self) -> Priority {
        match self.priority.load(Relaxed) {
            1 => Priority::Normal,
            0 => Priority::Low,
            2 => Priority::High,
            _ => Priority::Max,
        }
    }
}

/// The first field of an `UndoHook`.
pub(super) struct UndoFn(pub &'static HookTable);

/// Each function is called with the address of the hook.
pub(super) struct HookTable {
    /// Also gets the token of the claim, if there was one.
    pub undo: unsafe fn(*const UndoFn, Option<u32>),
    pub lock: unsafe fn(*const UndoFn) -> Option<LockState>,
}

/// A lock that somebody waits for, as a dump sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockState {
    /// Tells it from other locks.
    pub address: usize,
    /// The [ids](crate::parking::caller_id) of those who hold it, as far as they are known.
    pub holders: Vec<u64>,
    /// How many hold it for reading.
    pub readers: u64,
}

/// Names one wait. It is harmless once that has ended.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub slot: &'static Slot,
    pub round: Round,
}

/// A notification that is kept until its one consumer takes it. Several do not add up.
#[derive(Default)]
pub(crate) struct ParkToken {
    pub(super) granted: AtomicBool,
    pub(super) waiter: Mutex<Option<Ticket>>,
}

/// Whom a goroutine's end wakes.
pub(crate) enum Joiner {
    Waiting(Ticket),
    Polling(Waker),
}

/// The children of one scope.
#[derive(Default)]
pub(crate) struct Children {
    pub(super) running: AtomicUsize,
    /// Children that failed, less those whose failure was joined.
    pub(super) failures: AtomicUsize,
    pub emptied: ParkToken,
}

/// A segment in use. It lives in the frame that switched to it.
pub(super) struct Segment {
    pub(super) range: Range<usize>,
    /// Roughly where the live frames of the stack or segment outside this one begin.
    pub(super) outer_frames: usize,
    pub(super) outer: *mut Segment,
}

/// Keyed by the address of the `static`, in order of first use. Goroutines have few.
#[derive(Default)]
pub(super) struct Locals(pub Vec<(usize, Rc<dyn Any>)>);
