//! One direction of a copy.
//!
//! Small messages are fastest through a buffer, and bulk through `splice`. So every burst starts with a
//! buffered read, and if that fills the buffer, the rest of the burst is spliced. Only buffered reads
//! wait or find the end of the stream: `splice` also stops at an urgent mark, and cannot pass it.

use super::pools::{self, BUFFER_SIZE, Pipes};
use crate::descriptor::{AtomicInstant, Descriptor, Flags, Gate, Limit, Received, Stream};
use crate::sys::{self, Pipe, unswitched};
use gmp_core::io::Direction;
use socket2::SockRef;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::time::Instant;

/// When bytes last moved in either direction. It is kept only if a socket has a read timeout.
pub(super) struct Activity(Option<AtomicInstant>);

impl Activity {
    pub fn new(a: &Gate, b: &Gate) -> Self {
        let activity =
            Self(a.timeout(Direction::Read).or(b.timeout(Direction::Read)).map(|_| AtomicInstant::none()));
        activity.note();
        activity
    }

    fn note(&self) {
        if let Some(last) = &self.0 {
            last.set(Some(unswitched(Instant::now)));
        }
    }

    /// When a reader of `gate` gives up, unless something moves before then.
    fn idle_at(&self, gate: &Gate) -> Option<Instant> {
        self.0.as_ref()?.get()?.checked_add(gate.timeout(Direction::Read)?)
    }
}

/// Copies until `from` ends, passes the end on, and returns the number of bytes.
pub(super) fn pump(
    from: &Descriptor<impl Stream>,
    to: &Descriptor<impl Stream>,
    activity: &Activity,
) -> io::Result<u64> {
    let (mut total, mut pipes) = (0, None);
    loop {
        let buffer = receive(from, activity)?;
        let count = buffer.len();
        let sent = send(to, count, activity, |done| sys::send(to.fd(), &buffer[done..]));
        pools::return_buffer(buffer);
        sent?;
        total += count as u64;
        if count == 0 {
            return pass_end_on(to).map(|()| total);
        }
        if count == BUFFER_SIZE
            && can_splice(from.gate())
            && can_splice(to.gate())
            && let Some(pipes) = pipes.get_or_insert_with(Pipes::shared)
            && let Some(pipe) = pipes.lend()
        {
            let spliced = splice_burst(from, to, &pipe, activity);
            pipes.take_back(spliced.is_ok().then_some(pipe));
            total += spliced?;
        }
    }
}

/// Waits, holding no buffer, and returns the next bytes, or none at the end of the stream.
fn receive(from: &Descriptor<impl Stream>, activity: &Activity) -> io::Result<Vec<u8>> {
    let mut received = Vec::new();
    loop {
        let idle_at = activity.idle_at(from.gate());
        let result = from.read_with(Limit::Until(idle_at), |_| {
            received = pools::take_buffer();
            sys::recv_into_vec(from.fd(), &mut received)
                .map(|count| Received::new(count, BUFFER_SIZE))
                .inspect_err(|_| pools::return_buffer(std::mem::take(&mut received)))
        });
        match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                if activity.idle_at(from.gate()) == idle_at {
                    return Err(io::Error::new(ErrorKind::TimedOut, "the connection was idle for too long"));
                }
            }
            result => return result.map(|_| received),
        }
    }
}

fn send(
    to: &Descriptor<impl Stream>,
    count: usize,
    activity: &Activity,
    mut transfer: impl FnMut(usize) -> io::Result<usize>,
) -> io::Result<()> {
    match to.write_all_with(count, |_, done| transfer(done).inspect(|_| activity.note())) {
        Err(error) if error.kind() == ErrorKind::WouldBlock && !to.gate().has(Flags::NONBLOCKING) => {
            Err(io::Error::new(ErrorKind::TimedOut, "the peer has stopped reading"))
        }
        result => result,
    }
}

/// `splice` has no `MSG_DONTWAIT`.
fn can_splice(gate: &Gate) -> bool {
    gate.flags() & (Flags::TCP | Flags::MAY_BLOCK) == Flags::TCP
}

/// Moves what `from` has ready. On success the pipe is empty again.
fn splice_burst(
    from: &Descriptor<impl Stream>,
    to: &Descriptor<impl Stream>,
    pipe: &Pipe,
    activity: &Activity,
) -> io::Result<u64> {
    let mut total = 0;
    loop {
        from.gate().check()?;
        let count = match from.with(|_| pipe.fill_from(from.fd())) {
            Ok(0) => return Ok(total),
            Ok(count) => count,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(total),
            Err(error) => return Err(error),
        };
        send(to, count, activity, |done| pipe.empty_into(to.fd(), count - done))?;
        total += count as u64;
    }
}

fn pass_end_on(to: &Descriptor<impl Stream>) -> io::Result<()> {
    to.gate().check_open()?;
    match to.with(|io| SockRef::from(io).shutdown(Shutdown::Write)) {
        // The peer has gone already. If that was a failure, the direction that reads from it says so.
        Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
        result => result,
    }
}
