//! Runtimes that intercept, and ways to see where their goroutines wait.

use crate::support::{eventually, watchdog};
use gmp::{Interception, Runtime};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

pub const MS: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn runtime(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).virtual_threads(true).intercept(true).build().unwrap()
}

/// Runs `body` as a virtual thread on a runtime of its own, under the watchdog.
pub fn run<T: Send>(procs: usize, body: impl FnOnce() -> T + Send) -> T {
    watchdog(|| runtime(procs).run(body))
}

/// Whether the calling virtual thread's calls park. They must, wherever it is not a real thread.
pub fn is_on() -> bool {
    let is_on = gmp::stats().interception == Interception::On;
    assert_eq!(is_on, !crate::support::on_real_threads(), "{:?}", gmp::stats().interception);
    is_on
}

/// How many goroutines of the caller's runtime have a heading that `matches`.
pub fn count_in_dump(matches: impl Fn(&str) -> bool) -> usize {
    let count = |heading: &str| heading.split(' ').next().and_then(|count| count.parse().ok()).unwrap_or(1);
    gmp::dump().to_string().lines().filter(|line| line.contains(" [") && matches(line)).map(count).sum()
}

/// Returns once `count` goroutines are parked in `call`. Where none can be, it only gives them time to begin.
#[track_caller]
pub fn until_parked(count: usize, call: &str) {
    if !is_on() {
        return gmp::sleep(30 * MS);
    }
    let state = format!("[{call}()");
    let is_parked = |heading: &str| heading.contains(&state) && !heading.contains("holding");
    eventually(&format!("{count} are parked in {call}"), || count_in_dump(is_parked) == count);
}

pub fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap()
}

/// A call's result, or its `errno`.
pub fn outcome<T>(result: T) -> Result<usize, i32>
where
    usize: TryFrom<T>,
{
    usize::try_from(result).map_err(|_| errno())
}

/// Takes a descriptor that a call has just made.
#[track_caller]
pub fn owned(fd: i32) -> OwnedFd {
    outcome(fd).unwrap();
    // SAFETY: nobody else has it.
    unsafe { OwnedFd::from_raw_fd(fd) }
}

pub fn read(fd: i32, buffer: &mut [u8]) -> Result<usize, i32> {
    // SAFETY: the buffer has that size.
    outcome(unsafe { libc::read(fd, buffer.as_mut_ptr().cast(), buffer.len()) })
}

pub fn write(fd: i32, bytes: &[u8]) -> Result<usize, i32> {
    // SAFETY: the buffer has that size.
    outcome(unsafe { libc::write(fd, bytes.as_ptr().cast(), bytes.len()) })
}

pub fn set_nonblocking(fd: i32, on: bool) {
    // SAFETY: it reads that number.
    outcome(unsafe { libc::ioctl(fd, libc::FIONBIO, &i32::from(on)) }).unwrap();
}

pub fn is_nonblocking(fd: i32) -> bool {
    // SAFETY: it takes no pointer.
    unsafe { libc::fcntl(fd, libc::F_GETFL) & libc::O_NONBLOCK != 0 }
}

/// Writes zeros until there is no room, and returns how many.
pub fn fill(fd: i32) -> usize {
    let was_nonblocking = is_nonblocking(fd);
    set_nonblocking(fd, true);
    let written = std::iter::from_fn(|| write(fd, &[0; 4096]).ok()).sum();
    set_nonblocking(fd, was_nonblocking);
    written
}

pub fn eventfd() -> OwnedFd {
    // SAFETY: it takes no pointer.
    owned(unsafe { libc::eventfd(0, libc::EFD_CLOEXEC) })
}

/// An epoll set that watches `fd`.
pub fn epoll(fd: i32, events: i16) -> Result<OwnedFd, i32> {
    let mut event = libc::epoll_event { events: events as u32, u64: 7 };
    // SAFETY: the event is a live one.
    unsafe {
        let set = owned(libc::epoll_create1(libc::EPOLL_CLOEXEC));
        outcome(libc::epoll_ctl(set.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut event)).map(|_| set)
    }
}

/// A terminal in raw mode, and its master side.
pub fn terminal() -> (OwnedFd, OwnedFd) {
    let flags = libc::O_RDWR | libc::O_NOCTTY | libc::O_CLOEXEC;
    // SAFETY: all zeros is a `termios`, and the other calls take no pointer.
    unsafe {
        let master = owned(libc::posix_openpt(flags));
        libc::unlockpt(master.as_raw_fd());
        let terminal = owned(libc::ioctl(master.as_raw_fd(), libc::TIOCGPTPEER, flags));
        let mut settings = std::mem::zeroed();
        libc::tcgetattr(terminal.as_raw_fd(), &mut settings);
        libc::cfmakeraw(&mut settings);
        libc::tcsetattr(terminal.as_raw_fd(), libc::TCSANOW, &settings);
        (terminal, master)
    }
}

/// A file without a name, that holds `bytes`.
pub fn file_of(bytes: &[u8]) -> std::fs::File {
    // SAFETY: the name is a C string.
    let file = std::fs::File::from(owned(unsafe { libc::memfd_create(c"gmp".as_ptr(), libc::MFD_CLOEXEC) }));
    std::os::unix::fs::FileExt::write_all_at(&file, bytes, 0).unwrap();
    file
}

pub fn timespec(time: Duration) -> libc::timespec {
    libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() }
}

/// Runs `body` in a process where no other test opens descriptors, forks or handles signals.
#[track_caller]
pub fn alone(body: impl FnOnce()) {
    crate::support::passes_in_child(&[], body);
}

/// Changes to descriptors that no function of libc's takes part in, as rustix makes them.
pub mod unseen {
    use std::os::fd::{AsRawFd, IntoRawFd, OwnedFd};
    use std::time::Duration;

    /// # Safety
    /// As for that system call.
    unsafe fn system_call(number: libc::c_long, [a, b, c, d, e]: [usize; 5]) {
        let result: isize;
        // SAFETY: the kernel's calling convention.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!("syscall", inlateout("rax") number as isize => result, in("rdi") a, in("rsi") b,
                in("rdx") c, in("r10") d, in("r8") e, lateout("rcx") _, lateout("r11") _);
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!("svc 0", in("x8") number, inlateout("x0") a => result, in("x1") b, in("x2") c,
                in("x3") d, in("x4") e);
        }
        assert!(result >= 0, "system call {number} gave {result}");
    }

    pub fn set_nonblocking(fd: i32, on: bool) {
        let on = i32::from(on);
        // SAFETY: it reads that number.
        unsafe { system_call(libc::SYS_ioctl, [fd as _, libc::FIONBIO as _, (&raw const on) as _, 0, 0]) };
    }

    pub fn set_option<T>(fd: i32, (level, name): (i32, i32), value: T) {
        let arguments = [fd as _, level as _, name as _, (&raw const value) as _, size_of::<T>()];
        // SAFETY: it reads that value.
        unsafe { system_call(libc::SYS_setsockopt, arguments) };
    }

    pub fn set_timeouts(fd: i32, timeout: Option<Duration>) {
        let timeout = timeout.unwrap_or_default();
        let time = libc::timeval { tv_sec: timeout.as_secs() as _, tv_usec: timeout.subsec_micros().into() };
        set_option(fd, (libc::SOL_SOCKET, libc::SO_RCVTIMEO), time);
        set_option(fd, (libc::SOL_SOCKET, libc::SO_SNDTIMEO), time);
    }

    /// Moves `file` to `number`, which is the caller's.
    pub fn replace(number: i32, file: OwnedFd) {
        // SAFETY: they take no pointer.
        unsafe {
            system_call(libc::SYS_dup3, [file.as_raw_fd() as _, number as _, libc::O_CLOEXEC as _, 0, 0]);
            system_call(libc::SYS_close, [file.into_raw_fd() as _, 0, 0, 0, 0]);
        }
    }
}
