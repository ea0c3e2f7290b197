mod open_file;

use crate::descriptor::{Descriptor, Flags};
use crate::sys::unintercepted;
use gmp_core::io::Direction;
use open_file::OpenFile;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::time::Duration;

/// A pipe, terminal or other descriptor whose reads and writes park the goroutine, as a socket's do.
///
/// Reading such a descriptor directly works too, but holds a thread for as long as it waits.
///
/// ```
/// # mod gmp { pub use gmp_net::*; }
/// use std::process::{Command, Stdio};
///
/// let mut child = Command::new("echo").arg("hello").stdout(Stdio::piped()).spawn()?;
/// let output = gmp::net::Pollable::new(child.stdout.take().unwrap())?;
/// assert_eq!(std::io::read_to_string(output)?, "hello\n");
/// child.wait()?;
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct Pollable(pub(crate) Descriptor<OpenFile>);

impl Pollable {
    /// Takes over `fd`. A regular file is accepted, and is always ready.
    ///
    /// A file that the process has inherited, such as its standard input, keeps its flags, so other programs find
    /// it as it was however this one ends. Any other has `O_NONBLOCK` until the last clone is dropped or closed, and
    /// duplicates of its descriptor share that flag.
    pub fn new(fd: impl Into<OwnedFd>) -> io::Result<Self> {
        let file = File::from(fd.into());
        let (file, flags) = unintercepted(|| OpenFile::new(file))?;
        Ok(Self(Descriptor::new(file, flags | Flags::EXPOSED)))
    }

    /// Limits how long one read waits, after which it gives `WouldBlock`. Zero is `InvalidInput`.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_timeout(Direction::Read, timeout)
    }

    /// Limits how long one write waits, after which it gives `WouldBlock`. Zero is `InvalidInput`.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_timeout(Direction::Write, timeout)
    }

    /// How long one read waits.
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        self.0.with(|_| Ok(self.0.gate().timeout(Direction::Read)))
    }

    /// How long one write waits.
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        self.0.with(|_| Ok(self.0.gate().timeout(Direction::Write)))
    }

    fn set_timeout(&self, direction: Direction, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            return Err(io::Error::new(ErrorKind::InvalidInput, "a timeout cannot be zero"));
        }
        self.0.gate().check_open().map(|()| self.0.gate().set_timeout(direction, timeout))
    }

    descriptor_methods!();
}

descriptor_traits!(Pollable);
read_and_write!(Pollable, &Pollable);
