//! Sending a signal to one thread, keeping it for a goroutine that is on none, and learning what is pending.
//!
//! A signal handler may use all of this but [`Arrivals`] and [`has_own_pending`].

use super::memory;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};
use libc::c_int;
use std::ptr;
use std::sync::OnceLock;

/// The kernel merges the repeats of a signal below this one, and queues those of the others.
const FIRST_QUEUED: c_int = 32;
/// How many signals one goroutine's queue holds.
const MOST_QUEUED: u32 = 4096;

/// A signal, and the value that `pthread_sigqueue` has given it.
#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub number: c_int,
    pub value: Option<usize>,
}

/// Sends a signal to the virtual thread whose thread-locals lie so far from the caller's, and returns an error number.
/// The last argument is the C library's way to send it.
pub(crate) type Route = unsafe fn(isize, Signal, &dyn Fn() -> c_int) -> c_int;

/// It is set where calls are intercepted.
pub(crate) static ROUTE: OnceLock<Route> = OnceLock::new();

/// The signals that wait for a goroutine. Its user has a lock around each call.
pub(crate) struct Posted {
    /// A bit for each signal that needs no place in the queue.
    plain: AtomicU64,
    newest: AtomicPtr<Queued>,
    length: AtomicU32,
}

/// Each has a page to itself, since its sender may not use the allocator.
struct Queued {
    signal: Signal,
    next: *mut Queued,
}

impl Posted {
    pub(crate) const fn new() -> Self {
        Self { plain: AtomicU64::new(0), newest: AtomicPtr::new(ptr::null_mut()), length: AtomicU32::new(0) }
    }

    /// Returns an error number.
    pub(crate) fn add(&self, signal: Signal) -> c_int {
        if signal.number < FIRST_QUEUED && signal.value.is_none() {
            self.plain.fetch_or(1 << signal.number, Relaxed);
            return 0;
        }
        let has_room = self.length.load(Relaxed) < MOST_QUEUED;
        let Some(Ok(page)) = has_room.then(|| memory::reserve(memory::page_size(), 0)) else {
            return libc::EAGAIN;
        };
        // SAFETY: the page is new.
        unsafe {
            if memory::protect(&page, false).is_err() {
                _ = memory::unreserve(&page);
                return libc::EAGAIN;
            }
            let queued = ptr::with_exposed_provenance_mut::<Queued>(page.start);
            queued.write(Queued { signal, next: self.newest.swap(queued, Relaxed) });
        }
        self.length.fetch_add(1, Relaxed);
        0
    }

    /// Sends them all to `thread`, in their order.
    pub(crate) fn send_to(&self, thread: i32) {
        let plain = self.plain.swap(0, Relaxed);
        for number in (1..FIRST_QUEUED).filter(|number| plain >> number & 1 == 1) {
            Signal { number, value: None }.send_to(thread);
        }
        self.length.store(0, Relaxed);
        let (mut newest, mut oldest) = (self.newest.swap(ptr::null_mut(), Relaxed), ptr::null_mut());
        // SAFETY: each is a page from `add`, which only this list leads to.
        unsafe {
            while !newest.is_null() {
                (newest, oldest) = (ptr::replace(&raw mut (*newest).next, oldest), newest);
            }
            while !oldest.is_null() {
                let Queued { signal, next } = oldest.read();
                _ = memory::unreserve(&(oldest.addr()..oldest.addr() + memory::page_size()));
                signal.send_to(thread);
                oldest = next;
            }
        }
    }
}

#[cfg(target_os = "linux")]
pub(crate) use linux::{Arrivals, has_own_pending, is_initial_thread, is_valid};
#[cfg(not(target_os = "linux"))]
pub(crate) use other::{Arrivals, has_own_pending, is_initial_thread, is_valid};

#[cfg(target_os = "linux")]
mod linux {
    use super::{FIRST_QUEUED, Signal, c_int};
    use crate::sys::check;
    use crate::sys::signals::Mask;
    use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
    use std::{io, mem};

    impl Signal {
        /// Sends it to a kernel thread of this process, and returns an error number.
        pub(crate) fn send_to(self, thread: i32) -> c_int {
            // SAFETY: the second call gets a whole `siginfo_t`: number, error, code, sender, user and value.
            let result = unsafe {
                let (process, number) = (libc::getpid(), self.number);
                match self.value {
                    None => libc::syscall(libc::SYS_tgkill, process, thread, number),
                    Some(value) => {
                        let head = [number, 0, libc::SI_QUEUE, 0, process, libc::getuid() as c_int];
                        #[repr(C)]
                        struct Info([c_int; 6], usize, [usize; 12]);
                        let info = Info(head, value, [0; 12]);
                        libc::syscall(libc::SYS_rt_tgsigqueueinfo, process, thread, number, &raw const info)
                    }
                }
            };
            check(result as c_int).err().and_then(|error| error.raw_os_error()).unwrap_or(0)
        }
    }

    /// False too for the signals that the C library keeps for itself.
    pub(crate) fn is_valid(number: c_int) -> bool {
        (1..FIRST_QUEUED).contains(&number) || (libc::SIGRTMIN()..=libc::SIGRTMAX()).contains(&number)
    }

    pub(crate) fn is_initial_thread() -> bool {
        // SAFETY: neither takes a pointer.
        unsafe { libc::syscall(libc::SYS_gettid) == libc::getpid().into() }
    }

    /// The signals that the caller blocks, and that are pending for it or for the process.
    fn pending() -> Mask {
        // SAFETY: all-zero is a valid set, which the call fills in.
        unsafe {
            let mut set = mem::zeroed();
            libc::sigpending(&mut set);
            Mask::of(&set)
        }
    }

    /// Whether a signal that the calling kernel thread blocks may be pending for it alone. It does not allocate.
    pub(crate) fn has_own_pending() -> bool {
        use io::Read;
        const NONE: &[u8] = b"\nSigPnd:\t0000000000000000\n";
        #[inline(never)]
        fn status_shows_none() -> io::Result<bool> {
            let mut status = [0; 2048];
            let length = std::fs::File::open("/proc/thread-self/status")?.read(&mut status)?;
            Ok(status[..length].windows(NONE.len()).any(|line| line == NONE))
        }
        pending() != Mask::NONE && !status_shows_none().unwrap_or(false)
    }

    /// Tells of each signal that becomes pending for the process, and takes none.
    pub(crate) struct Arrivals {
        poll: mio::Poll,
        _signals: OwnedFd,
    }

    impl Arrivals {
        pub(crate) fn new() -> io::Result<Self> {
            // SAFETY: the set is filled before it is read, and the descriptor is new.
            let signals = unsafe {
                let mut all = mem::zeroed();
                libc::sigfillset(&mut all);
                OwnedFd::from_raw_fd(check(libc::signalfd(-1, &all, libc::SFD_CLOEXEC))?)
            };
            let (poll, number) = (mio::Poll::new()?, signals.as_raw_fd());
            let source = &mut mio::unix::SourceFd(&number);
            poll.registry().register(source, mio::Token(0), mio::Interest::READABLE)?;
            Ok(Self { poll, _signals: signals })
        }

        /// Waits for the next, and returns all that are pending. The caller blocks every signal.
        pub(crate) fn next(&mut self) -> io::Result<Mask> {
            match self.poll.poll(&mut mio::Events::with_capacity(1), None) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
                _ => Ok(pending()),
            }
        }
    }
}

/// Goroutines are real threads there, and have the kernel's own signals.
#[cfg(not(target_os = "linux"))]
mod other {
    use super::{Signal, c_int};
    use crate::sys::signals::Mask;
    use std::io;

    impl Signal {
        pub(crate) fn send_to(self, _: i32) -> c_int {
            libc::ENOSYS
        }
    }

    pub(crate) fn is_valid(_: c_int) -> bool {
        false
    }

    pub(crate) fn is_initial_thread() -> bool {
        false
    }

    pub(crate) fn has_own_pending() -> bool {
        false
    }

    pub(crate) enum Arrivals {}

    impl Arrivals {
        pub(crate) fn new() -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub(crate) fn next(&mut self) -> io::Result<Mask> {
            match *self {}
        }
    }
}
