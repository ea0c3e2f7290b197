//! `setuid` and its relatives.
//!
//! Linux changes the credentials of one thread at a time. So glibc marks every descriptor on its list, and signals
//! each thread until the handler has made the call and cleared the mark of *the block that it runs on*. gmp has
//! that handler run on the host's block. A virtual thread's own mark does no harm: the signal to its id fails.

use super::super::layout::header_at;
use super::thread_pointer;
use libc::{c_int, c_void, siginfo_t};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// The second of the two signals that glibc keeps for itself. Its `sigaction` refuses them.
const SIGSETXID: c_int = 33;

type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// The kernel's `struct sigaction`.
#[repr(C)]
#[derive(Default)]
struct Action {
    handler: usize,
    flags: u64,
    restorer: usize,
    mask: u64,
}

static GLIBCS_HANDLER: OnceLock<Handler> = OnceLock::new();

/// Once, after glibc has started a thread, and so has installed its handler. False if that is not there.
pub(super) fn redirect() -> bool {
    let mut action = Action::default();
    // SAFETY: the kernel's structure, with the size of its mask. A handler with `SA_SIGINFO` has that signature.
    unsafe {
        let is_known = libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, 0usize, &raw mut action, 8usize) == 0;
        if !is_known || action.handler <= libc::SIG_IGN || action.flags & libc::SA_SIGINFO as u64 == 0 {
            return false;
        }
        GLIBCS_HANDLER.get_or_init(|| std::mem::transmute::<usize, Handler>(action.handler));
        action.mask = !0; // no other handler may move the goroutine meanwhile
        action.handler = on_signal as *const () as usize;
        libc::syscall(libc::SYS_rt_sigaction, SIGSETXID, &raw const action, 0usize, 8usize) == 0
    }
}

#[inline(never)]
unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let (Some(handler), own) = (GLIBCS_HANDLER.get(), thread_pointer::get()) else { return };
    // SAFETY: invariants 2 and 4. The handler uses no host word, so those stay where they are, also if this
    // has interrupted their copying.
    unsafe {
        thread_pointer::set(header_at(own).map_or(own, |header| header.host.load(Relaxed)));
        handler(signal, info, context);
        thread_pointer::set(own);
    }
}
