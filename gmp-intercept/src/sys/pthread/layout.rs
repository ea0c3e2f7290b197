//! What is known of glibc's objects.
//!
//! Mutexes and read-write locks have static initialisers, which fix their layout for good. The rest has changed
//! between versions, and so is found by making objects with different attributes and comparing them.

use libc::{c_int, pthread_cond_t, sem_t};
use std::mem::zeroed;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

static LAYOUT: OnceLock<Layout> = OnceLock::new();

pub(super) struct Layout {
    pub shared_condvar: Flag,
    pub monotonic_condvar: Flag,
    pub shared_semaphore: Flag,
}

/// `None` if all calls are left to glibc.
#[inline(always)]
pub(super) fn get() -> Option<&'static Layout> {
    LAYOUT.get()
}

/// A mutex's type and flags, which are its fifth word.
#[inline(always)]
pub(super) unsafe fn kind_of(mutex: *mut libc::pthread_mutex_t) -> c_int {
    // SAFETY: invariant 1.
    unsafe { AtomicU32::from_ptr(mutex.cast::<u32>().add(4)).load(Relaxed) as c_int }
}

/// The bits of an object that record one attribute.
pub(super) struct Flag {
    word: usize,
    mask: u32,
    value: u32,
}

impl Flag {
    /// `None` unless the objects differ in just one word.
    fn between<const WORDS: usize>(without: [u32; WORDS], with: [u32; WORDS]) -> Option<Self> {
        let mut differing = (0..WORDS).filter(|&word| without[word] != with[word]);
        let word = differing.next().filter(|_| differing.next().is_none())?;
        let mask = without[word] ^ with[word];
        Some(Self { word, mask, value: with[word] & mask })
    }

    #[inline]
    pub(super) unsafe fn is_set<T>(&self, object: *mut T) -> bool {
        // SAFETY: invariant 1, and it is the kind of object in which the flag was found.
        unsafe {
            AtomicU32::from_ptr(object.cast::<u32>().add(self.word)).load(Relaxed) & self.mask == self.value
        }
    }
}

fn condvar(sharing: c_int, clock: libc::clockid_t) -> [u32; size_of::<pthread_cond_t>() / 4] {
    // SAFETY: both objects are local, own nothing, and are made of numbers.
    unsafe {
        let (mut condvar, mut settings) = (zeroed(), zeroed());
        libc::pthread_condattr_init(&mut settings);
        libc::pthread_condattr_setpshared(&mut settings, sharing);
        libc::pthread_condattr_setclock(&mut settings, clock);
        libc::pthread_cond_init(&mut condvar, &settings);
        std::mem::transmute(condvar)
    }
}

fn semaphore(is_shared: bool) -> [u32; size_of::<sem_t>() / 4] {
    // SAFETY: it is local, owns nothing, and is made of numbers.
    unsafe {
        let mut semaphore = zeroed();
        libc::sem_init(&mut semaphore, is_shared.into(), 0);
        std::mem::transmute(semaphore)
    }
}

fn find() -> Option<Layout> {
    let (private, wall) = (libc::PTHREAD_PROCESS_PRIVATE, libc::CLOCK_REALTIME);
    Some(Layout {
        shared_condvar: Flag::between(condvar(private, wall), condvar(libc::PTHREAD_PROCESS_SHARED, wall))?,
        monotonic_condvar: Flag::between(condvar(private, wall), condvar(private, libc::CLOCK_MONOTONIC))?,
        shared_semaphore: Flag::between(semaphore(false), semaphore(true))?,
    })
}

/// Returns whether all is as expected.
pub(super) fn discover() -> bool {
    find().is_some_and(|layout| LAYOUT.set(layout).is_ok())
}
