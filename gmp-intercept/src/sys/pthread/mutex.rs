//! Mutexes.
//!
//! An ordinary mutex is a futex word, and this keeps to glibc's protocol for it. So glibc's code and this can use
//! one mutex at once. Only the wake-up differs: it also goes to goroutines.
//!
//! glibc's `pthread_cond_wait` unlocks with its own wake-up, which reaches only threads. So its caller first sets
//! `is_released_unseen` and wakes a goroutine. Whoever then finds the mutex locked waits with its thread, for the
//! moment that it takes. The next owner clears the flag.
//!
//! An allocator such as jemalloc nests these mutexes. A goroutine that parked for the inner one would keep the outer
//! one from the scheduler, which needs it in order to run that goroutine again. So with such an allocator, a caller
//! that holds any mutex waits for a second one with its thread, and leaves its wake-ups to the relay.

use super::waiting::{self, Name, key};
use super::{kernel_mutex, layout, next};
use crate::sys::time::Timeout;
use crate::sys::{link, thread_id};
use gmp_core::intercept::{Call, futex};
use libc::{PTHREAD_MUTEX_ERRORCHECK, PTHREAD_MUTEX_RECURSIVE, c_int, clockid_t, pthread_mutex_t, timespec};
use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32};

const FREE: u32 = 0;
const LOCKED: u32 = 1;
/// Locked, and somebody may be waiting.
const CONTENDED: u32 = 2;

/// The bits of `kind` that tell normal, recursive, error-checking and adaptive mutexes apart.
const TYPE: c_int = 3;
/// A bit of `kind` that only forbids lock elision.
const NO_ELISION: c_int = 512;

/// The start of `pthread_mutex_t`, as `bits/struct_mutex.h` has it. Only its owner writes to any field but `word`.
#[repr(C)]
pub(super) struct Mutex {
    word: AtomicU32,
    /// How often a recursive one has been locked.
    depth: AtomicU32,
    owner: AtomicI32,
    /// Its owner, and those in a condition variable's wait. It cannot be destroyed while it has any.
    users: AtomicU32,
    _kind_and_spins: [AtomicU32; 2],
    /// In the place of a link that only robust mutexes use.
    is_released_unseen: AtomicBool,
}

static ALLOCATOR_HAS_MUTEXES: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// How often the caller has locked and unlocked ordinary mutexes.
    static LOCKS: Cell<u32> = const { Cell::new(0) };
    static UNLOCKS: Cell<u32> = const { Cell::new(0) };
}

/// Finds out whether Rust's allocator or C's uses mutexes, with a request that no thread's cache can serve.
pub(super) fn observe_allocator() {
    const LARGE: usize = 100 << 10;
    let before = LOCKS.get();
    drop(std::hint::black_box(Vec::<u8>::with_capacity(LARGE)));
    // SAFETY: the block is freed once.
    unsafe { libc::free(std::hint::black_box(libc::malloc(LARGE))) };
    ALLOCATOR_HAS_MUTEXES.store(LOCKS.get() != before, Relaxed);
}

fn may_be_in_allocator() -> bool {
    ALLOCATOR_HAS_MUTEXES.load(Relaxed) && LOCKS.get().wrapping_sub(UNLOCKS.get()) as i32 > 0
}

/// A mutex that is private to the process, and is neither robust nor has a priority protocol.
#[derive(Clone, Copy)]
pub(super) struct Ordinary {
    /// Not a reference, since another thread may free the mutex as soon as it is unlocked.
    mutex: *const Mutex,
    kind: c_int,
}

impl Ordinary {
    /// The mutex must outlive every use of the result, but for the end of [`release`](Self::release).
    #[inline(always)]
    pub(super) unsafe fn new(mutex: *mut pthread_mutex_t) -> Option<Self> {
        // SAFETY: invariant 1.
        let kind = unsafe { layout::kind_of(mutex) } & !NO_ELISION;
        layout::get().filter(|_| kind & !TYPE == 0).map(|_| Self { mutex: mutex.cast(), kind })
    }

    #[inline(always)]
    fn fields(&self) -> &Mutex {
        // SAFETY: the promise made to `new`.
        unsafe { &*self.mutex }
    }

    #[inline(always)]
    fn checks_owner(self) -> bool {
        matches!(self.kind, PTHREAD_MUTEX_RECURSIVE | PTHREAD_MUTEX_ERRORCHECK)
    }

    #[inline(always)]
    fn is_own(self) -> bool {
        self.fields().owner.load(Relaxed) == thread_id::own()
    }

    #[inline(always)]
    pub(super) fn may_unlock(self) -> bool {
        !self.checks_owner() || self.is_own()
    }

    #[inline(always)]
    pub(super) fn add_users(self, change: i32) {
        let users = &self.fields().users;
        users.store(users.load(Relaxed).wrapping_add_signed(change), Relaxed);
    }

    /// For a caller that has taken the word.
    #[inline(always)]
    fn become_owner(self) {
        if self.kind == PTHREAD_MUTEX_RECURSIVE {
            self.fields().depth.store(1, Relaxed);
        }
        self.fields().owner.store(thread_id::own(), Relaxed);
        self.add_users(1);
        self.note_locked();
    }

    #[inline(always)]
    fn note_locked(self) {
        self.fields().is_released_unseen.store(false, Release);
        LOCKS.set(LOCKS.get().wrapping_add(1));
    }

    /// The result of locking, unless that would have to wait.
    #[inline(always)]
    fn lock_at_once(self) -> Option<c_int> {
        let fields = self.fields();
        if self.checks_owner() && self.is_own() {
            return Some(match fields.depth.load(Relaxed).checked_add(1) {
                _ if self.kind == PTHREAD_MUTEX_ERRORCHECK => libc::EDEADLK,
                Some(depth) => (fields.depth.store(depth, Relaxed), 0).1,
                None => libc::EAGAIN,
            });
        }
        fields.word.compare_exchange(FREE, LOCKED, Acquire, Relaxed).ok()?;
        self.become_owner();
        Some(0)
    }

    /// Locks it again at the end of a condition variable's wait.
    pub(super) fn lock_in(self, call: &Call) -> c_int {
        // SAFETY: the promise made to `new`.
        let glibc = || unsafe { next::pthread_mutex_lock(self.mutex.cast_mut().cast()) };
        self.lock_at_once().unwrap_or_else(|| self.wait(Some(call), Timeout::Never, glibc))
    }

    #[inline(never)]
    fn wait(self, call: Option<&Call>, timeout: Timeout, glibc: impl FnOnce() -> c_int) -> c_int {
        let (fields, address) = (self.fields(), self.mutex.addr());
        let mut has_parked = false;
        if let Some(call) = call.filter(|_| !may_be_in_allocator()) {
            let attempt = || loop {
                match fields.word.swap(CONTENDED, Acquire) {
                    FREE => return Some(true),
                    _ if fields.is_released_unseen.load(Acquire) => return Some(false),
                    // The next owner may have cleared the flag since the swap, and would then wake nobody.
                    _ if fields.word.load(Relaxed) == CONTENDED => return None,
                    _ => {}
                }
            };
            let park = || waiting::park_until(call, key(self.mutex), timeout, attempt);
            match call.wait_for_lock(|| link::is_static(address), || fields.word.load(Relaxed) != FREE, park)
            {
                Some(true) => return (self.become_owner(), 0).1,
                Some(false) => has_parked = true,
                None => return libc::ETIMEDOUT,
            }
        }
        futex::before_kernel_wait(address);
        let result = waiting::hold(call, glibc);
        if result == 0 {
            self.note_locked();
        }
        // It may have taken the wake-up that the other goroutines depend on.
        match result {
            _ if !has_parked => {}
            0 => fields.word.store(CONTENDED, Relaxed),
            _ => _ = waiting::wake(call, key(self.mutex), 1),
        }
        result
    }

    /// Unlocks it once, for a caller that [may](Self::may_unlock). Returns whether to call [`wake`](Self::wake).
    #[inline(always)]
    pub(super) fn release(self) -> bool {
        let fields = self.fields();
        if self.kind == PTHREAD_MUTEX_RECURSIVE {
            let depth = fields.depth.load(Relaxed).wrapping_sub(1);
            fields.depth.store(depth, Relaxed);
            if depth != 0 {
                return false;
            }
        }
        UNLOCKS.set(UNLOCKS.get().wrapping_add(1));
        fields.owner.store(0, Relaxed);
        self.add_users(-1);
        fields.word.swap(FREE, Release) > LOCKED
    }

    pub(super) fn wake(self, call: Option<&Call>) {
        waiting::wake_with_threads(call.filter(|_| !may_be_in_allocator()), key(self.mutex), 1);
    }

    /// Runs `glibc`, which unlocks the caller's mutex, waits, and locks it again.
    pub(super) fn lend(self, call: Option<&Call>, glibc: impl FnOnce() -> c_int) -> c_int {
        let key = key(self.mutex);
        futex::before_kernel_wait(key.address);
        self.fields().is_released_unseen.store(true, Relaxed);
        std::sync::atomic::fence(SeqCst);
        if futex::may_have_goroutines(key.address) {
            waiting::wake(call, key, 1);
        }
        let result = glibc();
        self.fields().is_released_unseen.store(false, Release);
        result
    }
}

/// `timeout` is `None` if glibc will not wait for it.
#[inline(always)]
unsafe fn lock_within(
    name: Name,
    mutex: *mut pthread_mutex_t,
    timeout: Option<Timeout>,
    glibc: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: invariant 1.
    match (unsafe { Ordinary::new(mutex) }, timeout) {
        (Some(ordinary), Some(timeout)) => ordinary
            .lock_at_once()
            .unwrap_or_else(|| ordinary.wait(waiting::begin(name).as_ref(), timeout, glibc)),
        (Some(ordinary), None) if !ordinary.is_own() => ordinary.wait(None, Timeout::Never, glibc),
        (Some(_), None) => glibc(),
        // SAFETY: invariant 1.
        (None, _) => unsafe { kernel_mutex::lock(name, mutex, glibc) },
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn lock(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        lock_within(&"pthread_mutex_lock()", mutex, Some(Timeout::Never), || next::pthread_mutex_lock(mutex))
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn timedlock(
    mutex: *mut pthread_mutex_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_mutex_timedlock(mutex, time);
        lock_within(&"pthread_mutex_timedlock()", mutex, waiting::until(libc::CLOCK_REALTIME, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn clocklock(
    mutex: *mut pthread_mutex_t,
    clock: clockid_t,
    time: *const timespec,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let glibc = || next::pthread_mutex_clocklock(mutex, clock, time);
        lock_within(&"pthread_mutex_clocklock()", mutex, waiting::until(clock, time), glibc)
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn trylock(mutex: *mut pthread_mutex_t) -> c_int {
    // SAFETY: invariant 1.
    match unsafe { Ordinary::new(mutex) } {
        Some(ordinary) => {
            ordinary.lock_at_once().filter(|&result| result != libc::EDEADLK).unwrap_or(libc::EBUSY)
        }
        // SAFETY: invariant 1.
        None => unsafe {
            kernel_mutex::lock(&"pthread_mutex_trylock()", mutex, || next::pthread_mutex_trylock(mutex))
        },
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn unlock(mutex: *mut pthread_mutex_t) -> c_int {
    #[inline(never)]
    fn wake(ordinary: Ordinary) {
        ordinary.wake(waiting::begin(&"pthread_mutex_unlock()").as_ref());
    }
    // SAFETY: invariant 1.
    match unsafe { Ordinary::new(mutex) } {
        Some(ordinary) if !ordinary.may_unlock() => libc::EPERM,
        Some(ordinary) => {
            if ordinary.release() {
                wake(ordinary);
            }
            0
        }
        // SAFETY: invariant 1.
        None => unsafe { kernel_mutex::unlock(mutex, || next::pthread_mutex_unlock(mutex)) },
    }
}
