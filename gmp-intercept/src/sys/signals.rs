//! Telling a signal handler, which must never be parked, from the virtual thread that it has interrupted.
//!
//! Each handler that the program installs runs under a trampoline, which notes where its own frame is. The program
//! never sees the trampoline: it is given its own handler back when it asks.
//!
//! A handler that leaves by `siglongjmp` never clears the note. But a handler's calls are made just below that
//! frame, so a call from anywhere else shows that it has left. Until then the goroutine's calls merely hold a thread.

use super::forks;
use libc::{SA_SIGINFO, SIG_ERR, c_int, c_void, sighandler_t};
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

const SIGNALS: usize = 65;
/// `SIG_DFL`, `SIG_IGN` and `SIG_HOLD` are below this.
const FIRST_HANDLER: sighandler_t = 3;
/// No handler uses more stack than this.
const DEEPEST_HANDLER: usize = 1 << 20;

/// A handler of these is not there to end a wait: they are faults, and the request for a dump.
const DIAGNOSTIC: [c_int; 6] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT, libc::SIGQUIT];

/// By `SA_SIGINFO`, so that a handler is never called by a signal that was set up for one of the other form.
static HANDLERS: [[AtomicUsize; SIGNALS]; 2] = [const { [const { AtomicUsize::new(0) }; SIGNALS] }; 2];

thread_local! {
    /// The innermost trampoline's frame, or 0.
    static FRAME: Cell<usize> = const { Cell::new(0) };
}

#[inline(always)]
fn stack_position() -> usize {
    let local = 0u8;
    ptr::from_ref(std::hint::black_box(&local)).addr()
}

pub(super) fn is_in_handler() -> bool {
    let frame = FRAME.get();
    if frame != 0 && frame.wrapping_sub(stack_position()) > DEEPEST_HANDLER {
        FRAME.set(0);
    }
    FRAME.get() != 0
}

unsafe extern "C-unwind" fn trampoline<const FORM: usize>(
    signal: c_int,
    info: *mut c_void,
    context: *mut c_void,
) {
    type Handler = unsafe extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);
    let outer = FRAME.replace(stack_position());
    // SAFETY: the handler was stored before this was installed. One that takes one argument ignores the others.
    unsafe {
        std::mem::transmute::<usize, Handler>(HANDLERS[FORM][signal as usize].load(Acquire))(
            signal, info, context,
        )
    };
    FRAME.set(outer);
}

fn trampolines() -> [sighandler_t; 2] {
    [trampoline::<0> as *const () as _, trampoline::<1> as *const () as _]
}

/// Calls `install` with what the kernel is to have for `handler`, if there is a new one. That returns what the
/// kernel had, and this returns the program's handler for it.
fn replace(
    signal: c_int,
    handler: Option<(sighandler_t, bool)>,
    install: impl FnOnce(Option<sighandler_t>) -> sighandler_t,
) -> sighandler_t {
    let Some(index) = usize::try_from(signal).ok().filter(|&index| index < SIGNALS) else {
        return install(handler.map(|(handler, _)| handler));
    };
    let mut earlier = HANDLERS.each_ref().map(|handlers| handlers[index].load(Acquire));
    let stand_in = handler.map(|(handler, takes_info)| {
        // A child of `vfork` shares the table, but not the kernel's handlers.
        if !(FIRST_HANDLER..SIG_ERR).contains(&handler)
            || trampolines().contains(&handler)
            || forks::is_unseen_child()
        {
            return handler;
        }
        if !DIAGNOSTIC.contains(&signal) {
            gmp_core::intercept::note_signal_handler(handler);
        }
        let form = usize::from(takes_info);
        earlier[form] = HANDLERS[form][index].swap(handler, AcqRel);
        trampolines()[form]
    });
    let previous = install(stand_in);
    trampolines().iter().position(|&trampoline| trampoline == previous).map_or(previous, |form| earlier[form])
}

/// For `signal` and its variants, of which `install` is one.
pub(super) fn signal(
    signal: c_int,
    handler: sighandler_t,
    install: impl FnOnce(sighandler_t) -> sighandler_t,
) -> sighandler_t {
    replace(signal, Some((handler, false)), |stand_in| install(stand_in.unwrap_or(handler)))
}

/// `install` is glibc's `sigaction`.
pub(super) unsafe fn sigaction(
    signal: c_int,
    new: *const libc::sigaction,
    old: *mut libc::sigaction,
    install: impl FnOnce(*const libc::sigaction) -> c_int,
) -> c_int {
    // SAFETY: invariant 1. It is a copy, because `old` may be the same place.
    let (new, mut result) = (unsafe { new.as_ref() }.copied(), 0);
    let handler = new.map(|new| (new.sa_sigaction, new.sa_flags & SA_SIGINFO != 0));
    let previous = replace(signal, handler, |stand_in| {
        let new = new.zip(stand_in).map(|(new, sa_sigaction)| libc::sigaction { sa_sigaction, ..new });
        result = install(new.as_ref().map_or(ptr::null(), ptr::from_ref));
        // SAFETY: glibc has just written it.
        if result == 0 && !old.is_null() { unsafe { (*old).sa_sigaction } } else { SIG_ERR }
    });
    if result == 0 && !old.is_null() {
        // SAFETY: as above.
        unsafe { (*old).sa_sigaction = previous };
    }
    result
}
