//! A signal handler that can be taken out again.
//!
//! signal-hook never restores a signal's default action, which `notify` promises, so this is our own.
//! The handler marks the signal as pending, writes a byte to a pipe, and calls the handler that it
//! replaced, so libraries that installed theirs earlier keep working. One that installs its handler
//! later may call ours in the same way; ours then stays where it is.
//!
//! A forked child inherits the handler, but not the thread that forwards signals. Until the child asks for a signal
//! itself, that signal does there what it did before the handler was installed.
//!
//! # Invariants
//!
//! 1. The handler uses only atomics, `write`, `sigaction` and `raise`, which are async-signal-safe, and leaves errno alone.
//! 2. The pipe is never closed, so a late handler cannot write to a reused descriptor.
//! 3. `Slot::earlier` is null or points to a leaked, never modified action that the kernel reported.
//! 4. All zeros is a valid `sigaction`, and the kernel is given references to whole ones.

use super::file::set_nonblocking;
use super::per_process::PerProcess;
use super::wrapper::checked;
#[cfg(target_os = "linux")]
use libc::__errno_location as errno_location;
#[cfg(not(target_os = "linux"))]
use libc::__error as errno_location;
use libc::{c_int, c_void, sigaction, siginfo_t};
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering::SeqCst};
use std::{mem, ptr};

/// One more than the highest signal number of any supported system.
pub(crate) const LIMIT: usize = 129;

struct Slot {
    pending: AtomicBool,
    earlier: AtomicPtr<sigaction>,
}

static SLOTS: [Slot; LIMIT] =
    [const { Slot { pending: AtomicBool::new(false), earlier: AtomicPtr::new(ptr::null_mut()) } }; LIMIT];
static INBOX: PerProcess<Inbox> = PerProcess::new();

/// How the handler reaches one process's forwarding thread.
struct Inbox {
    pipe: OnceLock<(PipeReader, PipeWriter)>,
    /// The signals that this process has ever asked for.
    asked_for: [AtomicBool; LIMIT],
}

fn pipe() -> Option<&'static (PipeReader, PipeWriter)> {
    INBOX.get()?.pipe.get()
}

/// Which signals reach our handler. There is one, under a lock.
pub(crate) struct Handlers {
    installed: [bool; LIMIT],
}

impl Handlers {
    pub const fn new() -> Self {
        Self { installed: [false; LIMIT] }
    }

    /// Starts catching `signal`, which is below `LIMIT`.
    pub fn install(&mut self, signal: c_int) -> io::Result<()> {
        open_inbox()?.asked_for[signal as usize].store(true, SeqCst);
        let (slot, current) = (&SLOTS[signal as usize], swap_action(signal, None)?);
        slot.pending.store(false, SeqCst);
        if current.sa_sigaction == our_handler() || self.installed[signal as usize] && is_function(&current) {
            return Ok(());
        }
        // A running handler may be reading the old record, so it is reused if equal and leaked if not.
        if slot.earlier().is_none_or(|earlier| !is_same(earlier, &current)) {
            slot.earlier.store(Box::leak(Box::new(current)), SeqCst);
        }
        // SAFETY: invariant 4.
        let mut ours: sigaction = unsafe { mem::zeroed() };
        ours.sa_sigaction = our_handler();
        // A goroutine's stack may have no room for a signal frame.
        ours.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_ONSTACK;
        swap_action(signal, Some(&ours))?;
        self.installed[signal as usize] = true;
        Ok(())
    }

    /// Gives `signal` its earlier behaviour again, unless somebody has replaced our handler since.
    pub fn restore(&mut self, signal: c_int) {
        if swap_action(signal, None).is_ok_and(|current| current.sa_sigaction == our_handler()) {
            _ = swap_action(signal, SLOTS[signal as usize].earlier());
            self.installed[signal as usize] = false;
        }
    }
}

impl Slot {
    fn earlier(&self) -> Option<&'static sigaction> {
        // SAFETY: invariant 3.
        unsafe { self.earlier.load(SeqCst).as_ref() }
    }
}

/// Blocks this thread until a signal has been caught or `ring` called.
pub(crate) fn wait() {
    if let Some((reader, _)) = pipe() {
        // The only possible error is an interruption, after which the caller looks anyway.
        _ = (&*reader).read(&mut [0; 256]);
    }
}

/// Ends the current or the next `wait`.
pub(crate) fn ring() {
    if let Some((_, writer)) = pipe() {
        // SAFETY: invariant 2. If the pipe is full, the reader will wake without this byte.
        unsafe { libc::write(writer.as_raw_fd(), [0u8].as_ptr().cast(), 1) };
    }
}

/// The signals caught since the last call.
pub(crate) fn take_pending() -> impl Iterator<Item = c_int> {
    (1..LIMIT).filter(|&signal| SLOTS[signal].pending.swap(false, SeqCst)).map(|signal| signal as c_int)
}

#[cfg(target_os = "linux")]
pub(super) fn is_ignored(signal: c_int) -> bool {
    swap_action(signal, None).is_ok_and(|action| action.sa_sigaction == libc::SIG_IGN)
}

fn open_inbox() -> io::Result<&'static Inbox> {
    let new = || Inbox { pipe: OnceLock::new(), asked_for: [const { AtomicBool::new(false) }; LIMIT] };
    let inbox = INBOX.get_or_init(new);
    if inbox.pipe.get().is_none() {
        let (reader, writer) = io::pipe()?;
        set_nonblocking(writer.as_fd(), true)?;
        _ = inbox.pipe.set((reader, writer));
    }
    Ok(inbox)
}

fn swap_action(signal: c_int, new: Option<&sigaction>) -> io::Result<sigaction> {
    // SAFETY: invariant 4. `new` is our handler (invariant 1) or what was there before (invariant 3).
    unsafe {
        let mut old: sigaction = mem::zeroed();
        checked(sigaction(signal, new.map_or(ptr::null(), ptr::from_ref), &mut old) as isize).map(|_| old)
    }
}

fn is_function(action: &sigaction) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
}

fn is_same(a: &sigaction, b: &sigaction) -> bool {
    // SAFETY: invariant 4.
    let masks = |action: &sigaction, signal| unsafe { libc::sigismember(&action.sa_mask, signal) };
    (a.sa_sigaction, a.sa_flags) == (b.sa_sigaction, b.sa_flags)
        && (1..LIMIT as c_int).all(|signal| masks(a, signal) == masks(b, signal))
}

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

fn our_handler() -> usize {
    // One stored address: taking it twice could give two copies of the function.
    static HANDLER: Handler = handle;
    HANDLER as usize
}

extern "C" fn handle(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(slot) = SLOTS.get(signal as usize) else { return };
    // SAFETY: invariant 1. The pointer is to this thread's errno.
    let errno = unsafe { errno_location().read() };
    if INBOX.get().is_some_and(|inbox| inbox.asked_for[signal as usize].load(SeqCst)) {
        slot.pending.store(true, SeqCst);
        ring();
    } else if slot.earlier().is_some_and(|earlier| earlier.sa_sigaction == libc::SIG_DFL)
        && swap_action(signal, None).is_ok_and(|current| current.sa_sigaction == our_handler())
    {
        _ = swap_action(signal, slot.earlier());
        // SAFETY: invariant 1. The signal is blocked here, so it takes effect as the handler returns.
        unsafe { libc::raise(signal) };
    }
    if let Some(earlier) = slot.earlier().filter(|earlier| is_function(earlier)) {
        let function = earlier.sa_sigaction as *const ();
        // SAFETY: invariant 3: it was installed as a handler, with the signature that its flag gives.
        unsafe {
            if earlier.sa_flags & libc::SA_SIGINFO != 0 {
                mem::transmute::<*const (), Handler>(function)(signal, info, context);
            } else {
                mem::transmute::<*const (), extern "C" fn(c_int)>(function)(signal);
            }
        }
    }
    // SAFETY: as above.
    unsafe { errno_location().write(errno) };
}
