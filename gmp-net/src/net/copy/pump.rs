//! One direction of a copy.
//!
//! Small messages are fastest through a buffer, and bulk through `splice`. So every burst starts with a
//! buffered read, and if that fills the buffer, the rest of the burst is spliced. Only buffered reads
//! wait or find the end of the stream: `splice` also stops at an urgent mark, and cannot pass it.
//!
//! A sandbox or a kind of socket may refuse `splice` at any call. The direction then goes on through its buffer.

use super::buffers::{Buffer, CountedPipe, LeftPipes};
use super::side::{Activity, Side, is_broken};
use crate::descriptor::{Descriptor, Flags, Gate, Limit, Received, Stream};
use crate::tuning::COPY_BUFFER_SIZE;
use crate::{clock, sys};
use gmp_core::io::Direction;
use std::io::{self, ErrorKind};
use std::time::Instant;

/// Which socket an error came from.
pub(super) enum Failure {
    Source(io::Error),
    Sink(io::Error),
}

pub(super) struct Pump<'a, S: Stream, D: Stream> {
    from: &'a Side<'a, S>,
    to: &'a Side<'a, D>,
    activity: &'a Activity,
    left_pipes: LeftPipes,
    splice_is_refused: bool,
}

impl<'a, S: Stream, D: Stream> Pump<'a, S, D> {
    pub fn new(from: &'a Side<'a, S>, to: &'a Side<'a, D>, activity: &'a Activity) -> Self {
        Self { from, to, activity, left_pipes: LeftPipes::default(), splice_is_refused: false }
    }

    /// Copies until a read finds the end of the stream.
    pub fn run(mut self) -> Result<(), Failure> {
        loop {
            let buffer = self.receive().map_err(Failure::Source)?;
            let count = buffer.len();
            self.send_buffer(buffer)?;
            match count {
                0 => return Ok(()),
                COPY_BUFFER_SIZE => self.splice_burst()?,
                _ => {}
            }
        }
    }

    /// Returns the next bytes, or none at the end of the stream.
    fn receive(&mut self) -> io::Result<Buffer> {
        let gate = self.from.socket.gate();
        loop {
            match receive(self.from.socket, self.activity.idle_at(gate)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            if clock::has_passed(self.activity.idle_at(gate)) {
                return Err(io::Error::new(ErrorKind::TimedOut, "the connection was idle for too long"));
            }
        }
    }

    fn send_buffer(&self, buffer: Buffer) -> Result<(), Failure> {
        self.send(buffer.len(), |done| sys::send(self.to.socket.fd(), &buffer[done..])).map_err(Failure::Sink)
    }

    fn send(&self, count: usize, mut transfer: impl FnMut(usize) -> io::Result<usize>) -> io::Result<()> {
        let result = self.to.socket.write_all_with(count, |_, done| {
            let sent = self.to.write(|| transfer(done))?;
            self.from.count(sent);
            self.activity.note();
            Ok(sent)
        });
        match result {
            Err(error)
                if error.kind() == ErrorKind::WouldBlock
                    && !self.to.socket.gate().has(Flags::NONBLOCKING) =>
            {
                Err(io::Error::new(ErrorKind::TimedOut, "the peer has stopped reading"))
            }
            result => result,
        }
    }

    /// Moves what the source has ready, if `splice` can be used.
    fn splice_burst(&mut self) -> Result<(), Failure> {
        let Some(pipe) = self.take_pipe() else { return Ok(()) };
        let (from, to) = (self.from.socket, self.to.socket);
        loop {
            from.gate().check(Direction::Read).map_err(Failure::Source)?;
            let count = match from.with(|_| pipe.fill_from(from.fd())) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return self.refuse(error).map_err(Failure::Source),
            };
            let end = self.from.copied() + count as u64;
            if let Err(error) = self.send(count, |done| pipe.empty_into(to.fd(), count - done)) {
                self.refuse(error).map_err(Failure::Sink)?;
                return self.empty_through_buffer(&pipe, end);
            }
        }
        self.left_pipes.leave(pipe);
        Ok(())
    }

    fn take_pipe(&mut self) -> Option<CountedPipe> {
        // `splice` has no `MSG_DONTWAIT`.
        let suits = |gate: &Gate| gate.flags() & (Flags::TCP | Flags::MAY_BLOCK) == Flags::TCP;
        if self.splice_is_refused || !suits(self.from.socket.gate()) || !suits(self.to.socket.gate()) {
            return None;
        }
        CountedPipe::take().inspect_err(|_| self.splice_is_refused = true).ok()?
    }

    /// Gives up `splice` if `error` is its own, and otherwise returns the error.
    fn refuse(&mut self, error: io::Error) -> io::Result<()> {
        self.splice_is_refused =
            error.raw_os_error().is_some() && error.kind() != ErrorKind::WouldBlock && !is_broken(&error);
        if self.splice_is_refused { Ok(()) } else { Err(error) }
    }

    /// Sends what is left in `pipe`, which brings the count of copied bytes to `end`.
    fn empty_through_buffer(&self, pipe: &CountedPipe, end: u64) -> Result<(), Failure> {
        while self.from.copied() < end {
            let mut buffer = Buffer::take();
            sys::call(|| pipe.read_into(&mut buffer)).map_err(Failure::Sink)?;
            self.send_buffer(buffer)?;
        }
        Ok(())
    }
}

/// Waits, holding no buffer, for the next bytes. Gives `WouldBlock` at `until`.
pub(super) fn receive(from: &Descriptor<impl Stream>, until: Option<Instant>) -> io::Result<Buffer> {
    let mut received = None;
    from.read_with(Limit::Until(until), |_| {
        let mut buffer = Buffer::take();
        let count = sys::recv_into_vec(from.fd(), &mut buffer)?;
        received = Some(buffer);
        Ok(Received::new(count, COPY_BUFFER_SIZE))
    })?;
    Ok(received.expect("a read that succeeds has a buffer"))
}
