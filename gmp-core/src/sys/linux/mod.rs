//! Linux.

mod cgroup;
pub(super) mod memory;
#[cfg(not(loom))]
pub(crate) mod preempt;
mod probe;
pub(super) mod proc;
#[cfg(not(loom))]
pub(crate) mod sample;
mod seccomp;

pub(crate) use cgroup::cpu_quota;
pub(crate) use probe::{ThreadProbe, has_children};
pub(crate) use seccomp::{allows_common_calls, trust_filters};

pub(super) use libc::__errno_location as errno;

use super::check;
use super::common::Fault;
use core::sync::atomic::AtomicI32;
use libc::c_int;
use mio::unix::SourceFd;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{io, mem, ptr};

/// Why a fault was raised. `None` if the signal was sent instead.
///
/// # Safety
/// The arguments are those of a handler with SA_SIGINFO.
pub(super) unsafe fn fault_of(info: *mut libc::siginfo_t, context: *mut libc::c_void) -> Option<Fault> {
    // SAFETY: the caller's promise. A handler that passes a signal on may leave either out.
    let (info, stack_pointer) = unsafe { (info.as_ref()?, interrupted_stack_pointer(context)) };
    match (info.si_code, stack_pointer) {
        (..=0, _) => None,
        (libc::SI_KERNEL, Some(stack_pointer)) => Some(Fault::Unexplained { stack_pointer }),
        // SAFETY: a fault has an address.
        _ => Some(Fault::Access(unsafe { info.si_addr() }.addr())),
    }
}

/// # Safety
/// `context` is null, or that of a handler with SA_SIGINFO.
pub(super) unsafe fn interrupted_stack_pointer(context: *mut libc::c_void) -> Option<usize> {
    // SAFETY: the caller's promise.
    let registers =
        unsafe { &(*ptr::NonNull::new(context)?.cast::<libc::ucontext_t>().as_ptr()).uc_mcontext };
    #[cfg(target_arch = "x86_64")]
    return Some(registers.gregs[libc::REG_RSP as usize] as usize);
    #[cfg(target_arch = "aarch64")]
    return Some(registers.sp as usize);
}

/// Grows the table of descriptors ahead of need. Each time that a process with threads outgrows it, the
/// kernel holds up every call that opens a descriptor for an RCU grace period, some 10 ms.
pub(super) fn reserve_descriptors() {
    /// The table then takes 128 KiB.
    const ROOM: libc::rlim_t = 16_384;
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    let Ok((file, _)) = thread_waker() else { return };
    // SAFETY: a valid out-pointer, and the copy is a new descriptor, which is closed at once.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        let highest = limit.rlim_cur.min(ROOM) as c_int - 1;
        if let Ok(copy) = check(libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, highest)) {
            libc::close(copy);
        }
    }
}

pub(super) fn register_process_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) && process_barrier()
}

pub(super) fn process_barrier() -> bool {
    membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED)
}

fn membarrier(command: c_int) -> bool {
    // SAFETY: a call without pointers.
    seccomp::allows_common_calls() && unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Stops the kernel from adding 50 µs to this thread's short sleeps, or gives it back the slack that the program has.
/// Threads and child processes inherit the setting.
pub(crate) fn sharpen_timers(sharp: bool) {
    const SHARP: c_int = 1_000;
    /// What a thread had before it was sharpened, or 0.
    static USUAL: AtomicI32 = AtomicI32::new(0);
    // SAFETY: calls without pointers.
    let set = |slack: c_int| unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, slack as libc::c_ulong) };
    if !seccomp::allows_common_calls() {
        return;
    }
    // SAFETY: as above.
    match (sharp, unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }, USUAL.load(Relaxed)) {
        (true, slack, _) if slack > SHARP => _ = (USUAL.store(slack, Relaxed), set(SHARP)),
        (false, SHARP, usual @ 1..) => _ = set(usual),
        _ => {}
    }
}

/// Asks for the shortest time slice. That gives the thread no more CPU time, but from Linux 6.12 on it
/// runs as it wakes, ahead of threads that are computing. Threads that it starts do not inherit this.
pub(crate) fn ask_for_prompt_wakeups() {
    if !seccomp::allows_rare_calls() {
        return;
    }
    // SAFETY: all-zero is a valid value, and both calls are told its size.
    unsafe {
        let (mut attributes, size) = (mem::zeroed::<libc::sched_attr>(), size_of::<libc::sched_attr>());
        let known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        // Resetting would also cost new threads a raised priority.
        if known && attributes.sched_policy == libc::SCHED_OTHER as u32 && attributes.sched_nice >= 0 {
            attributes.sched_runtime = 100_000;
            attributes.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

pub(crate) fn current_cpu() -> Option<usize> {
    // SAFETY: a call without pointers.
    unsafe { libc::sched_getcpu() }.try_into().ok()
}

/// The CPU that handled the last packet for `fd`, if that is a socket which has had one.
pub(crate) fn incoming_cpu(fd: BorrowedFd<'_>) -> Option<usize> {
    let (mut cpu, mut len): (c_int, libc::socklen_t) = (-1, 4);
    // SAFETY: `len` is the size of `cpu`, which a failure leaves alone.
    unsafe {
        libc::getsockopt(
            fd.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_INCOMING_CPU,
            (&raw mut cpu).cast(),
            &mut len,
        )
    };
    cpu.try_into().ok()
}

/// The calling thread's stack.
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    // SAFETY: `attributes` is read and destroyed only after it has been filled in.
    unsafe {
        let (mut attributes, mut start, mut len) = (mem::zeroed(), ptr::null_mut(), 0);
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) != 0 {
            return None;
        }
        libc::pthread_attr_getstack(&attributes, &mut start, &mut len);
        libc::pthread_attr_destroy(&mut attributes);
        Some(start.addr()..start.addr() + len)
    }
}

pub(super) fn thread_waker() -> io::Result<(File, Option<File>)> {
    // SAFETY: the descriptor is new, so nobody else owns it.
    unsafe { Ok((File::from_raw_fd(check(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))?), None)) }
}

pub(super) fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> c_int {
    let timeout = timeout.map(timespec);
    let timeout = timeout.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the pointers are to live values of the right length, or null.
    unsafe { libc::ppoll(fds.as_mut_ptr(), fds.len() as _, timeout, ptr::null()) }
}

fn timespec(duration: Duration) -> libc::timespec {
    let tv_sec = duration.as_secs().try_into().unwrap_or(i64::MAX);
    libc::timespec { tv_sec, tv_nsec: duration.subsec_nanos().into() }
}

/// Ends a poll at a precise time; epoll's own timeout counts in milliseconds.
pub(crate) struct Alarm(OwnedFd);

impl Alarm {
    pub(crate) fn new(registry: &mio::Registry, token: mio::Token) -> io::Result<Self> {
        let flags = libc::TFD_CLOEXEC | libc::TFD_NONBLOCK;
        // SAFETY: the descriptor is new, so nobody else owns it.
        let timer =
            unsafe { OwnedFd::from_raw_fd(check(libc::timerfd_create(libc::CLOCK_MONOTONIC, flags))?) };
        registry.register(&mut SourceFd(&timer.as_raw_fd()), token, mio::Interest::READABLE)?;
        Ok(Self(timer))
    }

    /// Replaces the setting, unless a filter refuses. Each expiry is a new edge, so the timer is never read.
    pub(crate) fn set(&self, after: Option<Duration>) -> io::Result<()> {
        let after = after.map_or(Duration::ZERO, |after| after.max(Duration::from_nanos(1)));
        let setting = libc::itimerspec { it_interval: timespec(Duration::ZERO), it_value: timespec(after) };
        // SAFETY: a live timer and a valid setting.
        check(unsafe { libc::timerfd_settime(self.0.as_raw_fd(), 0, &setting, ptr::null_mut()) }).map(drop)
    }
}

/// If `fd` is a TCP socket that is delaying an acknowledgement, has that sent.
pub(crate) fn acknowledge_now(fd: std::os::fd::RawFd) {
    let on: c_int = 1;
    // SAFETY: the length is that of `on`. Any other descriptor refuses the option.
    unsafe { libc::setsockopt(fd, libc::IPPROTO_TCP, libc::TCP_QUICKACK, (&raw const on).cast(), 4) };
}
