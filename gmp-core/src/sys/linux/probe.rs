//! Asking the kernel what another thread is doing.

use crate::clock::Nanos;
use std::ffi::CStr;
use std::fs::File;
use std::io::{Read, Write};
use std::num::NonZero;

/// With or without an `Option` it is one aligned word, so an `AtomicCell` of it takes none of the locks that crossbeam
/// shares with the program.
#[derive(Clone, Copy)]
#[repr(align(8))]
pub(crate) struct ThreadProbe {
    id: NonZero<libc::pid_t>,
    clock: libc::clockid_t,
}

const _: () = assert!(crossbeam_utils::atomic::AtomicCell::<Option<ThreadProbe>>::is_lock_free());

impl ThreadProbe {
    /// A probe of the calling thread.
    pub(crate) fn current() -> Self {
        let mut clock = 0;
        // SAFETY: a live thread and a valid out-pointer; `gettid` takes nothing.
        let id = unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock);
            libc::syscall(libc::SYS_gettid)
        };
        Self { id: NonZero::new(id as libc::pid_t).expect("a thread's id is positive"), clock }
    }

    /// How many CPUs the thread may run on.
    pub(crate) fn allowed_cpus(&self) -> Option<usize> {
        let mut mask = [0u64; 128];
        // SAFETY: the call is told the mask's size.
        let status =
            unsafe { libc::sched_getaffinity(self.id(), size_of_val(&mask), mask.as_mut_ptr().cast()) };
        Some(mask.iter().map(|word| word.count_ones() as usize).sum())
            .filter(|&count| status == 0 && count > 0)
    }

    /// Its number in `sys::threads`.
    pub(crate) fn number(&self) -> Option<crate::sys::threads::ThreadId> {
        Some(self.id())
    }

    /// The kernel's number for the thread.
    pub(crate) fn id(&self) -> i32 {
        self.id.get()
    }

    pub(super) fn cpu_clock(&self) -> libc::clockid_t {
        self.clock
    }

    /// The CPU time that the thread has used.
    pub(crate) fn cpu_time(&self) -> Option<Nanos> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: a valid out-pointer.
        let known = unsafe { libc::clock_gettime(self.clock, &mut time) } == 0;
        known.then(|| time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos)
    }

    /// Whether the thread is waiting in the kernel, as opposed to running or waiting for a CPU.
    /// Unknown without `/proc`, or without a spare descriptor. It does not allocate.
    pub(crate) fn is_asleep(&self) -> Option<bool> {
        let (mut path, mut start) = ([0; 64], [0; 64]);
        write!(&mut path[..], "/proc/self/task/{}/stat", self.id).ok()?;
        let mut file = File::open(CStr::from_bytes_until_nul(&path).ok()?.to_str().ok()?).ok()?;
        let stat = file.read(&mut start).map(|len| &start[..len]).ok()?;
        // The state follows the name, which is in parentheses and may contain anything.
        let state = stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2)?;
        Some(matches!(state, b'S' | b'D'))
    }
}

/// Whether the calling thread's end could harm a child process. One that has set `PR_SET_PDEATHSIG` is signalled
/// when the thread that started it ends, not its process. True if the kernel will not say.
pub(crate) fn has_children() -> bool {
    let any_state = libc::WEXITED | libc::__WALL;
    let only_look = libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD;
    // SAFETY: all-zero is a valid value, which the call only fills in.
    let status = unsafe { libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), any_state | only_look) };
    !crate::sys::check(status).is_err_and(|error| error.raw_os_error() == Some(libc::ECHILD))
}

/// Whether the thread with this number is known to block `signal`.
pub(super) fn blocks_signal(thread: i32, signal: libc::c_int) -> bool {
    let status = std::fs::read(format!("/proc/self/task/{thread}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status); // a thread's name may be any bytes
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigBlk:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 != 0)
}
