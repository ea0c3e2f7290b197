//! Catching faults, passing on those that are not ours, and seeing a core dump coming.

use super::{os, signal_stack};
use libc::{c_int, c_void, siginfo_t};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Once, OnceLock};
use std::{fmt, io, mem, ptr};

pub(crate) use super::common::Fault;

const FAULTS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
/// The other signals that dump core, and that a program may well die of.
const FATAL: [c_int; 6] =
    [libc::SIGABRT, libc::SIGILL, libc::SIGTRAP, libc::SIGFPE, libc::SIGQUIT, libc::SIGSYS];

/// What gmp does about signals. Both run in a signal handler.
#[derive(Clone, Copy)]
pub(crate) struct Hooks {
    /// Sees every fault first. Returns true if it has removed the cause.
    pub examine: fn(Fault) -> bool,
    /// The process is about to die of a signal, and may dump core.
    pub before_core_dump: fn(),
}

struct Chain {
    hooks: Hooks,
    earlier: [libc::sigaction; 2],
    /// The earlier handler has SA_RESETHAND, and has had its one call.
    spent: [AtomicBool; 2],
}

static CHAIN: OnceLock<Chain> = OnceLock::new();
static WATCH_FATAL: Once = Once::new();

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all-zero is a valid `sigaction`, which the call only fills in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// Installs `handler`, or else the default action. The mask is that of `model`.
fn install(signal: c_int, handler: Option<Handler>, flags: c_int, mut model: libc::sigaction) {
    model.sa_sigaction = handler.map_or(libc::SIG_DFL, |handler| handler as usize);
    model.sa_flags = libc::SA_SIGINFO | flags;
    // SAFETY: the handler has the signature that SA_SIGINFO asks for.
    unsafe { libc::sigaction(signal, &model, ptr::null_mut()) };
}

/// Shows every fault to `hooks` first, and then to the handler that was there before. Only the first call counts.
pub(crate) fn intercept(hooks: Hooks) {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let chain =
            CHAIN.get_or_init(|| Chain { hooks, earlier: FAULTS.map(action_of), spent: Default::default() });
        for (signal, earlier) in FAULTS.into_iter().zip(chain.earlier) {
            // With the earlier handler's mask and flags, the kernel blocks just what that handler expects.
            let kept = earlier.sa_flags & (libc::SA_NODEFER | libc::SA_RESTART);
            install(signal, Some(on_fault), libc::SA_ONSTACK | kept, earlier);
        }
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(chain) = CHAIN.get() else { return };
    // SAFETY: they are as the kernel passes them.
    let fault = unsafe { os::fault_of(info, context) };
    if fault.is_some_and(chain.hooks.examine) {
        return;
    }
    let index = usize::from(signal == FAULTS[1]);
    let earlier = &chain.earlier[index];
    match earlier.sa_sigaction {
        // Only a signal that was sent can be ignored.
        libc::SIG_IGN if fault.is_none() => {}
        libc::SIG_DFL | libc::SIG_IGN => die_of(signal),
        _ if earlier.sa_flags & libc::SA_RESETHAND != 0 && chain.spent[index].swap(true, Relaxed) => {
            die_of(signal)
        }
        _ => {
            // SAFETY: they are as the kernel passes them.
            unsafe { call_earlier(earlier, signal, info, context) };
            // A handler declines a fault by restoring the default action, and letting it happen again.
            if fault.is_some()
                && WATCH_FATAL.is_completed()
                && action_of(signal).sa_sigaction == libc::SIG_DFL
            {
                (chain.hooks.before_core_dump)();
            }
        }
    }
}

/// # Safety
/// `earlier` has a handler, and the rest are the arguments of the running one.
unsafe fn call_earlier(earlier: &libc::sigaction, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the handler is called with the signature that its flags declare.
    let mut call = || unsafe {
        match earlier.sa_flags & libc::SA_SIGINFO {
            0 => mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal),
            _ => mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context),
        }
    };
    let Some(small) = signal_stack::current_if_small() else { return call() };
    // SAFETY: the caller's promise.
    let interrupted = unsafe { os::interrupted_stack_pointer(context) }.filter(|at| !small.contains(at));
    if let (0, Some(interrupted)) = (earlier.sa_flags & libc::SA_ONSTACK, interrupted) {
        // SAFETY: this is where the kernel would have run that handler, which has not asked for the signal stack.
        unsafe { signal_stack::leave_for(interrupted, &mut call) }
    } else if is_watched(libc::SIGABRT) {
        // std's handler aborts, and there is no room here for SIGABRT's frame.
        install(libc::SIGABRT, None, 0, action_of(libc::SIGABRT));
        call();
        watch(libc::SIGABRT);
    } else {
        call();
    }
}

/// Has [`Hooks::before_core_dump`] called for the fatal signals that the program leaves to their default action.
pub(crate) fn watch_fatal_signals() {
    WATCH_FATAL.call_once(|| FATAL.into_iter().for_each(watch));
}

fn watch(signal: c_int) {
    let action = action_of(signal);
    if action.sa_sigaction == libc::SIG_DFL {
        install(signal, Some(on_fatal), libc::SA_RESTART, action);
    }
}

/// Whether the signal's handler is gmp's, which ends the process as the default action would.
pub(crate) fn is_watched(signal: c_int) -> bool {
    action_of(signal).sa_sigaction == on_fatal as Handler as usize
}

extern "C" fn on_fatal(signal: c_int, _: *mut siginfo_t, _: *mut c_void) {
    // A later handler may call the one that it replaced. It would not have called the default action.
    if is_watched(signal) {
        die_of(signal);
    }
}

fn restore_default(signal: c_int) {
    if let Some(chain) = CHAIN.get().filter(|_| WATCH_FATAL.is_completed()) {
        (chain.hooks.before_core_dump)();
    }
    install(signal, None, 0, action_of(signal));
}

/// Takes the default action, at the latest as the handler returns.
fn die_of(signal: c_int) {
    restore_default(signal);
    // SAFETY: a call without pointers.
    unsafe { libc::raise(signal) };
}

/// Prints `message` and aborts, with no lock and no allocation, so that a signal handler may.
pub(crate) fn abort_with(message: fmt::Arguments<'_>) -> ! {
    struct RawStderr;
    impl fmt::Write for RawStderr {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            let mut rest = text.as_bytes();
            while !rest.is_empty() {
                // SAFETY: the pointer and length are a live slice's.
                match unsafe { libc::write(libc::STDERR_FILENO, rest.as_ptr().cast(), rest.len()) } {
                    written @ 1.. => rest = &rest[written as usize..],
                    -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                    _ => return Err(fmt::Error),
                }
            }
            Ok(())
        }
    }
    _ = fmt::write(&mut RawStderr, format_args!("\ngmp: {message}\n"));
    if is_watched(libc::SIGABRT) {
        restore_default(libc::SIGABRT); // the signal stack may have no room for another handler
    }
    std::process::abort()
}
