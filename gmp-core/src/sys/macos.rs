//! macOS.

pub(super) use libc::__error as errno;

use super::check;
use super::common::Fault;
use crate::clock::Nanos;
use libc::c_int;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;
use std::{io, mem, ptr};

/// None of Linux's advice exists here, and none of its limits. Each contract is as on Linux.
pub(super) mod memory {
    use crate::sys::common::Room;
    use std::ops::Range;

    pub(in crate::sys) const MAP_STACK: libc::c_int = 0;

    pub(in crate::sys) unsafe fn keep_sparse(_: &Range<usize>) {}

    pub(in crate::sys) unsafe fn release(range: &Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { libc::madvise(range.start as *mut _, range.len(), libc::MADV_FREE) };
    }

    pub(crate) fn set_dumped(_: &Range<usize>, _: bool) -> bool {
        false
    }

    pub(crate) unsafe fn set_inherited(_: &Range<usize>, _: bool) -> bool {
        false
    }

    pub(crate) unsafe fn install_guard_marker(_: &Range<usize>) -> bool {
        false
    }

    pub(crate) fn can_prepare_in_bulk() -> bool {
        false
    }

    pub(crate) unsafe fn prepare_in_bulk(
        _: impl Iterator<Item = Range<usize>>,
        _: impl Iterator<Item = Range<usize>>,
    ) -> bool {
        false
    }

    pub(crate) unsafe fn is_inaccessible(_: usize) -> bool {
        false
    }

    pub(crate) fn mapping_limit() -> usize {
        usize::MAX
    }

    pub(crate) fn count_mappings() -> Option<usize> {
        None
    }

    pub(crate) fn room(_: usize, _: usize) -> Room {
        Room::default()
    }
}

/// # Safety
/// As on Linux.
pub(super) unsafe fn fault_of(info: *mut libc::siginfo_t, _: *mut libc::c_void) -> Option<Fault> {
    // SAFETY: the caller's promise.
    unsafe { info.as_ref() }.map(|info| Fault::Access(info.si_addr.addr()))
}

/// std's signal stacks are large enough here, so nothing needs it.
///
/// # Safety
/// As on Linux.
pub(super) unsafe fn interrupted_stack_pointer(_: *mut libc::c_void) -> Option<usize> {
    None
}

pub(super) fn register_process_barrier() -> bool {
    false
}

pub(super) fn process_barrier() -> bool {
    false
}

pub(crate) fn trust_filters() {}

pub(crate) fn ask_for_prompt_wakeups() {}

pub(crate) fn current_cpu() -> Option<usize> {
    None
}

pub(crate) fn incoming_cpu(_: std::os::fd::BorrowedFd<'_>) -> Option<usize> {
    None
}

pub(super) fn reserve_descriptors() {}

pub(crate) fn acknowledge_now(_: std::os::fd::RawFd) {}

pub(crate) fn sharpen_timers(_: bool) {}

pub(crate) fn allows_common_calls() -> bool {
    true
}

/// The calling thread's stack.
pub(crate) fn stack_bounds() -> Option<Range<usize>> {
    // SAFETY: queries about a live thread.
    unsafe {
        let end = libc::pthread_get_stackaddr_np(libc::pthread_self()).addr();
        Some(end - libc::pthread_get_stacksize_np(libc::pthread_self())..end)
    }
}

pub(super) fn thread_waker() -> io::Result<(File, Option<File>)> {
    let (reader, writer) = UnixStream::pair()?;
    reader.set_nonblocking(true)?;
    writer.set_nonblocking(true)?;
    Ok((OwnedFd::from(reader).into(), Some(OwnedFd::from(writer).into())))
}

pub(super) fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> c_int {
    let ms = timeout.map_or(-1, |left| left.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX));
    // SAFETY: the pointer and length are a live slice's.
    unsafe { libc::poll(fds.as_mut_ptr(), fds.len() as _, ms) }
}

/// Ends a poll at a precise time, as a timer on the poller's own kqueue.
pub(crate) struct Alarm(mio::Registry, mio::Token);

impl Alarm {
    pub(crate) fn new(registry: &mio::Registry, token: mio::Token) -> io::Result<Self> {
        Ok(Self(registry.try_clone()?, token))
    }

    /// Replaces the setting.
    pub(crate) fn set(&self, after: Option<Duration>) -> io::Result<()> {
        let change = libc::kevent {
            ident: 0,
            filter: libc::EVFILT_TIMER,
            flags: if after.is_some() { libc::EV_ADD | libc::EV_ONESHOT } else { libc::EV_DELETE },
            fflags: libc::NOTE_NSECONDS,
            data: after.unwrap_or_default().min(Duration::from_secs(86_400)).as_nanos() as isize,
            udata: self.1.0 as *mut _,
        };
        // SAFETY: one valid change, and no room for events. Deleting an expired timer fails harmlessly.
        _ = check(unsafe { libc::kevent(self.0.as_raw_fd(), &change, 1, ptr::null_mut(), 0, ptr::null()) });
        Ok(())
    }
}

/// Asks the kernel what another thread is doing.
/// No child depends on the thread that started it.
pub(crate) fn has_children() -> bool {
    false
}

pub(crate) fn cpu_quota() -> io::Result<Option<usize>> {
    Ok(None)
}

#[derive(Clone, Copy)]
pub(crate) struct ThreadProbe(libc::mach_port_t);

impl ThreadProbe {
    pub(crate) fn current() -> Self {
        // SAFETY: a query about a live thread.
        Self(unsafe { libc::pthread_mach_thread_np(libc::pthread_self()) })
    }

    pub(crate) fn number(&self) -> Option<super::threads::ThreadId> {
        None
    }

    pub(crate) fn allowed_cpus(&self) -> Option<usize> {
        std::thread::available_parallelism().ok().map(usize::from)
    }

    pub(crate) fn id(&self) -> i32 {
        self.0 as i32
    }

    pub(crate) fn cpu_time(&self) -> Option<Nanos> {
        let nanos = |time: libc::time_value_t| {
            time.seconds as Nanos * 1_000_000_000 + time.microseconds as Nanos * 1000
        };
        self.info().map(|info| nanos(info.user_time) + nanos(info.system_time))
    }

    pub(crate) fn is_asleep(&self) -> Option<bool> {
        self.info().map(|info| info.run_state != libc::TH_STATE_RUNNING)
    }

    fn info(&self) -> Option<libc::thread_basic_info> {
        let (flavor, mut count) = (libc::THREAD_BASIC_INFO as _, libc::THREAD_BASIC_INFO_COUNT);
        // SAFETY: all-zero is a valid value, and `count` is its size.
        unsafe {
            let mut info: libc::thread_basic_info = mem::zeroed();
            (libc::thread_info(self.0, flavor, (&raw mut info).cast(), &mut count) == 0).then_some(info)
        }
    }
}
