//! Threads that are goroutines.
//!
//! Such a thread's `pthread_t` is its goroutine's `pthread_self`, and its state is one of its thread-locals. A
//! goroutine has neither before it runs, so its creator waits for that. And both go with the goroutine, so after its
//! destructors that stays parked until the thread is joined or detached.
//!
//! | bit of the state | set by | meaning |
//! |---|---|---|
//! | `EXISTS` | the thread | it is such a thread |
//! | `ENDED` | the thread | its destructors have run, and its result is there |
//! | `CLAIMED` | a joiner or a detacher | nobody else may join or detach it. A join that times out clears this |
//! | `RELEASED` | the same | nobody will use its `pthread_t` once it has ended |

use super::real_thread::local_of;
use super::waiting::{self, Name, key};
use super::{Routine, layout};
use crate::sys::arch::call_after_setjmp;
use crate::sys::time::Timeout;
use crate::sys::{cancellation, forks};
use gmp_core::intercept::threads::Starter;
use libc::{c_int, c_void, pthread_t};
use std::arch::naked_asm;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

const EXISTS: u32 = 1;
const ENDED: u32 = 2;
const CLAIMED: u32 = 4;
const RELEASED: u32 = 8;

const EXIT: Name = &"pthread_exit()";

struct Record {
    state: AtomicU32,
    result: AtomicUsize,
}

thread_local! {
    static RECORD: Record = const { Record { state: AtomicU32::new(0), result: AtomicUsize::new(0) } };
}

/// Room for a `__pthread_unwind_buf_t`, and for the `sigjmp_buf` that it begins as.
#[repr(C, align(16))]
struct ExitPoint([u8; 512]);

// What `pthread_cleanup_push` expands to.
unsafe extern "C" {
    fn __sigsetjmp();
    fn __pthread_register_cancel(point: *mut ExitPoint);
    fn __pthread_unregister_cancel(point: *mut ExitPoint);
}

struct Job {
    point: ExitPoint,
    routine: Routine,
    argument: *mut c_void,
}

/// Calls `body`, and returns when that does or when something jumps to `point`.
#[unsafe(naked)]
unsafe extern "C" fn with_exit_point(
    point: *mut ExitPoint,
    body: unsafe extern "C-unwind" fn(*mut Job),
    job: *mut Job,
) {
    naked_asm!(call_after_setjmp!(), setjmp = sym __sigsetjmp)
}

/// Runs a start routine. `pthread_exit` unwinds its frames, and then jumps back to here.
unsafe fn run(routine: Routine, argument: *mut c_void) {
    unsafe extern "C-unwind" fn body(job: *mut Job) {
        // SAFETY: the job below, and invariant 1.
        unsafe {
            __pthread_register_cancel(&raw mut (*job).point);
            set_result(((*job).routine)((*job).argument));
        }
    }
    let job = &mut Job { point: ExitPoint([0; 512]), routine, argument } as *mut Job;
    // SAFETY: the point is registered only while the frame that it leads to is there.
    unsafe {
        with_exit_point(&raw mut (*job).point, body, job);
        __pthread_unregister_cancel(&raw mut (*job).point);
    }
}

/// For the calling thread, which is ending.
pub(super) fn set_result(result: *mut c_void) {
    cancellation::allow(false);
    RECORD.with(|record| record.result.store(result as usize, Relaxed));
}

/// The joiner waits only before `ENDED`, and the thread only after it, so there is at most one to wake.
fn wake(name: Name, state: *const AtomicU32) {
    waiting::wake_with_threads(waiting::begin(name).as_ref(), key(state), 1);
}

/// Returns false if the runtime has no room for it.
pub(super) unsafe fn create(
    starter: Starter,
    thread: *mut pthread_t,
    (routine, argument): (Routine, *mut c_void),
    is_detached: bool,
) -> bool {
    let (thread, argument) = (thread as usize, argument as usize);
    let introduce = move || {
        RECORD.with(|record| {
            record.state.store(if is_detached { EXISTS | CLAIMED | RELEASED } else { EXISTS }, Relaxed);
        });
        cancellation::allow(true);
        // SAFETY: invariant 1. The creator is still waiting.
        unsafe { (thread as *mut pthread_t).write(libc::pthread_self()) };
    };
    let announce = || {
        RECORD.with(|record| {
            if record.state.fetch_or(ENDED, AcqRel) & (CLAIMED | RELEASED) == CLAIMED {
                wake(EXIT, &record.state);
            }
        });
    };
    let is_released = |state| state & RELEASED != 0 || !forks::has_scheduler(); // nobody joins it in a forked child
    let linger =
        move || _ = RECORD.with(|it| waiting::wait_for_word(EXIT, &it.state, Timeout::Never, is_released));
    // SAFETY: invariant 1. Of what `announce` and `linger` use, no thread-local has a destructor.
    unsafe { starter.start(introduce, move || run(routine, argument as *mut c_void), announce, linger) }
}

/// A thread that is a goroutine, until it is released.
pub(super) struct Thread(*const Record, pthread_t);

impl Thread {
    /// `thread` must be neither joined nor gone.
    pub(super) unsafe fn find(thread: pthread_t) -> Option<Self> {
        layout::get().filter(|_| thread != 0)?;
        // SAFETY: the caller's promise. There is a layout only if the definitions are exported.
        let record = unsafe { local_of(thread, &RECORD) };
        (record.state.load(Relaxed) != 0).then_some(Self(record, thread))
    }

    fn record(&self) -> &Record {
        // SAFETY: the promise made to `find`, and `release` ends every use.
        unsafe { &*self.0 }
    }

    fn claim(&self) -> Result<(), c_int> {
        if self.record().state.fetch_or(CLAIMED, AcqRel) & CLAIMED == 0 { Ok(()) } else { Err(libc::EINVAL) }
    }

    fn release(self, name: Name) {
        let state = std::ptr::from_ref(&self.record().state);
        if self.record().state.fetch_or(RELEASED, Release) & ENDED != 0 {
            wake(name, state);
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        self.record().state.load(Acquire) & ENDED != 0
    }

    /// Returns its result.
    pub(super) fn join(self, name: Name, timeout: Timeout) -> Result<*mut c_void, c_int> {
        let state = &self.record().state;
        // SAFETY: it takes nothing.
        if self.1 == unsafe { libc::pthread_self() } && state.load(Relaxed) & RELEASED == 0 {
            return Err(libc::EDEADLK);
        }
        self.claim()?;
        if !waiting::wait_for_word(name, state, timeout, |state| state & ENDED != 0) {
            state.fetch_and(!CLAIMED, Relaxed);
            return Err(libc::ETIMEDOUT);
        }
        let result = self.record().result.load(Relaxed);
        self.release(name);
        Ok(result as *mut c_void)
    }

    pub(super) fn cancel(self) {
        // SAFETY: the promise made to `find`.
        unsafe { cancellation::request(local_of(self.1, &cancellation::STATE)) };
    }

    pub(super) fn detach(self) -> Result<(), c_int> {
        self.claim().map(|()| self.release(&"pthread_detach()"))
    }
}
