//! Catching faults on a stack of their own, and passing on those that are not ours.

use super::{check, memory};
use libc::{c_int, c_void, siginfo_t};
use std::ops::Range;
use std::sync::OnceLock;
use std::{fmt, io, mem, ptr};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

struct Chain {
    examine: fn(address: usize),
    earlier: [libc::sigaction; 2],
}

static CHAIN: OnceLock<Chain> = OnceLock::new();

/// Shows every fault's address to `examine` first, in a signal handler. If that returns, the fault
/// goes to the handler that was there before. Only the first call counts.
pub(crate) fn intercept(examine: fn(address: usize)) {
    static INSTALL: std::sync::Once = std::sync::Once::new();
    // SAFETY: all-zero is a valid `sigaction`, and `on_fault` has the signature that SA_SIGINFO asks for.
    INSTALL.call_once(|| unsafe {
        let earlier = SIGNALS.map(|signal| {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        });
        CHAIN.get_or_init(|| Chain { examine, earlier });
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            libc::sigaction(signal, &action, ptr::null_mut());
        }
    });
}

extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(chain) = CHAIN.get() else { return };
    // SAFETY: the kernel passes a valid `info`.
    (chain.examine)(unsafe { (*info).si_addr() }.addr());
    let earlier = &chain.earlier[usize::from(signal == SIGNALS[1])];
    // SAFETY: the earlier handler is called with the signature that its flags declare.
    unsafe {
        match earlier.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, earlier, ptr::null_mut());
                libc::raise(signal);
            }
            handler if earlier.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, extern "C" fn(c_int, *mut siginfo_t, *mut c_void)>(handler)(
                    signal, info, context,
                );
            }
            handler => mem::transmute::<usize, extern "C" fn(c_int)>(handler)(signal),
        }
    }
}

/// Prints `message` and aborts, with no lock and no allocation, so that a signal handler may.
pub(crate) fn abort_with(message: fmt::Arguments<'_>) -> ! {
    struct RawStderr;
    impl fmt::Write for RawStderr {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // SAFETY: the pointer and length are a live slice's.
            unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
            Ok(())
        }
    }
    _ = fmt::write(&mut RawStderr, format_args!("\ngmp: {message}\n"));
    std::process::abort()
}

/// Room for signal handlers, with a guard below it. std's is too small to format a message on.
pub(crate) struct SignalStack(Range<usize>);

impl SignalStack {
    pub(crate) fn new() -> io::Result<Self> {
        let stack = Self(memory::reserve(memory::page_size() + (128 << 10))?);
        // SAFETY: the first page of a new reservation.
        unsafe { memory::protect(&(stack.0.start..stack.0.start + memory::page_size()), true) }?;
        Ok(stack)
    }

    /// Runs `body` with this as the thread's signal stack.
    pub(crate) fn cover(&self, body: impl FnOnce()) {
        struct Restore(libc::stack_t);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: puts back what the thread had.
                unsafe { libc::sigaltstack(&self.0, ptr::null_mut()) };
            }
        }
        let start = self.0.start + memory::page_size();
        let ours = libc::stack_t { ss_sp: start as *mut _, ss_flags: 0, ss_size: self.0.end - start };
        let mut earlier = ours;
        // SAFETY: the memory is ours, and `Restore` takes it out of use before `self` can drop.
        let _restore = check(unsafe { libc::sigaltstack(&ours, &mut earlier) }).map(|_| Restore(earlier));
        body();
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        // SAFETY: `cover` has returned, so no thread uses it.
        _ = unsafe { memory::unreserve(&self.0) };
    }
}
