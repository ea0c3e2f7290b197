//! The record of one goroutine, or of one plain thread that uses gmp.

use super::frames::Segment;
use super::join::{Joiner, Team};
use super::locals::Locals;
use super::payload::Payload;
use super::runnable::{Coroutine, Hook};
use super::{Permit, slab};
use crate::protocol::life::Life;
use crate::protocol::park::ParkWord;
use crate::shim::Condvar;
use crate::stack::SIZE_UNIT;
use crate::sys::arch;
use crossbeam_utils::atomic::AtomicCell;
use std::cell::UnsafeCell;
use std::num::NonZeroUsize;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU16, AtomicU32, AtomicU64, AtomicUsize};

/// The index of no M.
pub(crate) const NOBODY: u32 = u32::MAX;

/// What a goroutine waits for, in words.
pub(crate) type Reason = &'static &'static str;

/// How urgently a goroutine runs. A higher level runs first, on every P, and no level starves.
/// Goroutines do not inherit it.
///
/// ```
/// # use gmp_core as gmp;
/// let heartbeat = gmp::Builder::new().priority(gmp::Priority::High).spawn(|| "on time")?;
/// assert_eq!(heartbeat.join().unwrap(), "on time");
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Background work.
    Low,
    /// The default, and the fastest to schedule.
    #[default]
    Normal,
    /// Ahead of `Normal`, which it interrupts at its next yield point.
    High,
    /// Ahead of everything else.
    Max,
}

/// Fields are ordered by who touches them: the first two cache lines serve a switch.
/// The plain atomics are `Relaxed`; the park word and the run queues order them.
#[repr(C, align(64))]
#[derive(Default)]
pub(crate) struct Slot {
    pub park: ParkWord,
    pub(super) coroutine: UnsafeCell<Option<Coroutine>>,
    /// The id of its runtime; 0 for a plain thread.
    pub(super) runtime: AtomicU32,
    /// The M it last ran on.
    pub home: AtomicU32,
    /// In `SIZE_UNIT`s.
    pub(super) stack_units: AtomicU16,
    /// How many calls of `pinned` it is inside, up to the largest value.
    pub pins: AtomicU8,
    pub(super) priority: AtomicU8,
    pub(super) unguarded: AtomicBool,
    /// The last scan found a thread-local address.
    pub held: AtomicBool,
    /// How often a deep stack has excused it from moving.
    pub excused: AtomicU8,

    pub(super) yielder: AtomicPtr<()>,
    /// Where its live frames begin, while it is suspended.
    pub(super) stack_pointer: AtomicUsize,
    pub reason: AtomicCell<Option<Reason>>,
    pub parked_at: AtomicU64,
    pub deadline: AtomicU64,
    /// The P and the key of the deadline's timer.
    pub timer: AtomicU64,
    /// A hint: who ran a few turns later, the last time that it was one of a long chain.
    pub follower: AtomicCell<Option<&'static Slot>>,
    /// What its latest suspension left for [`Runnable::abandon`](super::Runnable::abandon), or null.
    pub(super) rescue: AtomicPtr<Hook>,

    pub(super) segment: AtomicPtr<Segment>,
    pub(super) life: Life,
    pub(super) id: AtomicU64,
    pub(super) site: AtomicCell<Option<&'static Location<'static>>>,
    pub(super) stack_limit: AtomicUsize,
    pub(super) team: UnsafeCell<Option<Arc<Team>>>,
    pub(super) locals: UnsafeCell<Option<Box<Locals>>>,
    /// Boxed twice, to take one word.
    pub(super) name: UnsafeCell<Option<Box<Box<str>>>>,

    pub(super) payload: UnsafeCell<Payload>,

    pub permit: Permit,
    pub(super) joiner: UnsafeCell<Option<Joiner>>,
    /// For waits that put the thread to sleep. To save room, it shares the permit's mutex.
    pub(super) sleep_signal: Condvar,
    /// The janitor's notes: the last round in which it saw this slot, and whether it shrank the stack then.
    pub swept: AtomicU32,
}

#[cfg(all(target_os = "linux", not(loom)))]
// corosensei's `sanitizer` feature adds to the three words that a coroutine keeps beside its stack.
const _: () = assert!(
    size_of::<Slot>() <= 320 || size_of::<Coroutine>() > size_of::<(crate::stack::Stack, [usize; 3])>(),
    "every goroutine pays for a slot"
);

// SAFETY: invariants 1 to 6 keep each `UnsafeCell` to one thread at a time. Spawning demands that
// the closure and its result are `Send`; for what lives on the stack, see the thread-local rule.
unsafe impl Sync for Slot {}
// SAFETY: as above.
unsafe impl Send for Slot {}
impl std::panic::RefUnwindSafe for Slot {}

impl Slot {
    #[inline]
    pub(crate) fn runtime(&self) -> u32 {
        self.runtime.load(Relaxed)
    }

    /// Starts loading the fields that serve a switch.
    #[inline]
    pub(crate) fn prefetch(&self) {
        arch::prefetch(std::ptr::from_ref(self).addr(), 2);
    }

    /// Roughly where it will resume, if it is suspended.
    #[inline]
    pub(crate) fn innermost_frame(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.stack_pointer.load(Relaxed)).filter(|_| !self.yielder.load(Relaxed).is_null())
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

    /// A reference to whatever unfinished goroutine, or live thread, is in this slot now.
    pub(crate) fn try_retain(&'static self) -> Option<SlotRef> {
        self.life.try_retain().then(|| SlotRef(self))
    }

    /// # Safety
    /// Somebody holds a reference for as long as the result is used.
    pub(crate) unsafe fn retain(&'static self) -> SlotRef {
        self.life.retain();
        SlotRef(self)
    }
}

/// A counted reference, which keeps the slot from being reused.
pub(crate) struct SlotRef(pub(super) &'static Slot);

impl SlotRef {
    /// The record of the calling plain thread.
    pub(crate) fn for_thread(name: Option<&str>) -> Self {
        let (slot, id) = slab::take();
        slot.runtime.store(0, Relaxed);
        slot.id.store(id, Relaxed);
        slot.site.store(None);
        slot.priority.store(Priority::Normal as u8, Relaxed);
        slot.stack_limit.store(0, Relaxed);
        // SAFETY: invariant 1.
        unsafe { *slot.name.get() = name.map(|name| Box::new(name.into())) };
        slot.life.begin(1);
        Self(slot)
    }

    #[inline]
    pub(crate) fn slot(&self) -> &'static Slot {
        self.0
    }

    pub(crate) fn name(&self) -> Option<&str> {
        // SAFETY: invariant 5.
        unsafe { (*self.0.name.get()).as_deref() }.map(|name| &**name)
    }

    /// Its id, name and spawn site, as one line. Formatting it does not allocate.
    pub(crate) fn describe(&self) -> impl std::fmt::Display {
        struct Description<'a>(&'a SlotRef);
        impl std::fmt::Display for Description<'_> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let slot = self.0.slot();
                write!(f, "{} {}", if slot.runtime() == 0 { "thread" } else { "goroutine" }, slot.id())?;
                self.0.name().map_or(Ok(()), |name| write!(f, " {name:?}"))?;
                slot.site().map_or(Ok(()), |site| write!(f, " (spawned at {site})"))
            }
        }
        Description(self)
    }
}

impl Clone for SlotRef {
    fn clone(&self) -> Self {
        // SAFETY: `self` is such a reference.
        unsafe { self.0.retain() }
    }
}

impl Drop for SlotRef {
    #[inline]
    fn drop(&mut self) {
        if self.0.life.release() {
            // SAFETY: invariant 1.
            unsafe { *self.0.name.get() = None };
            self.0.permit.reset();
            slab::give(self.0);
        }
    }
}
