//! The goroutines that wait on private futexes whose addresses hash alike.
//!
//! ```text
//! waiter                                   waker
//!   lock; parked += 1                        change the word
//!   fence                                    fence
//!   if the word has changed: leave           if parked == 0: done
//!   join the list; unlock; park              lock; take waiters off and claim them; unlock
//! ```
//!
//! The fences pair up, so the waiter sees the new word or the waker sees the waiter. The waker's is the one in the
//! kernel's wake-up, so it costs a plain thread nothing. A waker that takes the lock needs none.
//!
//! Either side may be inside the program's allocator, so nothing here allocates: the list is made of [`FutexWaiter`]s
//! on their goroutines' stacks. A waker may also be a signal handler that has interrupted the lock's holder. So it
//! tries for the lock only so long, and then sets `WAKE_ALL`, which makes the holder wake the whole list as it
//! unlocks. A futex may always wake its waiters for no reason.
//!
//! Invariants:
//! 1. The list, and the links of the waiters in it, are touched only with the lock held.
//! 2. A waiter stays in place until it is claimed, or has taken the lock after its wait has ended otherwise. So a
//!    waker takes it off the list first, and claims it last.
//! 3. A waiter that was parked when it was claimed stays in place until its `Woken` is dropped. Until then it
//!    belongs to one [`Claimed`].

use crate::parking::{Ticket, Wait, Woken};
use crate::shim::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use crate::shim::{self, AtomicPtr, AtomicU32, UnsafeCell, fence};
use crate::util::abort::AbortOnUnwind;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr;

const LOCKED: u32 = 1;
const WAKE_ALL: u32 = 2;

/// How often the lock is tried before the thread yields between tries.
const SPINS: u32 = if cfg!(loom) { 0 } else { 200 };
/// How often a waker tries it in all.
const WAKER_TRIES: u32 = if cfg!(loom) { 1 } else { SPINS + 20 };

/// Which waiters a wake-up is for.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    /// Of the futex word.
    pub address: usize,
    /// A waiter and a waker must have one of these in common.
    pub bits: u32,
}

struct FutexWaiter {
    key: Key,
    ticket: Ticket,
    is_listed: Cell<bool>,
    previous: Cell<*const FutexWaiter>,
    /// In the list, and then in a `Claimed`.
    next: Cell<*const FutexWaiter>,
    woken: Cell<Option<Woken>>,
}

pub(crate) struct Queue {
    lock: AtomicU32,
    /// How many waiters are listed, or about to be.
    parked: AtomicU32,
    /// The first and the last.
    list: UnsafeCell<[*const FutexWaiter; 2]>,
}

// SAFETY: invariant 1.
unsafe impl Sync for Queue {}

impl Queue {
    pub(crate) const fn new() -> Self {
        Self { lock: AtomicU32::new(0), parked: AtomicU32::new(0), list: UnsafeCell::new([ptr::null(); 2]) }
    }

    /// If `is_unchanged`, lists the caller and calls `park`. Returns whether it was woken, or else `None`. What a
    /// waker has left it to wake goes to `pass_on`.
    pub(crate) fn wait(
        &self,
        key: Key,
        is_unchanged: impl FnOnce() -> bool,
        park: impl FnOnce(Wait) -> Option<u32>,
        pass_on: impl Fn(Claimed),
    ) -> Option<bool> {
        let (wait, link) = (Wait::new(), || Cell::new(ptr::null()));
        let waiter = FutexWaiter {
            key,
            ticket: wait.ticket(),
            is_listed: Cell::new(false),
            previous: link(),
            next: link(),
            woken: Cell::new(None),
        };
        let locked = self.lock();
        self.parked.fetch_add(1, Relaxed);
        fence(SeqCst);
        if !is_unchanged() {
            self.parked.fetch_sub(1, Relaxed);
            pass_on(locked.unlock(Claimed::NONE));
            return None;
        }
        let listed = AbortOnUnwind;
        // SAFETY: by invariant 2, which the lines below keep.
        unsafe { locked.push(&waiter) };
        pass_on(locked.unlock(Claimed::NONE));
        let is_woken = park(wait).is_some();
        if !is_woken {
            let locked = self.lock();
            locked.remove(&waiter);
            pass_on(locked.unlock(Claimed::NONE));
        }
        listed.defuse();
        Some(is_woken)
    }

    /// Whether a waker that has changed its word, and passed its fence, has anybody to look for.
    #[inline]
    pub(crate) fn has_waiters(&self) -> bool {
        self.parked.load(Relaxed) > 0
    }

    /// Claims up to `most` waiters for `key`, in order of arrival, and counts them. It never waits for long.
    pub(crate) fn claim(&self, key: Key, most: usize) -> (usize, Claimed) {
        let locked = (0..WAKER_TRIES).find_map(|tries| self.try_lock(tries)).or_else(|| {
            let lock_or_flag = |state| Some(if state == 0 { LOCKED } else { LOCKED | WAKE_ALL });
            (self.lock.fetch_update(AcqRel, Relaxed, lock_or_flag) == Ok(0)).then_some(Locked(self))
        });
        let Some(locked) = locked else { return (0, Claimed::NONE) };
        let mut claimed = Claimed::NONE;
        let is_meant = |other: Key| other.address == key.address && other.bits & key.bits != 0;
        let count = locked.claim(is_meant, most, &mut claimed);
        (count, locked.unlock(claimed))
    }

    fn lock(&self) -> Locked<'_> {
        let mut tries = 0u32;
        loop {
            match self.try_lock(tries) {
                Some(locked) => return locked,
                None => tries = tries.saturating_add(1),
            }
        }
    }

    /// Pauses if it fails.
    fn try_lock(&self, earlier_tries: u32) -> Option<Locked<'_>> {
        if self.lock.load(Relaxed) == 0 && self.lock.compare_exchange(0, LOCKED, Acquire, Relaxed).is_ok() {
            return Some(Locked(self));
        }
        match earlier_tries.checked_sub(SPINS) {
            None => shim::spin_loop(),
            Some(_) => shim::yield_thread(),
        }
        None
    }
}

/// The held lock.
#[must_use]
struct Locked<'a>(&'a Queue);

impl Locked<'_> {
    /// Returns `claimed`, with those that `WAKE_ALL` has added.
    fn unlock(self, mut claimed: Claimed) -> Claimed {
        while self.0.lock.compare_exchange(LOCKED, 0, Release, Relaxed).is_err() {
            self.0.lock.swap(LOCKED, Acquire);
            self.claim(|_| true, usize::MAX, &mut claimed);
        }
        claimed
    }

    fn ends<R>(&self, access: impl FnOnce(&mut [*const FutexWaiter; 2]) -> R) -> R {
        // SAFETY: invariant 1, and no `access` comes here again.
        self.0.list.with_mut(|ends| access(unsafe { &mut *ends }))
    }

    /// # Safety
    /// Invariant 2.
    unsafe fn push(&self, waiter: &FutexWaiter) {
        self.ends(|[first, last]| {
            waiter.previous.set(*last);
            // SAFETY: invariant 2.
            match unsafe { last.as_ref() } {
                Some(last) => last.next.set(waiter),
                None => *first = waiter,
            }
            *last = waiter;
        });
        waiter.is_listed.set(true);
    }

    fn remove(&self, waiter: &FutexWaiter) {
        if !waiter.is_listed.replace(false) {
            return;
        }
        let (previous, next) = (waiter.previous.get(), waiter.next.get());
        // SAFETY: its neighbours are listed, and so in place (invariant 2).
        let (before, after) = unsafe { (previous.as_ref(), next.as_ref()) };
        self.ends(|[first, last]| {
            before.map_or_else(|| *first = next, |before| before.next.set(next));
            after.map_or_else(|| *last = previous, |after| after.previous.set(previous));
        });
        self.0.parked.fetch_sub(1, Relaxed);
    }

    fn claim(&self, is_meant: impl Fn(Key) -> bool, most: usize, claimed: &mut Claimed) -> usize {
        let (mut count, mut next) = (0, self.ends(|[first, _]| *first));
        while count < most && !next.is_null() {
            let current = next;
            // SAFETY: it is listed (invariant 2). The reference is not used after the claim.
            let waiter = unsafe { &*current };
            next = waiter.next.get();
            if !is_meant(waiter.key) {
                continue;
            }
            self.remove(waiter);
            let Some(woken) = { waiter.ticket }.claim(0) else { continue };
            count += 1;
            if woken.is_parked() {
                // SAFETY: invariant 3.
                unsafe { claimed.push(current, woken) };
            }
        }
        count
    }
}

/// Goroutines that have been claimed, and are still to be queued to run. Dropping this does that.
#[must_use]
pub(crate) struct Claimed {
    first: *const FutexWaiter,
    last: *const FutexWaiter,
}

impl Claimed {
    const NONE: Self = Self { first: ptr::null(), last: ptr::null() };

    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_null()
    }

    /// # Safety
    /// `woken` is the claim of `waiter`, which was parked.
    unsafe fn push(&mut self, waiter: *const FutexWaiter, woken: Woken) {
        // SAFETY: invariant 3, for it and for the last one.
        unsafe {
            (*waiter).woken.set(Some(woken));
            (*waiter).next.set(ptr::null());
            self.last.as_ref().map_or_else(|| self.first = waiter, |last| last.next.set(waiter));
        }
        self.last = waiter;
    }
}

impl Drop for Claimed {
    fn drop(&mut self) {
        while !self.first.is_null() {
            // SAFETY: invariant 3. It is not touched again once its `Woken` has been taken.
            let (next, woken) = unsafe { ((*self.first).next.get(), (*self.first).woken.take()) };
            self.first = next;
            drop(woken);
        }
    }
}

/// Where those who may not queue goroutines leave them for a thread that may. It has no lock.
pub(crate) struct Backlog(AtomicPtr<FutexWaiter>);

impl Backlog {
    pub(crate) const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub(crate) fn push(&self, claimed: Claimed) {
        let claimed = ManuallyDrop::new(claimed);
        // SAFETY: invariant 3.
        let Some(last) = (unsafe { claimed.last.as_ref() }) else { return };
        _ = self.0.fetch_update(Release, Relaxed, |earlier| {
            last.next.set(earlier);
            Some(claimed.first.cast_mut())
        });
    }

    /// Queues all of them to run.
    pub(crate) fn flush(&self) {
        drop(Claimed { first: self.0.swap(ptr::null_mut(), Acquire), last: ptr::null() });
    }
}
