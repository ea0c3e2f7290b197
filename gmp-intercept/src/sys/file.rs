//! `read` and `write`, which take a descriptor of any kind.

use super::blocking::{self, Blocking, Mode};
use super::buffers::{self, Buffers};
use super::errno::{Outcome, check};
use super::kinds::{self, Kind};
use super::{arch, socket};
use gmp_core::intercept::{self, Call};
use libc::{PIPE_BUF, POLLIN, POLLOUT, c_int, c_long, c_short, c_void, iovec};
use std::mem::MaybeUninit;
use std::ptr;

/// One call, in the forms that the kinds of descriptor need.
struct Transfer<'a, S, P> {
    events: c_short,
    buffers: Buffers<'a>,
    as_socket_call: S,
    as_it_was_made: P,
}

impl<S: Fn(c_int) -> Outcome, P: Fn(c_int) -> Outcome> Transfer<'_, S, P> {
    #[inline]
    fn run(&self, call: &Call, fd: c_int) -> Outcome {
        // An empty read of a socket returns at once, where an empty `recv` would wait. A bad list is empty too.
        let mut kind = if self.buffers.total() == 0 { Kind::File } else { Kind::guess(fd) };
        if kind == Kind::Socket {
            match (self.as_socket_call)(fd) {
                Err(libc::ENOTSOCK) => kind = Kind::of(fd),
                outcome => return outcome,
            }
        }
        if !matches!(kind, Kind::File | Kind::Socket) {
            return self.on_pollable(Blocking::new(call, fd, self.events), kind);
        }
        let outcome = call.hold(|| (self.as_it_was_made)(fd));
        if call.was_slow() {
            kinds::forget(fd);
        }
        outcome
    }

    #[inline(never)]
    fn on_pollable(&self, mut file: Blocking<'_>, kind: Kind) -> Outcome {
        if !file.blocks() {
            return (self.as_it_was_made)(file.fd());
        }
        if kind != Kind::Device {
            let total =
                || if (kind, self.events) == (Kind::Pipe, POLLOUT) { self.buffers.total() } else { 0 };
            match file.whole(total, |fd, done, mode| self.part(fd, done, None, mode)) {
                // Pipes have `RWF_NOWAIT` since Linux 6.4, but not named ones, and a filter may refuse the call.
                Err(libc::EOPNOTSUPP | libc::ENOSYS | libc::EPERM) => {}
                outcome => return outcome,
            }
        }
        // Even asking whether it is ready could take an event from its caller.
        if kind != Kind::Pipe && !intercept::is_watchable(file.fd()) {
            return file.hold(&self.as_it_was_made);
        }
        match self.events {
            POLLOUT if self.buffers.total() > PIPE_BUF && kind != Kind::Other => self.write_in_pieces(file),
            POLLIN if kind == Kind::Pipe && blocking::flags(file.fd()).is_some_and(is_read_only) => {
                // Unlike `poll`, this also tells of a named pipe that has never had a writer.
                match file.attempt(|fd| self.read_pipe_now(fd)) {
                    Err(_) => file.once_ready(&self.as_it_was_made),
                    outcome => outcome,
                }
            }
            POLLIN if kind == Kind::Device && returns_unready(file.fd()) => file.hold(&self.as_it_was_made),
            _ => file.once_ready(&self.as_it_was_made),
        }
    }

    /// A pipe that is writable takes `PIPE_BUF` bytes without blocking, and a terminal usually does.
    fn write_in_pieces(&self, mut file: Blocking<'_>) -> Outcome {
        let mut done = 0;
        while done < self.buffers.total() {
            match file
                .once_ready(|fd| self.part(fd, done, Some(PIPE_BUF), Mode::Block))
                .inspect_err(super::blocking::note_failure)
            {
                Err(error) if done == 0 => return Err(error),
                Ok(0) | Err(_) => break,
                Ok(more) => (done, file.has_moved) = (done + more, true),
            }
        }
        Ok(done)
    }

    /// Only for a descriptor that cannot write, which `vmsplice` would prefer.
    fn read_pipe_now(&self, fd: c_int) -> Outcome {
        // SAFETY: invariant 1.
        let read = |list: *mut iovec, count| unsafe {
            libc::vmsplice(fd, list, count as usize, libc::SPLICE_F_NONBLOCK)
        };
        check(self.buffers.after(0, None, read))
    }

    /// `preadv2` or `pwritev2`, at the file's own position.
    fn part(&self, fd: c_int, done: usize, most: Option<usize>, mode: Mode) -> Outcome {
        let (number, flags) = match (self.events, mode) {
            (POLLIN, Mode::Try) => (libc::SYS_preadv2, libc::RWF_NOWAIT),
            (POLLIN, Mode::Block) => (libc::SYS_readv, 0),
            (_, Mode::Try) => (libc::SYS_pwritev2, libc::RWF_NOWAIT),
            (_, Mode::Block) => (libc::SYS_writev, 0),
        };
        // SAFETY: invariant 1.
        let result = self.buffers.after(done, most, |list, count| unsafe {
            arch::syscall(number, [fd.into(), list as c_long, count.into(), -1, 0, flags.into()])
        });
        usize::try_from(result).map_err(|_| -result as c_int)
    }
}

fn is_read_only(flags: c_int) -> bool {
    flags & libc::O_ACCMODE == libc::O_RDONLY
}

/// Whether a read of this terminal ends without input: it has a timer of its own, or the caller's job is in the
/// background. The master side reports the other side's settings, which are not about its own reads.
fn returns_unready(fd: c_int) -> bool {
    let (mut settings, mut number) = (MaybeUninit::<libc::termios>::zeroed(), 0u32);
    // SAFETY: each call writes the value that it is given, and all zeros is a `termios`.
    unsafe {
        if libc::tcgetattr(fd, settings.as_mut_ptr()) != 0
            || libc::ioctl(fd, libc::TIOCGPTN, &mut number) == 0
        {
            return false;
        }
        let (settings, foreground) = (settings.assume_init(), libc::tcgetpgrp(fd));
        settings.c_lflag & libc::ICANON == 0 && settings.c_cc[libc::VMIN] != 1
            || foreground > 0 && foreground != libc::getpgrp()
    }
}

#[inline]
pub(super) unsafe fn read(call: &Call, fd: c_int, buffer: *mut c_void, length: usize) -> Outcome {
    // SAFETY: invariant 1.
    unsafe {
        Transfer {
            events: POLLIN,
            buffers: Buffers::new(&buffers::single(buffer, length)),
            as_socket_call: |fd| {
                socket::recvfrom(call, (fd, 0), (buffer, length), (ptr::null_mut(), ptr::null_mut()))
            },
            as_it_was_made: |fd| check(libc::read(fd, buffer, length)),
        }
        .run(call, fd)
    }
}

#[inline]
pub(super) unsafe fn write(call: &Call, fd: c_int, buffer: *const c_void, length: usize) -> Outcome {
    // SAFETY: invariant 1.
    unsafe {
        Transfer {
            events: POLLOUT,
            buffers: Buffers::new(&buffers::single(buffer, length)),
            as_socket_call: |fd| socket::sendto(call, (fd, 0), (buffer, length), (ptr::null(), 0)),
            as_it_was_made: |fd| check(libc::write(fd, buffer, length)),
        }
        .run(call, fd)
    }
}

pub(super) unsafe fn readv(call: &Call, fd: c_int, list: *const iovec, count: c_int) -> Outcome {
    // SAFETY: invariant 1.
    unsafe {
        Transfer {
            events: POLLIN,
            buffers: Buffers::from_raw(list, count as usize),
            as_socket_call: |fd| {
                socket::recvmsg(call, fd, &mut socket::plain_message(list.cast_mut(), count), 0)
            },
            as_it_was_made: |fd| check(libc::readv(fd, list, count)),
        }
        .run(call, fd)
    }
}

pub(super) unsafe fn writev(call: &Call, fd: c_int, list: *const iovec, count: c_int) -> Outcome {
    // SAFETY: invariant 1.
    unsafe {
        Transfer {
            events: POLLOUT,
            buffers: Buffers::from_raw(list, count as usize),
            as_socket_call: |fd| socket::sendmsg(call, fd, &socket::plain_message(list.cast_mut(), count), 0),
            as_it_was_made: |fd| check(libc::writev(fd, list, count)),
        }
        .run(call, fd)
    }
}
