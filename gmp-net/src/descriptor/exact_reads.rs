//! Learning that a read which filled its buffer has also emptied the receive queue.
//!
//! A caller who asks for exactly what was sent never gets a short read, so each of its reads is followed
//! by one that fails. With `TCP_INQ` the kernel says how much is left, for about half the price of that
//! failed call. It is a loss to any other caller, so it is used only after a run of such reads and only
//! until the run breaks. The count is a hint: racing readers may upset it, and lose nothing but time.

use crate::sys;
use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

/// This many calls that fill the buffer and fail by turns make a run.
const RUN: u8 = 16;

#[derive(Default)]
pub(super) struct ExactReads {
    /// How many calls have followed the pattern. It is odd after one that filled the buffer.
    steps: AtomicU8,
    option_is_on: AtomicBool,
}

impl ExactReads {
    /// Receives from a TCP socket that nobody else has, and says whether that has emptied its queue.
    #[inline]
    pub fn receive(&self, fd: BorrowedFd<'_>, buf: &mut [u8]) -> io::Result<(usize, bool)> {
        let steps = self.steps.load(Relaxed);
        if steps == RUN {
            let (count, is_empty) = sys::recv_with_remainder(fd, buf)?;
            if count < buf.len() || !is_empty {
                self.steps.store(0, Relaxed);
            }
            return Ok((count, is_empty));
        }
        let result = sys::recv(fd, buf);
        let next = match &result {
            Ok(count) if *count < buf.len() => 0,
            Ok(_) if steps % 2 == 1 => 1,
            Ok(_) => steps + 1,
            Err(error) if error.kind() == ErrorKind::WouldBlock => steps.next_multiple_of(2),
            Err(_) => 0,
        };
        if next != steps {
            self.steps.store(if next < RUN || self.turn_on(fd) { next } else { 0 }, Relaxed);
        }
        result.map(|count| (count, count < buf.len()))
    }

    #[cold]
    fn turn_on(&self, fd: BorrowedFd<'_>) -> bool {
        if !self.option_is_on.load(Relaxed) {
            self.option_is_on.store(sys::report_remainder(fd, true).is_ok(), Relaxed);
        }
        self.option_is_on.load(Relaxed)
    }

    /// Spares other users of the socket an ancillary message that they did not ask for.
    pub fn turn_off(&self, fd: BorrowedFd<'_>) {
        if self.option_is_on.load(Relaxed) {
            self.option_is_on.store(false, Relaxed);
            _ = sys::unswitched(|| sys::report_remainder(fd, false));
        }
    }
}
