//! Linux: flags that save system calls, and `splice`. The invariants are the parent module's.

use super::file::{has_event, is_ready, status_flags};
use super::wrapper::{checked, unintercepted};
use crate::tuning::PIPE_CAPACITY;
use gmp_core::io::Direction;
use libc::{c_int, c_long, c_void};
use socket2::{Domain, Protocol, SockAddr, SockRef, Socket, Type};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

/// `MSG_DONTWAIT` alone keeps a transfer from blocking.
pub(crate) const DONTWAIT_SUFFICES: bool = true;

pub(super) const SEND_FLAGS: c_int = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// Whether TCP is Linux's own, and not that of an emulator such as gVisor.
///
/// Linux's tells epoll that a stream has ended even while data is left to read, with `EPOLLRDHUP`. Without that, a
/// short read does not show that the next would block: the end may have come with the data, in one event.
#[inline]
pub(crate) fn is_native_tcp() -> bool {
    const UNKNOWN: u8 = 2;
    static ANSWER: AtomicU8 = AtomicU8::new(UNKNOWN);
    #[cold]
    fn ask() -> bool {
        let answer = unintercepted(reports_end_of_stream);
        if !answer
            .as_ref()
            .is_err_and(|error| matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)))
        {
            ANSWER.store(matches!(answer, Ok(true)).into(), Relaxed);
        }
        answer.unwrap_or(false)
    }
    match ANSWER.load(Relaxed) {
        UNKNOWN => ask(),
        answer => answer == 1,
    }
}

/// Sends no packet: Linux notes a shutdown even on a socket that is not connected, though the call fails.
fn reports_end_of_stream() -> io::Result<bool> {
    let socket = nonblocking_socket(Domain::IPV4, Type::STREAM)?;
    _ = socket.shutdown(std::net::Shutdown::Read);
    let mut event = libc::epoll_event { events: libc::EPOLLRDHUP as u32, u64: 0 };
    // SAFETY: invariants 1 and 2. The new descriptor is nobody else's.
    unsafe {
        let epoll =
            OwnedFd::from_raw_fd(checked(libc::epoll_create1(libc::EPOLL_CLOEXEC) as isize)? as c_int);
        checked(
            libc::epoll_ctl(epoll.as_raw_fd(), libc::EPOLL_CTL_ADD, socket.as_raw_fd(), &mut event) as isize
        )?;
        Ok(libc::epoll_wait(epoll.as_raw_fd(), &mut event, 1, 0) == 1
            && event.events & libc::EPOLLRDHUP as u32 != 0)
    }
}

/// How many bytes that were written to a TCP socket its peer may yet acknowledge. An emulator may not count them.
pub(crate) fn unacknowledged(fd: BorrowedFd<'_>) -> Option<usize> {
    let mut count: c_int = 0;
    // SAFETY: invariants 1 and 2.
    let has_count = unintercepted(|| unsafe { libc::ioctl(fd.as_raw_fd(), libc::TIOCOUTQ, &mut count) }) == 0;
    // The count outlives a connection that has been reset.
    let is_connected = unintercepted(|| SockRef::from(&fd).peer_addr()).is_ok();
    if is_connected { (has_count && is_native_tcp()).then_some(count as usize) } else { Some(0) }
}

/// Ends a TCP connection with RST, and fails the calls that wait for it. The descriptor stays open.
///
/// An emulator is not asked to: it may not count [`unacknowledged`] bytes, which this would discard.
pub(crate) fn reset(fd: BorrowedFd<'_>) -> io::Result<()> {
    if !is_native_tcp() || !is_tcp(fd) {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let nowhere = libc::sockaddr { sa_family: libc::AF_UNSPEC as _, sa_data: [0; 14] };
    // SAFETY: invariants 1 and 2.
    if unsafe { libc::connect(fd.as_raw_fd(), &nowhere, size_of_val(&nowhere) as _) } == 0 {
        return Ok(());
    }
    // Where a sandbox refuses that, the reset goes when the socket is closed.
    SockRef::from(&fd).set_linger(Some(Duration::ZERO))?;
    SockRef::from(&fd).shutdown(std::net::Shutdown::Read)
}

/// Opens a pipe or a terminal again, with `O_NONBLOCK`. `None` for anything else, or without `/proc`.
pub(crate) fn reopen_nonblocking(file: &File, is_pipe: bool) -> Option<File> {
    let terminal = |file: &File| {
        let mut device: libc::c_uint = 0;
        // SAFETY: invariants 1 and 2.
        (unsafe { libc::ioctl(file.as_raw_fd(), libc::TIOCGDEV, &mut device) } == 0).then_some(device)
    };
    let wanted =
        if is_pipe { None } else { Some(io::IsTerminal::is_terminal(file).then(|| terminal(file))??) };
    let flags = status_flags(file.as_fd()).ok()?;
    let (access, kept) = (flags & libc::O_ACCMODE, flags & libc::O_APPEND);
    let mut options = File::options();
    options.read(access != libc::O_WRONLY).write(access != libc::O_RDONLY);
    options.custom_flags(kept | libc::O_NONBLOCK | libc::O_NOCTTY);
    // The path of a pseudo-terminal's master, or of the console, may lead to another terminal.
    let reopened = options.open(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
    (is_pipe || terminal(&reopened) == wanted).then_some(reopened)
}

/// The name of an abstract Unix address.
pub(crate) fn abstract_name(address: &SocketAddr) -> Option<&[u8]> {
    std::os::linux::net::SocketAddrExt::as_abstract_name(address)
}

/// `recv`, without the bookkeeping that makes libc's a point of thread cancellation.
///
/// # Safety
/// As for `recv`.
#[inline]
pub(super) unsafe fn raw_recv(fd: c_int, buf: *mut c_void, len: usize, flags: c_int) -> isize {
    let (fd, flags) = (c_long::from(fd), c_long::from(flags));
    // SAFETY: the caller upholds invariants 1 and 2. No address is asked for.
    unsafe { libc::syscall(libc::SYS_recvfrom, fd, buf, len, flags, 0usize, 0usize) as isize }
}

/// `send`, likewise.
///
/// # Safety
/// As for `send`.
#[inline]
pub(super) unsafe fn raw_send(fd: c_int, buf: *const c_void, len: usize, flags: c_int) -> isize {
    let (fd, flags) = (c_long::from(fd), c_long::from(flags));
    // SAFETY: the caller upholds invariants 1 and 2. No address is given.
    unsafe { libc::syscall(libc::SYS_sendto, fd, buf, len, flags, 0usize, 0usize) as isize }
}

pub(crate) fn nonblocking_socket(domain: Domain, kind: Type) -> io::Result<Socket> {
    Socket::new(domain, kind.nonblocking(), None)
}

pub(crate) fn accept_nonblocking(listener: BorrowedFd<'_>) -> io::Result<(Socket, SockAddr)> {
    SockRef::from(&listener).accept4(libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC)
}

pub(crate) fn is_tcp(fd: BorrowedFd<'_>) -> bool {
    SockRef::from(&fd).protocol().is_ok_and(|protocol| protocol == Some(Protocol::TCP))
}

pub(crate) fn is_read_shut_down(fd: BorrowedFd<'_>) -> bool {
    has_event(fd, libc::POLLRDHUP)
}

pub(super) fn duplicate_onto(source: BorrowedFd<'_>, target: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: invariant 2. `dup3` swaps the open file in one step, so the number is never free.
    checked(unsafe { libc::dup3(source.as_raw_fd(), target.as_raw_fd(), libc::O_CLOEXEC) } as isize).map(drop)
}

/// If the queue of the datagram socket at `address` is full, a socket that turns writable when it is not.
///
/// The kernel tells only a connected sender that a receiver has room again.
pub(crate) fn watch_full_receiver(address: &SocketAddr) -> io::Result<Option<UnixDatagram>> {
    let watcher = UnixDatagram::unbound()?;
    let full = watcher.connect_addr(address).is_ok() && !is_ready(watcher.as_fd(), Direction::Write)?;
    Ok(full.then_some(watcher))
}

/// A kernel buffer through which bytes pass between sockets without being copied.
pub(crate) struct Pipe(PipeReader, PipeWriter);

impl Pipe {
    /// `splice` has no `MSG_NOSIGNAL`, so it is harmless only while SIGPIPE is ignored, as Rust arranges.
    /// gVisor's garbles a stream without reporting an error.
    pub fn new() -> io::Result<Self> {
        if !(super::signal::is_ignored(libc::SIGPIPE)
            && is_native_tcp()
            && gmp_core::io::may_try_optional_call())
        {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let (reader, writer) = io::pipe()?;
        // SAFETY: invariant 2.
        checked(unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_SETPIPE_SZ, PIPE_CAPACITY) } as isize)?;
        Ok(Self(reader, writer))
    }

    /// Moves what `socket` has received into this empty pipe. The socket must have `O_NONBLOCK`.
    pub fn fill_from(&self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        splice(socket, self.1.as_fd(), PIPE_CAPACITY as usize)
    }

    /// Sends up to `count` bytes from this pipe. The socket must have `O_NONBLOCK`.
    pub fn empty_into(&self, socket: BorrowedFd<'_>, count: usize) -> io::Result<usize> {
        splice(self.0.as_fd(), socket, count)
    }

    /// Replaces what `buf` holds with up to its capacity in bytes from this pipe, which must not be empty.
    pub fn read_into(&self, buf: &mut Vec<u8>) -> io::Result<()> {
        buf.resize(buf.capacity(), 0);
        (&self.0).read(buf).map(|count| buf.truncate(count))
    }
}

fn splice(from: BorrowedFd<'_>, to: BorrowedFd<'_>, count: usize) -> io::Result<usize> {
    let (from, to) = (from.as_raw_fd(), to.as_raw_fd());
    // SAFETY: invariant 2. The null offsets mean the descriptors' own positions.
    checked(unsafe { libc::splice(from, null_mut(), to, null_mut(), count, libc::SPLICE_F_NONBLOCK) })
}
