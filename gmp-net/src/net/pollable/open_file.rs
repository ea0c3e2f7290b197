//! Reading and writing any descriptor without blocking.
//!
//! The usual way is `O_NONBLOCK`. But that flag belongs to the open file, which an inherited descriptor shares with
//! the shell and with the programs before and after this one. They do not expect it, and a process that is killed
//! cannot clear it again. So such a file keeps its flags, and is reached in another way.

use crate::descriptor::{Flags, Io, Stream};
use crate::sys;
use gmp_core::io::Direction;
use gmp_core::shim::{Mutex, lock};
use std::fmt;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;

pub(crate) struct OpenFile {
    file: File,
    access: Access,
}

enum Access {
    /// It has `O_NONBLOCK`, or is a file that never waits for anybody.
    Direct,
    /// Each call on a socket can decline to block.
    Socket,
    /// The same pipe or terminal, opened a second time with flags of its own.
    Reopened(File),
    /// A call is made only after `poll` has said that it can be. Callers take turns, by direction, so only another
    /// process can get in between and make it block.
    PollFirst([Mutex<()>; 2]),
}

impl OpenFile {
    pub(super) fn new(file: File) -> io::Result<(Self, Flags)> {
        let (fd, kind) = (file.as_fd(), file.metadata()?.file_type());
        let (access, flags) = if kind.is_file() || kind.is_block_device() {
            (Access::Direct, Flags::FOREIGN_MODE)
        } else if !sys::is_inherited(fd) {
            let was_blocking = !sys::is_nonblocking(fd)?;
            sys::set_nonblocking(fd, true)?;
            (Access::Direct, if was_blocking { Flags::WAS_BLOCKING } else { Flags::NONE })
        } else if kind.is_socket() && sys::DONTWAIT_SUFFICES {
            (Access::Socket, Flags::FOREIGN_MODE)
        } else {
            let reopened = sys::reopen_nonblocking(&file, kind.is_fifo());
            (
                reopened.map_or_else(|| Access::PollFirst(Default::default()), Access::Reopened),
                Flags::FOREIGN_MODE,
            )
        };
        Ok((Self { file, access }, flags))
    }

    /// Makes `call` on the file that does not block.
    fn with_file(
        &self,
        direction: Direction,
        call: impl FnOnce(&File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        match &self.access {
            Access::Direct | Access::Socket => call(&self.file),
            Access::Reopened(file) => call(file),
            Access::PollFirst(turns) => {
                let _turn = lock(&turns[direction as usize]);
                if sys::is_ready(self.as_fd(), direction)? {
                    call(&self.file)
                } else {
                    Err(sys::would_block())
                }
            }
        }
    }
}

impl Io for OpenFile {
    fn close_others(&self) -> io::Result<()> {
        match &self.access {
            Access::Reopened(file) => sys::replace_with_dead_socket(file.as_fd()),
            _ => Ok(()),
        }
    }
}

impl Stream for OpenFile {
    fn receive(&self, buf: &mut [u8]) -> io::Result<usize> {
        match self.access {
            Access::Socket => sys::recv(self.as_fd(), buf),
            _ => self.with_file(Direction::Read, |mut file| file.read(buf)),
        }
    }

    fn receive_uninit(&self, buf: &mut [MaybeUninit<u8>]) -> io::Result<usize> {
        match self.access {
            Access::Socket => sys::recv_uninit(self.as_fd(), buf),
            _ => self.with_file(Direction::Read, |file| sys::read_uninit(file.as_fd(), buf)),
        }
    }

    fn receive_vectored(&self, bufs: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        match self.access {
            Access::Socket => sys::recv_vectored(self.as_fd(), bufs),
            _ => self.with_file(Direction::Read, |mut file| file.read_vectored(bufs)),
        }
    }

    fn send(&self, buf: &[u8]) -> io::Result<usize> {
        let buf = match self.access {
            Access::Socket => return sys::send(self.as_fd(), buf),
            // `poll` promises room for no more than this.
            Access::PollFirst(_) => &buf[..buf.len().min(libc::PIPE_BUF)],
            _ => buf,
        };
        self.with_file(Direction::Write, |mut file| file.write(buf))
    }

    fn send_vectored(&self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        match self.access {
            Access::Socket => sys::send_vectored(self.as_fd(), bufs),
            Access::PollFirst(_) => self.send(bufs.iter().find(|buf| !buf.is_empty()).map_or(&[], |buf| buf)),
            _ => self.with_file(Direction::Write, |mut file| file.write_vectored(bufs)),
        }
    }
}

impl AsFd for OpenFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl From<OwnedFd> for OpenFile {
    fn from(fd: OwnedFd) -> Self {
        Self { file: fd.into(), access: Access::Direct }
    }
}

impl From<OpenFile> for OwnedFd {
    fn from(this: OpenFile) -> Self {
        this.file.into()
    }
}

impl fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.file.fmt(f)
    }
}
