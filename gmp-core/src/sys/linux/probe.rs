//! Asking the kernel what another thread is doing.

use crate::clock::Nanos;

pub(crate) struct ThreadProbe {
    id: libc::c_long,
    clock: libc::clockid_t,
}

impl ThreadProbe {
    /// A probe of the calling thread.
    pub(crate) fn current() -> Self {
        let mut clock = 0;
        // SAFETY: a live thread and a valid out-pointer; `gettid` takes nothing.
        let id = unsafe {
            libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock);
            libc::syscall(libc::SYS_gettid)
        };
        Self { id, clock }
    }

    /// The CPU time that the thread has used.
    pub(crate) fn cpu_time(&self) -> Option<Nanos> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: a valid out-pointer.
        let known = unsafe { libc::clock_gettime(self.clock, &mut time) } == 0;
        known.then(|| time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos)
    }

    /// Whether the thread is waiting in the kernel, as opposed to running or waiting for a CPU.
    /// Unknown without `/proc`, or without a spare descriptor.
    pub(crate) fn is_asleep(&self) -> Option<bool> {
        let stat = std::fs::read(format!("/proc/self/task/{}/stat", self.id)).ok()?;
        // The state follows the name, which is in parentheses and may contain anything.
        let state = stat.get(stat.iter().rposition(|&byte| byte == b')')? + 2)?;
        Some(matches!(state, b'S' | b'D'))
    }
}
