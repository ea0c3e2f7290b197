//! Calls on sockets.

use super::blocking::{self, Blocking, Mode, option};
use super::buffers::Buffers;
use super::errno::{Outcome, check};
use super::{arch, kinds};
use gmp_core::intercept::{Call, Woke};
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, POLLIN, POLLOUT};
use libc::{c_int, c_long, c_uint, c_void, mmsghdr, msghdr, sockaddr, socklen_t, timespec};
use std::ptr;

/// A receive with one of these never blocks.
const NEVER_WAITS: c_int = MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE;
/// A send with one of these would mean something else in parts, or without blocking.
const INDIVISIBLE: c_int = libc::MSG_OOB | libc::MSG_FASTOPEN | libc::MSG_ZEROCOPY;

fn with_mode(flags: c_int, mode: Mode) -> c_int {
    if mode == Mode::Try { flags | MSG_DONTWAIT } else { flags }
}

/// The system call itself. glibc's function would add two atomic operations, for cancelling a thread.
#[inline(always)]
unsafe fn transfer(number: c_long, arguments: [c_long; 6]) -> Outcome {
    // SAFETY: invariant 1.
    let result = unsafe { arch::syscall(number, arguments) };
    usize::try_from(result).map_err(|_| -result as c_int)
}

fn is_stream(fd: c_int) -> bool {
    option(fd, libc::SO_TYPE) == Some(libc::SOCK_STREAM)
}

/// `part` receives with the given flags, after so many bytes. Unless it `is_divisible`, it is called for no more.
#[inline]
fn receive(
    call: &Call,
    (fd, flags): (c_int, c_int),
    (total, is_divisible): (impl Fn() -> usize, bool),
    mut part: impl FnMut(c_int, usize, c_int) -> Outcome,
) -> Outcome {
    if flags & NEVER_WAITS != 0 {
        return part(fd, 0, flags);
    }
    let mut socket = Blocking::on_socket(call, fd, POLLIN);
    // What an empty receive does at a timeout depends on the protocol.
    if total() == 0 {
        return socket.hold(|fd| part(fd, 0, flags));
    }
    let wants_all = flags & MSG_WAITALL != 0 && is_stream(fd);
    let has_low_water = kinds::has_low_water(fd) && is_stream(fd);
    if has_low_water || wants_all && (flags & MSG_PEEK != 0 || !is_divisible) {
        // No event tells when there is enough. So once there is anything, the kernel does the waiting.
        match if blocking::has_data(fd) { Ok(()) } else { socket.until_ready() } {
            Ok(()) => socket.hold(|fd| part(fd, 0, flags)),
            Err(libc::EINTR) => Err(libc::EINTR),
            Err(_) => socket.attempt(|fd| part(fd, 0, flags | MSG_DONTWAIT)),
        }
    } else if wants_all {
        socket.whole(total, |fd, done, mode| part(fd, done, with_mode(flags, mode)))
    } else {
        socket.receive(|fd, mode| part(fd, 0, with_mode(flags, mode)))
    }
}

/// `part` sends with the given flags, after so many bytes.
#[inline]
fn send(
    call: &Call,
    (fd, flags): (c_int, c_int),
    total: impl FnOnce() -> usize,
    mut part: impl FnMut(c_int, usize, c_int) -> Outcome,
) -> Outcome {
    if flags & MSG_DONTWAIT != 0 {
        return part(fd, 0, flags);
    }
    let mut socket = Blocking::on_socket(call, fd, POLLOUT);
    if flags & INDIVISIBLE != 0 {
        return socket.hold(|fd| part(fd, 0, flags));
    }
    // A call that has sent something returns the count, and raises no signal.
    let quiet = |done| if done > 0 { libc::MSG_NOSIGNAL } else { 0 };
    socket.whole(total, |fd, done, mode| part(fd, done, with_mode(flags | quiet(done), mode)))
}

#[inline]
pub(super) unsafe fn recvfrom(
    call: &Call,
    (fd, flags): (c_int, c_int),
    (buffer, length): (*mut c_void, usize),
    (address, size): (*mut sockaddr, *mut socklen_t),
) -> Outcome {
    // SAFETY: invariant 1, and `done` is less than `length`.
    receive(call, (fd, flags), (|| length, true), |fd, done, flags| unsafe {
        let address = if done == 0 { address } else { ptr::null_mut() };
        let (rest, left) = (buffer.wrapping_byte_add(done), length - done);
        transfer(libc::SYS_recvfrom, [fd.into(), rest as _, left as _, flags.into(), address as _, size as _])
    })
}

#[inline]
pub(super) unsafe fn sendto(
    call: &Call,
    (fd, flags): (c_int, c_int),
    (buffer, length): (*const c_void, usize),
    (address, size): (*const sockaddr, socklen_t),
) -> Outcome {
    // SAFETY: invariant 1, and `done` is less than `length`.
    send(
        call,
        (fd, flags),
        || length,
        |fd, done, flags| unsafe {
            let (rest, left) = (buffer.wrapping_byte_add(done), length - done);
            transfer(
                libc::SYS_sendto,
                [fd.into(), rest as _, left as _, flags.into(), address as _, size.into()],
            )
        },
    )
}

/// A message of these buffers, with no address and no control data.
pub(super) fn plain_message(list: *mut libc::iovec, count: c_int) -> msghdr {
    // SAFETY: all zeros is an empty message.
    msghdr { msg_iov: list, msg_iovlen: count as usize, ..unsafe { std::mem::zeroed() } }
}

pub(super) unsafe fn recvmsg(call: &Call, fd: c_int, message: *mut msghdr, flags: c_int) -> Outcome {
    // SAFETY: invariant 1, here and below.
    unsafe {
        let original = *message.as_ref().ok_or(libc::EFAULT)?;
        let buffers = Buffers::from_raw(original.msg_iov, original.msg_iovlen);
        receive(call, (fd, flags), (|| buffers.total(), original.msg_controllen == 0), |fd, done, flags| {
            match done {
                0 => check(libc::recvmsg(fd, message, flags)),
                _ => buffers.after(done, None, |list, count| {
                    check(libc::recvmsg(fd, &mut plain_message(list, count), flags))
                }),
            }
        })
    }
}

/// Control data goes with the first byte, as it does when the kernel divides a message.
pub(super) unsafe fn sendmsg(call: &Call, fd: c_int, message: *const msghdr, flags: c_int) -> Outcome {
    // SAFETY: invariant 1, here and below. Only a message that the kernel has accepted is looked into.
    unsafe {
        let buffers = || Buffers::from_raw((*message).msg_iov, (*message).msg_iovlen);
        send(
            call,
            (fd, flags),
            || buffers().total(),
            |fd, done, flags| match done {
                0 => check(libc::sendmsg(fd, message, flags)),
                _ => buffers().after(done, None, |list, count| {
                    check(libc::sendmsg(fd, &plain_message(list, count), flags))
                }),
            },
        )
    }
}

pub(super) unsafe fn recvmmsg(
    call: &Call,
    (fd, flags): (c_int, c_int),
    (messages, count): (*mut mmsghdr, c_uint),
    timeout: *mut timespec,
) -> Outcome {
    // SAFETY: invariant 1, and `done` is less than `count`.
    let part = |fd, done: usize, flags| unsafe {
        check(libc::recvmmsg(fd, messages.wrapping_add(done), count - done as c_uint, flags, timeout))
    };
    // SAFETY: invariant 1.
    let is_empty = count == 0
        || unsafe {
            messages.as_ref().map(|first| Buffers::from_raw(first.msg_hdr.msg_iov, first.msg_hdr.msg_iovlen))
        }
        .is_none_or(|buffers| buffers.total() == 0);
    let wants_one = flags & libc::MSG_WAITFORONE != 0;
    let mut socket = Blocking::on_socket(call, fd, POLLIN);
    match flags & NEVER_WAITS {
        0 if is_empty || flags & MSG_WAITALL != 0 || !wants_one && !timeout.is_null() => {
            socket.hold(|fd| part(fd, 0, flags))
        }
        0 => {
            let total = || if wants_one { 1 } else { count as usize };
            socket.whole(total, |fd, done, mode| part(fd, done, with_mode(flags, mode)))
        }
        _ => part(fd, 0, flags),
    }
}

pub(super) unsafe fn sendmmsg(
    call: &Call,
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
) -> Outcome {
    let count = count.min(libc::UIO_MAXIOV as c_uint);
    // SAFETY: invariant 1, and `done` is less than `count`.
    let part = |fd, done: usize, flags| unsafe {
        check(libc::sendmmsg(fd, messages.wrapping_add(done), count - done as c_uint, flags))
    };
    // On a stream, a message could be left half sent.
    if flags & MSG_DONTWAIT == 0 && is_stream(fd) {
        return Blocking::on_socket(call, fd, POLLOUT).once_ready(|fd| part(fd, 0, flags));
    }
    send(call, (fd, flags), || count as usize, part)
}

pub(super) unsafe fn accept4(
    call: &Call,
    fd: c_int,
    address: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
) -> Outcome {
    // SAFETY: invariant 1.
    let accept = |fd| check(unsafe { libc::accept4(fd, address, size, flags) });
    let mut listener = Blocking::on_socket(call, fd, POLLIN);
    let is_valid = flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) == 0;
    match listener.blocks() && is_valid && option(fd, libc::SO_ACCEPTCONN) == Some(1) {
        true => listener.once_ready(accept),
        false => accept(fd),
    }
}

/// `connect` has no flag of its own, so the socket is non-blocking for the instant of each attempt.
pub(super) unsafe fn connect(call: &Call, fd: c_int, address: *const sockaddr, size: socklen_t) -> Outcome {
    // SAFETY: invariant 1.
    let connect = |fd| check(unsafe { libc::connect(fd, address, size) });
    let attempt = |fd| {
        // SAFETY: it reads that number.
        let set_nonblocking = |on: c_int| unsafe { libc::ioctl(fd, libc::FIONBIO, &on) };
        set_nonblocking(1);
        let outcome = connect(fd);
        set_nonblocking(0);
        outcome
    };
    let mut socket = Blocking::on_socket(call, fd, POLLOUT);
    if !matches!(option(fd, libc::SO_TYPE), Some(libc::SOCK_STREAM | libc::SOCK_SEQPACKET))
        || !socket.blocks()
    {
        return connect(fd);
    }
    let unfinished = match socket.attempt(attempt) {
        Err(error @ (libc::EINPROGRESS | libc::EALREADY)) => error,
        // Nothing tells when a Unix listener has room again.
        Err(libc::EAGAIN) => return socket.hold(connect),
        outcome => return outcome,
    };
    while blocking::poll_now(socket.fd(), POLLOUT) == 0 {
        match socket.wait() {
            Woke::TimedOut if !socket.is_ready() => return Err(unfinished),
            Woke::Interrupted if !socket.is_ready() => return Err(libc::EINTR),
            Woke::Unwatchable => return socket.hold(connect),
            _ => {}
        }
    }
    // This gives the result, and leaves the socket as a blocking call would.
    match socket.attempt(attempt) {
        Err(libc::EISCONN) => Ok(0),
        Err(libc::EINPROGRESS | libc::EALREADY) => socket.hold(connect),
        outcome => outcome,
    }
}
