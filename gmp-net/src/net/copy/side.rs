//! One of a copy's two sockets, with what the two directions need to know of each other.

use crate::clock::{self, AtomicInstant};
use crate::descriptor::{Descriptor, Gate, Stream};
use gmp_core::io::Direction;
use gmp_core::shim::{Mutex, lock};
use socket2::SockRef;
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::time::Instant;

/// What has become of the bytes that come in through a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Input {
    Flowing,
    /// All have been passed on, and so has their end.
    Ended,
    /// No more will be passed on, because one of the connections is broken.
    Cut,
}

pub(super) struct Side<'a, T: Stream> {
    pub socket: &'a Descriptor<T>,
    /// How many of its incoming bytes the other socket has taken.
    copied: AtomicU64,
    input: AtomicU8,
    /// The kernel reports a reset once. If a write gets that report, the reader finds a plain end of stream. So each
    /// write holds this lock until it has noted its error here, and a reader at the end looks here.
    write_error: Mutex<Option<ErrorKind>>,
}

impl<'a, T: Stream> Side<'a, T> {
    pub fn new(socket: &'a Descriptor<T>) -> Self {
        let input = AtomicU8::new(Input::Flowing as u8);
        Self { socket, copied: AtomicU64::new(0), input, write_error: Mutex::new(None) }
    }

    pub fn copied(&self) -> u64 {
        self.copied.load(Relaxed)
    }

    /// Only the direction that reads this socket counts.
    pub fn count(&self, bytes: usize) {
        self.copied.store(self.copied() + bytes as u64, Relaxed);
    }

    pub fn input(&self) -> Input {
        [Input::Flowing, Input::Ended, Input::Cut][usize::from(self.input.load(Acquire))]
    }

    pub fn set_input(&self, input: Input) {
        self.input.store(input as u8, Release);
    }

    /// Makes one system call that writes to the socket.
    pub fn write(&self, send: impl FnOnce() -> io::Result<usize>) -> io::Result<usize> {
        let mut noted = lock(&self.write_error);
        send().inspect_err(|error| *noted = noted.or(is_broken(error).then(|| error.kind())))
    }

    /// Why a write found the connection broken. `BrokenPipe` means that the peer had ended its stream before.
    pub fn write_error(&self) -> Option<ErrorKind> {
        *lock(&self.write_error)
    }

    /// Whether a write has failed only because the program has shut the socket down: TCP is still connected then.
    pub fn was_shut_down_here(&self) -> bool {
        T::IS_TCP
            && self.write_error() == Some(ErrorKind::BrokenPipe)
            && self.socket.with(|io| SockRef::from(io).peer_addr()).is_ok()
    }

    pub fn shut_down(&self, how: Shutdown) -> io::Result<()> {
        self.socket.with(|io| SockRef::from(io).shutdown(how))
    }
}

/// Whether the kernel says that the connection has failed, as opposed to a limit or a refusal on this side.
pub(super) fn is_broken(error: &io::Error) -> bool {
    use libc::*;
    matches!(
        error.raw_os_error(),
        Some(
            ECONNRESET | ECONNABORTED | EPIPE | ENOTCONN | ETIMEDOUT | EHOSTUNREACH | ENETUNREACH | ENETDOWN
        )
    )
}

/// When bytes last moved in either direction. It is kept only if a socket has a read timeout.
pub(super) struct Activity(Option<AtomicInstant>);

impl Activity {
    pub fn new(a: &Gate, b: &Gate) -> Self {
        let activity =
            Self(a.timeout(Direction::Read).or(b.timeout(Direction::Read)).map(|_| AtomicInstant::none()));
        activity.note();
        activity
    }

    pub fn note(&self) {
        if let Some(last) = &self.0 {
            last.set(Some(clock::now()));
        }
    }

    /// When a reader of `gate` gives up, unless something moves before then.
    pub fn idle_at(&self, gate: &Gate) -> Option<Instant> {
        self.0.as_ref()?.get()?.checked_add(gate.timeout(Direction::Read)?)
    }
}
