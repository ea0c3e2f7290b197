//! Running the program's signal handlers, which must never be parked, and which end the calls that they interrupt.
//!
//! Each handler that the program installs runs under a trampoline, which notes where its own frame is. The program
//! never sees the trampoline: it is given its own handler back when it asks.
//!
//! A handler that leaves by `siglongjmp` never clears the note. But a handler's calls are made just below that
//! frame, so a call from anywhere else shows that it has left. Until then the goroutine's calls merely hold a thread.
//!
//! Linux gives a process's signal to its initial thread, whose call it ends. Under `#[gmp::main]` that thread only
//! stands in for `main`, so the trampoline passes the signal on while `main` is in a call.

use super::forks;
use gmp_core::intercept::{self, signals};
use libc::{SA_SIGINFO, SIG_ERR, c_int, c_void, sighandler_t};
use std::cell::{Cell, UnsafeCell};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

const SIGNALS: usize = 65;
/// `SIG_DFL`, `SIG_IGN` and `SIG_HOLD` are below this.
const FIRST_HANDLER: sighandler_t = 3;
/// No handler uses more stack than this.
const DEEPEST_HANDLER: usize = 1 << 20;

const FAULTS: [c_int; 5] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGABRT];
/// These ask for a dump or a sample, which is taken on the thread that has got them.
const DIAGNOSTIC: [c_int; 3] = [libc::SIGQUIT, libc::SIGPROF, libc::SIGVTALRM];

/// What the kernel has told of a signal that is on its way to `main`. It lets no other thread send that along.
struct PassedOn {
    is_full: AtomicBool,
    info: UnsafeCell<MaybeUninit<libc::siginfo_t>>,
}

// SAFETY: only the initial thread writes `info`, while it is not full, and only `main` reads it, while it is.
unsafe impl Sync for PassedOn {}

static PASSED_ON: [PassedOn; SIGNALS] =
    [const { PassedOn { is_full: AtomicBool::new(false), info: UnsafeCell::new(MaybeUninit::uninit()) } };
        SIGNALS];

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
    let handler = HANDLERS[FORM][signal as usize].load(Acquire);
    let is_noticed = !FAULTS.contains(&signal) && !signals::is_own_handler(handler);
    // SAFETY: the arguments are the kernel's.
    let mut run = || unsafe { run_handler::<FORM>((handler, is_noticed), signal, info, context) };
    if is_noticed { signals::as_interrupted(&mut run) } else { run() }
}

/// It is not inlined, since its thread-locals may be others than its caller's.
#[inline(never)]
unsafe fn run_handler<const FORM: usize>(
    (handler, is_noticed): (usize, bool),
    signal: c_int,
    info: *mut c_void,
    context: *mut c_void,
) {
    type Handler = unsafe extern "C-unwind" fn(c_int, *mut c_void, *mut c_void);
    let outer = FRAME.replace(stack_position());
    if !is_noticed && signal == libc::SIGURG {
        FRAME.set(outer); // preemption goes back to the goroutine without returning
    }
    // SAFETY: the kernel has filled in `info` for that form. The handler was stored before this was installed, and one
    // that takes one argument ignores the others.
    unsafe {
        if !(is_noticed
            && pass_on(signal, if FORM == 1 { info.cast::<libc::siginfo_t>().as_mut() } else { None }))
        {
            let restarts =
                (is_noticed && intercept::is_in_call()).then(|| has_flag(signal, libc::SA_RESTART));
            std::mem::transmute::<usize, Handler>(handler)(signal, info, context);
            restarts.into_iter().for_each(intercept::note_handled);
        }
    }
    FRAME.set(outer);
}

#[inline(never)]
fn has_flag(signal: c_int, flag: c_int) -> bool {
    // SAFETY: all zeros is a `sigaction`, which the call only fills in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_flags & flag != 0
    }
}

/// Returns true if the signal has been passed on to `main`. On `main`, it puts the first sender's details into `info`.
#[inline(never)]
fn pass_on(signal: c_int, info: Option<&mut libc::siginfo_t>) -> bool {
    let kept = &PASSED_ON[signal as usize];
    if signals::is_main() {
        if let Some(info) = info.filter(|info| info.si_code == libc::SI_TKILL && kept.is_full.load(Acquire)) {
            // SAFETY: it is full, and this is `main`.
            *info = unsafe { (*kept.info.get()).assume_init() };
            kept.is_full.store(false, Release);
        }
        return false;
    }
    let keep = |info: &mut libc::siginfo_t| {
        let is_free = !kept.is_full.load(Acquire);
        if is_free {
            // SAFETY: it is not full, and this is the initial thread.
            unsafe { (*kept.info.get()).write(*info) };
            kept.is_full.store(true, Release);
        }
        is_free
    };
    // A handler that runs only once is gone by now.
    !DIAGNOSTIC.contains(&signal)
        && signals::pass_to_main(signal, || !has_flag(signal, libc::SA_RESETHAND) && info.is_none_or(keep))
}

/// Before `longjmp`, which may put back an earlier mask.
pub(super) fn before_jump() {
    if is_in_handler() && (signals::is_in_wait() || intercept::is_in_call()) {
        let message =
            b"gmp: a signal handler has called longjmp during a goroutine's call. Put that call and its \
                        setjmp inside gmp::blocking, or return from the handler\n";
        // SAFETY: the message has that length.
        unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
        std::process::abort();
    }
    signals::doubt_mask();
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
        if forks::is_unseen_child() {
            return handler;
        }
        // gmp handles these three itself, for a core file.
        if !FAULTS.contains(&signal) && ![libc::SIGQUIT, libc::SIGTRAP, libc::SIGSYS].contains(&signal) {
            intercept::note_signal_handler(signal, handler);
        }
        if !(FIRST_HANDLER..SIG_ERR).contains(&handler) || trampolines().contains(&handler) {
            return handler;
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
