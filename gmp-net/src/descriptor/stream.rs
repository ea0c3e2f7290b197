//! Reading and writing a byte stream.
//!
//! # Skipping the read that would fail
//!
//! A TCP read that fills less than its buffer has emptied the receive queue. Whatever arrives later
//! raises an event, so while the readiness snapshot stays what it was before that read, the next read
//! waits first and saves a call that would give `EAGAIN`. A first registration and a plain thread's
//! `poll` both report what is there already, so they need no event. The exceptions:
//!
//! | a short read proves nothing | so |
//! |---|---|
//! | when FIN or an error came with the data, or at an urgent mark | an exceptional snapshot never skips |
//! | under an emulator such as gVisor, which does not report that FIN | only Linux's own TCP skips |
//! | on Unix sockets (they stop at ancillary data), pipes and terminals | only TCP skips |
//! | under kernel TLS, or when other code takes the urgent byte | an exposed descriptor never skips |
//! | to a caller that will not wait for the event | it tries the call before giving `WouldBlock` |

use super::call::{Call, Limit};
use super::flags::Flags;
use super::handle::{Descriptor, Io};
use crate::sys;
use gmp_core::io::{Direction, Snapshot};
use gmp_core::parking;
use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;

/// How one kind of byte stream moves bytes. The defaults are for sockets.
pub(crate) trait Stream: Io {
    /// Whether the type is `TcpStream`, wherever the socket was opened.
    const IS_TCP: bool = false;

    #[inline]
    fn receive(&self, buf: &mut [u8]) -> io::Result<usize> {
        sys::recv(self.as_fd(), buf)
    }

    #[inline]
    fn receive_uninit(&self, buf: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
        sys::recv_uninit(self.as_fd(), buf)
    }

    fn receive_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        sys::recv_vectored(self.as_fd(), bufs)
    }

    #[inline]
    fn send(&self, buf: &[u8]) -> io::Result<usize> {
        sys::send(self.as_fd(), buf)
    }

    fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        sys::send_vectored(self.as_fd(), bufs)
    }
}

/// What one call has taken from a stream.
pub(crate) struct Received {
    pub count: usize,
    /// If the stream is TCP, nothing was left in its receive queue.
    pub drained: bool,
}

impl Received {
    /// `count` bytes were received into a buffer of size `room`.
    #[inline]
    pub fn new(count: usize, room: usize) -> Self {
        Self { count, drained: count < room }
    }
}

impl<T: Stream> Descriptor<T> {
    #[inline]
    fn may_skip(&self) -> bool {
        T::IS_TCP && self.gate().flags() & (Flags::TCP | Flags::EXPOSED) == Flags::TCP && sys::is_native_tcp()
    }

    /// Whether a read would block until there is an event later than `seen`.
    #[inline]
    pub(super) fn is_known_empty(&self, seen: Snapshot) -> bool {
        self.gate().is_drained(seen) && self.may_skip()
    }

    /// Tries one read, after the snapshot `seen`.
    #[inline]
    pub(super) fn try_read(
        &self,
        seen: Snapshot,
        mut receive: impl FnMut(&T) -> io::Result<Received>,
    ) -> io::Result<usize> {
        loop {
            match self.attempt(Direction::Read, &mut receive) {
                // `close` can look like the end of the stream, which must not pass for a whole one.
                Ok(Received { count: 0, .. }) => return self.gate().check_open().map(|()| 0),
                Ok(Received { count, drained }) => {
                    if drained {
                        self.gate().mark_drained(seen);
                    }
                    return Ok(count);
                }
                // At an urgent mark Linux answers a pending signal with `EAGAIN`, and no event follows.
                Err(error)
                    if T::IS_TCP
                        && seen.is_exceptional()
                        && error.kind() == ErrorKind::WouldBlock
                        && sys::has_event(self.fd(), libc::POLLIN) => {}
                Err(error) => return Err(error),
            }
        }
    }

    #[inline]
    pub fn read(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.read_with(Limit::Timeout, |io| Ok(Received::new(io.receive(buf)?, buf.len())))
    }

    pub fn read_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        let count = bufs.len().min(sys::MAX_SLICES);
        let bufs = &mut bufs[..count];
        let room = bufs.iter().map(|buf| buf.len()).sum();
        if room == 0 {
            // As `readv`, which std uses, and unlike `recvmsg`.
            parking::yield_point();
            return self.gate().check(Direction::Read).map(|()| 0);
        }
        self.read_with(Limit::Timeout, |io| Ok(Received::new(io.receive_vectored(bufs)?, room)))
    }

    /// Waits until `receive` has taken bytes from the stream, or found its end.
    #[inline]
    pub fn read_with(
        &self,
        limit: Limit,
        mut receive: impl FnMut(&T) -> io::Result<Received>,
    ) -> io::Result<usize> {
        let mut call = Call::begin(self.gate(), Direction::Read, limit);
        let mut is_first = true;
        loop {
            let seen = call.prepare()?;
            let skipped = std::mem::take(&mut is_first) && self.is_known_empty(seen);
            if !skipped {
                match self.try_read(seen, &mut receive) {
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    result => return result.map_err(|error| self.gate().closed_or(error)),
                }
            }
            if !call.wait(self.fd(), seen)? && !skipped {
                return Err(sys::would_block());
            }
        }
    }

    /// Like a blocking `write(2)`: returns when all is written, or with a part if it had to stop.
    #[inline]
    pub fn write(&self, buf: &[u8]) -> io::Result<usize> {
        partial(self.write_with(buf.len(), |io, sent| io.send(&buf[sent..])))
    }

    pub fn write_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        let bufs = &bufs[..bufs.len().min(sys::MAX_SLICES)];
        let total = bufs.iter().fold(0, |total: usize, buf| total.saturating_add(buf.len()));
        if total == 0 {
            parking::yield_point();
            return self.gate().check(Direction::Write).map(|()| 0);
        }
        partial(self.write_with(total, |io, mut sent| {
            let mut rest = bufs;
            while sent >= rest[0].len() {
                sent -= rest[0].len();
                rest = &rest[1..];
            }
            if sent == 0 { io.send_vectored(rest) } else { io.send(&rest[0][sent..]) }
        }))
    }

    #[inline]
    pub fn write_all(&self, buf: &[u8]) -> io::Result<()> {
        self.write_all_with(buf.len(), |io, sent| io.send(&buf[sent..]))
    }

    /// Writes `total` bytes through `send`, which is told how many have gone. A timeout counts only if
    /// nothing was written in it. Unlike a loop over `write`, this reports the error that cut a write short.
    #[inline]
    pub fn write_all_with(
        &self,
        total: usize,
        mut send: impl FnMut(&T, usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < total {
            match self.write_with(total - done, |io, sent| send(io, done + sent)) {
                (0, Ok(())) => return Err(ErrorKind::WriteZero.into()),
                (sent, Err(error)) if sent == 0 || error.kind() != ErrorKind::WouldBlock => {
                    return Err(error);
                }
                (sent, _) => done += sent,
            }
        }
        Ok(())
    }

    /// Returns how many of `total` bytes went, and why no more did.
    #[inline]
    fn write_with(
        &self,
        total: usize,
        mut send: impl FnMut(&T, usize) -> io::Result<usize>,
    ) -> (usize, io::Result<()>) {
        let mut sent = 0;
        let result = Call::begin(self.gate(), Direction::Write, Limit::Timeout).retry(self.fd(), || {
            loop {
                let count = self.attempt(Direction::Write, |io| send(io, sent))?;
                sent += count;
                if sent == total || count == 0 {
                    return Ok(());
                }
                // A peer that keeps up would otherwise keep a long write going past its deadline.
                self.gate().check(Direction::Write)?;
            }
        });
        (sent, result)
    }
}

#[inline]
fn partial((sent, result): (usize, io::Result<()>)) -> io::Result<usize> {
    if sent > 0 { Ok(sent) } else { result.map(|()| 0) }
}
