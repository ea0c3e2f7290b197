//! Calls that move bytes from one descriptor to another, as `std::io::copy` does.
//!
//! They have no flag that keeps a socket from blocking. So each parks until both sides are ready, and then moves no
//! more than a writable socket is sure to take.

use super::blocking::{self, Blocking};
use super::errno::Outcome;
use super::kinds::Kind;
use gmp_core::intercept::Call;
use libc::{POLLIN, POLLOUT, c_int, c_short};

fn side(call: &Call, fd: c_int, kind: Kind, events: c_short) -> Blocking<'_> {
    if kind == Kind::Socket { Blocking::on_socket(call, fd, events) } else { Blocking::new(call, fd, events) }
}

/// A TCP socket is writable when a third of its buffer is free, and a Unix one when three quarters are.
fn room(output: &mut Blocking<'_>, kind: Kind) -> usize {
    let size: Option<c_int> = (kind == Kind::Socket && output.blocks()).then(|| output.fd()).and_then(|fd| {
        blocking::option(fd, libc::SO_SNDBUF)
            .filter(|_| blocking::option(fd, libc::SO_TYPE) == Some(libc::SOCK_STREAM))
    });
    size.map_or(usize::MAX, |size| size as usize / 4)
}

/// `send` is the call, for an output, an input and a count. To a socket, all of `count` is sent.
pub(super) fn sendfile(
    call: &Call,
    (to, from, count): (c_int, c_int, usize),
    send: impl Fn(c_int, c_int, usize) -> Outcome,
) -> Outcome {
    let kind = Kind::of(to);
    if count == 0 || Kind::of(from) != Kind::File || blocking::flags(from).is_none() {
        return call.hold(|| send(to, from, count));
    }
    let (mut output, mut done) = (side(call, to, kind, POLLOUT), 0);
    loop {
        let most = room(&mut output, kind).min(count - done);
        match output.until_ready().and_then(|()| output.hold(|to| send(to, from, most))) {
            Err(error) if done == 0 => return Err(error),
            Ok(sent) if sent == most && done + sent < count => (done, output.has_moved) = (done + sent, true),
            last => return Ok(done + last.unwrap_or(0)),
        }
    }
}

/// For `splice` and `tee`, which is `transfer`, for an input, an output and a count.
pub(super) fn splice(
    call: &Call,
    (from, to, count, flags): (c_int, c_int, usize, u32),
    transfer: impl FnOnce(c_int, c_int, usize) -> Outcome,
) -> Outcome {
    let (from_kind, to_kind) = (Kind::of(from), Kind::of(to));
    let (mut input, mut output) = (side(call, from, from_kind, POLLIN), side(call, to, to_kind, POLLOUT));
    // With either side non-blocking, which of the two may wait depends on the kinds. Without a pipe, it fails.
    let has_pipe = from_kind == Kind::Pipe || to_kind == Kind::Pipe;
    if count == 0 || flags & libc::SPLICE_F_NONBLOCK != 0 || !has_pipe || !input.blocks() || !output.blocks()
    {
        return call.hold(|| transfer(from, to, count));
    }
    // An output that has failed is reported without waiting for input.
    if blocking::poll_now(to, 0) == 0 {
        input.until_ready()?;
    }
    // So is the end of the input, without waiting for room.
    if blocking::poll_now(input.fd(), POLLIN) != libc::POLLHUP {
        output.until_ready()?;
    }
    let (from, most) = (input.fd(), room(&mut output, to_kind).min(count));
    output.hold(|to| transfer(from, to, most))
}
