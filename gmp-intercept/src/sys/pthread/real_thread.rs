//! Real threads that say when they end, so that a goroutine can park until then, and only then join one in glibc.
//!
//! A thread's state is one of its thread-locals. Those lie at the same distance from every `pthread_t`, and last until
//! the thread is joined, so no table is needed.

use super::waiting::{self, ALL, key};
use super::{Routine, next};
use crate::sys::time::Timeout;
use gmp_core::intercept::Call;
use gmp_core::intercept::in_test::PlainThread;
use libc::{c_int, c_void, pthread_attr_t, pthread_t};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::LocalKey;

thread_local! {
    /// The thread may be joined, and is yet to announce its end.
    static WILL_ANNOUNCE: AtomicBool = const { AtomicBool::new(false) };
}

/// Its destructor announces the end, after those of Rust's and C++'s thread-locals, and however the thread ends.
static ANNOUNCER: OnceLock<libc::pthread_key_t> = OnceLock::new();

pub(super) fn start() {
    unsafe extern "C" fn announce(_: *mut c_void) {
        WILL_ANNOUNCE.with(|flag| {
            flag.swap(false, SeqCst);
            waiting::wake_if_any(&"pthread_exit()", key(flag), ALL);
        });
    }
    let mut announcer = 0;
    // SAFETY: it writes that number.
    if unsafe { libc::pthread_key_create(&mut announcer, Some(announce)) } == 0 {
        _ = ANNOUNCER.set(announcer);
    }
}

/// Another thread's value of one of the program's thread-locals, which has a `const` initialiser and no destructor.
///
/// # Safety
/// The program exports gmp's definitions, and `thread` is neither joined nor gone while the result is used.
pub(super) unsafe fn local_of<'a, T: Sync>(thread: pthread_t, local: &'static LocalKey<T>) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe {
        let distance =
            local.with(|own| std::ptr::from_ref(own).addr().wrapping_sub(libc::pthread_self() as usize));
        &*((thread as usize).wrapping_add(distance) as *const T)
    }
}

struct Start {
    routine: Routine,
    argument: usize,
    /// Its creator keeps this locked until it has marked the thread, which could otherwise be gone by then.
    test: Mutex<Option<PlainThread>>,
}

unsafe extern "C-unwind" fn begin(start: *mut c_void) -> *mut c_void {
    let (routine, argument) = {
        // SAFETY: it is the reference that `create` has given up.
        let start = unsafe { Arc::from_raw(start.cast::<Start>()) };
        if let Some(test) = gmp_core::shim::lock(&start.test).take() {
            test.begin();
        }
        (start.routine, start.argument)
    };
    // SAFETY: the key is never deleted, and invariant 1.
    unsafe {
        if ANNOUNCER.get().is_some_and(|&key| libc::pthread_setspecific(key, std::ptr::dangling()) != 0) {
            libc::abort(); // it needs memory only for a key beyond the first 32, and a joiner would hang
        }
        routine(argument as *mut c_void)
    }
}

/// `announces` is false for a thread that nobody will join.
pub(super) unsafe fn create(
    (thread, settings): (*mut pthread_t, *const pthread_attr_t),
    (routine, argument): (Routine, *mut c_void),
    announces: bool,
    test: Option<PlainThread>,
) -> c_int {
    let announces = announces && ANNOUNCER.get().is_some();
    // SAFETY: invariant 1. The new thread waits for the lock, so it is there to be marked.
    unsafe {
        if !announces && test.is_none() {
            return next::pthread_create(thread, settings, routine, argument);
        }
        let start = Arc::new(Start { routine, argument: argument as usize, test: Mutex::new(test) });
        let _marking = gmp_core::shim::lock(&start.test);
        let given = Arc::into_raw(Arc::clone(&start));
        let error = next::pthread_create(thread, settings, begin, given.cast_mut().cast());
        match error {
            0 if announces => local_of(*thread, &WILL_ANNOUNCE).store(true, Relaxed),
            0 => {}
            _ => drop(Arc::from_raw(given)),
        }
        error
    }
}

/// Parks until the thread is about to end, if it will say so. Returns false at the timeout.
pub(super) unsafe fn await_end(call: &Call, thread: pthread_t, timeout: Timeout) -> bool {
    if ANNOUNCER.get().is_none() || thread == 0 {
        return true;
    }
    // SAFETY: invariant 1, and the key is made only if the definitions are exported.
    let flag = unsafe { local_of(thread, &WILL_ANNOUNCE) };
    waiting::park_until(call, key(flag), timeout, || (!flag.load(SeqCst)).then_some(())).is_some()
}

/// So that a later join goes straight to glibc, which refuses it.
pub(super) unsafe fn before_detach(thread: pthread_t) {
    if ANNOUNCER.get().is_some() && thread != 0 {
        // SAFETY: as in `await_end`.
        let flag = unsafe { local_of(thread, &WILL_ANNOUNCE) };
        flag.swap(false, SeqCst);
        waiting::wake_if_any(&"pthread_detach()", key(flag), ALL);
    }
}
