//! Stopping a computing thread with a signal, so that its goroutine can be switched out.
//!
//! **No call is interrupted.** A signal that is sent may find its thread just entering a system call. This one comes
//! from a timer on the thread's own CPU clock, which expires only while the thread runs. Since Linux 5.11 (5.16 on
//! aarch64) its signal is raised only on the way back to user code. Such timers are checked at the kernel's tick.
//!
//! **The signal is `SIGURG`**, which debuggers pass on without stopping. If the program handles it, gmp does not.
//!
//! **The handler runs on the signal stack**, since the interrupted stack may be nearly full, or another library's.
//! If the goroutine may be switched out, the handler moves the kernel's frame, which holds every register, to the
//! goroutine's stack, and goes on there. When the goroutine is resumed, on whichever thread, `sigreturn` loads them.
//!
//! **Only the program's own code is stopped**, and the vDSO's. Other libraries, the C library above all, keep state
//! for the kernel thread. For the same reason a thread is not stopped inside another signal's handler.

use super::probe::ThreadProbe;
use super::seccomp;
use crate::clock::{MICRO, Nanos};
use crate::sys::signals::Mask;
use crate::sys::{check, stacks};
use libc::{c_int, c_void, siginfo_t, ucontext_t};
use std::arch::asm;
use std::ops::Range;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::OnceLock;
use std::time::Duration;
use std::{io, mem, ptr};

const SIGNAL: c_int = libc::SIGURG;
/// A function may use this much below its stack pointer.
const RED_ZONE: usize = 128;
/// The registers in a signal's frame are aligned to this.
const FRAME_ALIGNMENT: usize = 64;

/// The scheduler's part. These functions run in the handler.
#[derive(Clone, Copy)]
pub(crate) struct Hooks {
    /// Whether to switch out the code that ran with this mask, given the addresses that its frame would take.
    pub may_switch: fn(Range<usize>, Mask) -> bool,
    /// Called on the interrupted stack, after `may_switch` has agreed.
    pub switch: fn(),
    /// Whether this signal's handler only ends the process.
    pub is_fatal: fn(c_int) -> bool,
}

struct Setup {
    hooks: Hooks,
    /// Where a thread may be stopped.
    code: Vec<Range<usize>>,
}

static SETUP: OnceLock<Option<Setup>> = OnceLock::new();

/// For a runtime that is starting. This takes the loader's locks, for which sysmon must never wait.
pub(crate) fn survey(hooks: Hooks, code_segments: fn() -> Vec<Range<usize>>) {
    SETUP.get_or_init(|| Some(Setup { hooks, code: stoppable_code(code_segments())? }));
}

/// Installs the handler if nobody has. False if threads cannot be stopped in this process just now.
pub(crate) fn prepare() -> bool {
    if !matches!(SETUP.get(), Some(Some(_))) || !seccomp::allows_common_calls() || may_use_tiles() {
        return false;
    }
    let mut action = action_of(SIGNAL);
    if action.sa_sigaction == libc::SIG_DFL {
        action.sa_sigaction = on_signal as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART | libc::SA_NODEFER;
        // SAFETY: `on_signal` has the signature that SA_SIGINFO asks for.
        unsafe { libc::sigaction(SIGNAL, &action, ptr::null_mut()) };
    }
    // Any other handler shows, while it runs, in the mask or in the stack pointer.
    let is_invisible = |action: libc::sigaction| {
        action.sa_sigaction > libc::SIG_IGN
            && action.sa_flags & (libc::SA_NODEFER | libc::SA_ONSTACK) == libc::SA_NODEFER
    };
    is_handler(action.sa_sigaction) && !(1..=libc::SIGRTMAX()).map(action_of).any(is_invisible)
}

/// The bit of Intel's AMX tiles among a frame's features. A thread that has used them has larger frames from then on,
/// and from one of those the kernel would restore only a part on any other thread.
#[cfg(target_arch = "x86_64")]
const TILE_DATA: u64 = 1 << 18;

/// Whether the process has asked for leave to use AMX.
fn may_use_tiles() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        const ARCH_GET_XCOMP_PERM: c_int = 0x1022;
        let mut permitted = 0u64;
        // SAFETY: a valid out-pointer. An older kernel refuses, and has no AMX either.
        unsafe { libc::syscall(libc::SYS_arch_prctl, ARCH_GET_XCOMP_PERM, &raw mut permitted) };
        permitted & TILE_DATA != 0
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Whether `address` is that of the signal's handler.
pub(crate) fn is_handler(address: usize) -> bool {
    address == on_signal as *const () as usize
}

fn action_of(signal: c_int) -> libc::sigaction {
    // SAFETY: all-zero is a valid `sigaction`, which the call only fills in.
    unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action
    }
}

/// `None` if the C library or its `malloc` is part of the program's own code, or if the kernel is too old.
fn stoppable_code(mut code: Vec<Range<usize>>) -> Option<Vec<Range<usize>>> {
    // SAFETY: a C string, and a query without pointers.
    let (malloc, vdso) = unsafe {
        (libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()).addr(), libc::getauxval(libc::AT_SYSINFO_EHDR))
    };

    code.retain(|code| code.contains(&(on_signal as *const ()).addr()) || code.contains(&(vdso as usize)));
    let is_apart = malloc != 0 && !code.iter().any(|code| code.contains(&malloc));
    (is_apart && kernel_version() >= (5, if cfg!(target_arch = "x86_64") { 11 } else { 16 })).then_some(code)
}

fn kernel_version() -> (u32, u32) {
    // SAFETY: all-zero is a valid value, which the call fills with C strings.
    let release = unsafe {
        let mut names: libc::utsname = mem::zeroed();
        libc::uname(&mut names);
        std::ffi::CStr::from_ptr(names.release.as_ptr()).to_string_lossy().into_owned()
    };
    let mut numbers = release.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}

/// Signals one thread for as long as it computes.
pub(crate) struct CpuTimer(libc::timer_t);

// SAFETY: it is the kernel's name for a timer of the process.
unsafe impl Send for CpuTimer {}

impl CpuTimer {
    pub(crate) fn new(thread: ThreadProbe) -> io::Result<Self> {
        // SAFETY: all-zero is a valid `sigevent`, and the call gets pointers to live values.
        unsafe {
            let (mut event, mut timer): (libc::sigevent, _) = (mem::zeroed(), ptr::null_mut());
            (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, thread.id());
            event.sigev_signo = SIGNAL;
            check(libc::timer_create(thread.cpu_clock(), &mut event, &mut timer))?;
            Ok(Self(timer))
        }
    }

    /// Whether `thread` blocks the signal. It would then stay pending, and end a later `ppoll` or `sigwait`.
    pub(crate) fn is_blocked_by(thread: ThreadProbe) -> bool {
        super::probe::blocks_signal(thread.id(), SIGNAL)
    }

    /// Sends the signal each time that the thread has computed for `every`, or at the next tick. 0 ends that.
    pub(crate) fn set(&self, every: Nanos) {
        let every = super::timespec(Duration::from_nanos(every));
        // SAFETY: a live timer and a valid setting.
        unsafe {
            libc::timer_settime(
                self.0,
                0,
                &libc::itimerspec { it_interval: every, it_value: every },
                ptr::null_mut(),
            )
        };
    }
}

impl Drop for CpuTimer {
    fn drop(&mut self) {
        if seccomp::allows_common_calls() {
            // SAFETY: the timer is ours.
            unsafe { libc::timer_delete(self.0) };
        }
    }
}

/// Signals the calling thread far more often than a [`CpuTimer`] can, for `GMP_DEBUG=preempt`, until the result is
/// closed. A perf event that leaves the kernel out has no tick to wait for, and interrupts no call either.
pub(crate) fn signal_often(every: Nanos) -> io::Result<OwnedFd> {
    const SOFTWARE: u64 = 1;
    const TASK_CLOCK: u64 = 1;
    const EXCLUDE_KERNEL_AND_HYPERVISOR: u64 = 3 << 5;
    const CLOSE_ON_EXEC: usize = 8;
    const F_SETSIG: c_int = 10;
    const F_SETOWN_EX: c_int = 15;
    const F_OWNER_TID: c_int = 0;
    // The first version of `perf_event_attr`: type and size, config, period, and three words on, the flags.
    let attributes =
        [SOFTWARE | 64 << 32, TASK_CLOCK, every.max(20 * MICRO), 0, 0, EXCLUDE_KERNEL_AND_HYPERVISOR, 0, 0];
    // SAFETY: the calls get pointers to live values of the kernel's layout, and the descriptor is new.
    unsafe {
        let fd =
            check(libc::syscall(libc::SYS_perf_event_open, &attributes, 0, -1, -1, CLOSE_ON_EXEC) as c_int)?;
        let event = OwnedFd::from_raw_fd(fd);
        check(libc::fcntl(fd, F_SETSIG, SIGNAL))?;
        check(libc::fcntl(fd, F_SETOWN_EX, &[F_OWNER_TID, ThreadProbe::current().id()]))?;
        check(libc::fcntl(fd, libc::F_SETFL, libc::O_ASYNC))?;
        Ok(event)
    }
}

unsafe extern "C" fn on_signal(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(Some(setup)) = SETUP.get() else { return };
    // SAFETY: the kernel passes a valid context.
    let interrupted = unsafe { &*context.cast::<ucontext_t>() };
    #[cfg(target_arch = "x86_64")]
    let [at, stack_pointer] =
        [libc::REG_RIP, libc::REG_RSP].map(|name| interrupted.uc_mcontext.gregs[name as usize] as usize);
    #[cfg(target_arch = "aarch64")]
    let [at, stack_pointer] = [interrupted.uc_mcontext.pc as usize, interrupted.uc_mcontext.sp as usize];

    // SAFETY: the frame has the 512 bytes of `fxsave`, in which the kernel lists its features at this offset.
    #[cfg(target_arch = "x86_64")]
    if unsafe { vector_state(context.cast()).read().byte_add(472).cast::<u64>().read() } & TILE_DATA != 0 {
        return;
    }

    // The kernel's frame reaches from these two structures to the top of the signal stack.
    let signal_stack = interrupted.uc_stack.ss_sp.addr();
    let frame = info.addr().min(context.addr())..signal_stack + interrupted.uc_stack.ss_size;
    if !setup.code.iter().any(|code| code.contains(&at)) || !(signal_stack..frame.end).contains(&frame.start)
    {
        return;
    }
    let shift = (stack_pointer - RED_ZONE).wrapping_sub(frame.end) & !(FRAME_ALIGNMENT - 1);
    let copy = frame.start.wrapping_add(shift);
    let mask = Mask::of(&interrupted.uc_sigmask);
    // A later handler of the program's may have called this one, and expects it to return.
    if !is_handler(action_of(SIGNAL).sa_sigaction)
        || !(setup.hooks.may_switch)(copy..stack_pointer, mask)
        || could_be_a_handlers(mask, setup.hooks)
    {
        return;
    }
    // SAFETY: `may_switch` has found that range within the goroutine's stack, which is unused below its red zone.
    unsafe {
        ptr::with_exposed_provenance_mut::<u8>(copy)
            .copy_from(context.cast::<u8>().with_addr(frame.start), frame.len());
        let context = ptr::with_exposed_provenance_mut(context.addr().wrapping_add(shift));
        relocate(context, shift);
        leave_signal_stack(copy, context)
    }
}

/// Whether code that runs with this mask may be a signal's handler on the goroutine's stack. The scheduler's record of
/// the mask cannot rule that out, since the program may have unblocked the signal where gmp does not see it.
fn could_be_a_handlers(mask: Mask, hooks: Hooks) -> bool {
    // Asking about the C library's own signals would change errno.
    let blocked = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX()).filter(|&signal| mask.has(signal));
    blocked.filter(|&signal| !(hooks.is_fatal)(signal)).map(action_of).any(|action| {
        let has_handler = action.sa_sigaction > libc::SIG_IGN || action.sa_flags & libc::SA_RESETHAND != 0;
        has_handler && action.sa_flags & libc::SA_ONSTACK == 0
    })
}

/// The pointer to the vector registers. It follows the 23 general ones, and the bindings for musl give it no name.
#[cfg(target_arch = "x86_64")]
fn vector_state(context: *mut ucontext_t) -> *mut *mut c_void {
    context.wrapping_byte_add(mem::offset_of!(ucontext_t, uc_mcontext) + 23 * 8).cast()
}

/// Mends the pointer that a moved frame has into itself.
///
/// # Safety
/// `context` is that of a whole frame, which has been moved by `shift`.
unsafe fn relocate(context: *mut ucontext_t, shift: usize) {
    // SAFETY: the caller's promise.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        vector_state(context).write(vector_state(context).read().wrapping_byte_add(shift));
    }
    // SAFETY: the caller's promise. Records follow the general registers, each with a magic number and its size,
    // up to an empty one. The kernel's `asm/sigcontext.h` describes them.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        const EXTRA_SPACE: u32 = 0x4558_5401;
        let mut record = (&raw mut (*context).uc_mcontext.pstate).add(2).cast::<[u32; 2]>();
        while let [magic @ 1..=u32::MAX, size] = record.read() {
            if magic == EXTRA_SPACE {
                let address = record.add(1).cast::<usize>();
                address.write(address.read().wrapping_add(shift));
            }
            record = record.byte_add(size as usize);
        }
    }
}

/// Calls [`switch`] below the moved frame, and then returns from the signal through that frame.
///
/// # Safety
/// `frame` is the start of a whole signal frame, with unused stack below it, and `context` is its context.
#[inline(never)]
unsafe fn leave_signal_stack(frame: usize, context: *mut ucontext_t) -> ! {
    stacks::end_backtraces();
    stacks::keep_unwind_information();
    // SAFETY: the caller's promise. `rt_sigreturn` finds the frame at the stack pointer. The handler has blocked no
    // signal, and the kernel tells by the stack pointer alone whether the signal stack is in use.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov rsp, {}", "call {}", "mov eax, {}", "syscall",
            in(reg) frame, sym switch, const libc::SYS_rt_sigreturn, in("rdi") context, options(noreturn));
        #[cfg(target_arch = "aarch64")]
        asm!("mov sp, {}", "bl {}", "mov x8, {}", "svc 0",
            in(reg) frame, sym switch, const libc::SYS_rt_sigreturn, in("x0") context, options(noreturn));
    }
}

unsafe extern "C" fn switch(context: *mut ucontext_t) {
    let Some(Some(setup)) = SETUP.get() else { return };
    // SAFETY: the goroutine's own errno, and the moved frame. `sigreturn` also sets the thread's signal stack and
    // mask, so those must become the ones of the thread that has resumed the goroutine. With signals blocked, no
    // further preemption can change that thread.
    unsafe {
        let errno = *libc::__errno_location();
        (setup.hooks.switch)();
        Mask::block_all().write_to(&raw mut (*context).uc_sigmask);
        libc::sigaltstack(ptr::null(), &raw mut (*context).uc_stack);
        *libc::__errno_location() = errno;
    }
}
