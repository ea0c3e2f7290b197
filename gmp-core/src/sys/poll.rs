//! How a thread sleeps on descriptors.

use super::{check, os};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::time::Duration;

/// Waits until `fd` is readable, or for a signal or the timeout. Returns whether it is.
pub(crate) fn wait_readable(fd: RawFd, timeout: Option<Duration>) -> io::Result<bool> {
    let mut fds = [libc::pollfd { fd, events: libc::POLLIN, revents: 0 }];
    poll(&mut fds, timeout).map(|()| fds[0].revents != 0)
}

fn poll(fds: &mut [libc::pollfd], timeout: Option<Duration>) -> io::Result<()> {
    match check(os::poll(fds, timeout)) {
        Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
        _ => Ok(()),
    }
}

/// Ends a thread's [`wait`](Self::wait) from another thread.
pub(crate) struct ThreadWaker {
    reader: File,
    /// Absent where one descriptor serves as both ends.
    writer: Option<File>,
}

impl ThreadWaker {
    pub(crate) fn new() -> io::Result<Self> {
        let (reader, writer) = os::thread_waker()?;
        Ok(Self { reader, writer })
    }

    #[inline(never)]
    pub(crate) fn ring(&self) {
        // It can only fail by being full, and then it is ringing already.
        _ = self.writer.as_ref().unwrap_or(&self.reader).write(&1u64.to_ne_bytes());
    }

    /// Waits for a ring, a signal, the timeout or one of `fds`. Those with `true` are to become writable.
    #[inline(never)]
    pub(crate) fn wait<'a>(
        &self,
        fds: impl Iterator<Item = (BorrowedFd<'a>, bool)>,
        timeout: Option<Duration>,
    ) -> io::Result<()> {
        let fds = fds.map(|(fd, write)| (fd.as_raw_fd(), if write { libc::POLLOUT } else { libc::POLLIN }));
        let fds = [(self.reader.as_raw_fd(), libc::POLLIN)].into_iter().chain(fds);
        let mut fds: Vec<_> = fds.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 }).collect();
        poll(&mut fds, timeout)?;
        if fds[0].revents != 0 {
            _ = (&self.reader).read(&mut [0; 64]);
        }
        Ok(())
    }
}
