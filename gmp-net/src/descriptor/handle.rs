//! The handle that every public type wraps: its life, its mode, and single attempts at a call.

use super::call::{Call, Limit};
use super::flags::Flags;
use super::gate::Gate;
use super::readable::Readable;
use crate::sys::{self, unintercepted};
use gmp_core::io::Direction;
use gmp_core::shim::{Mutex, lock};
use gmp_sync::chan::Receiver;
use gmp_sync::sync::Context;
use socket2::SockRef;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::sync::{Arc, Weak};
use std::task::Wake;
use std::time::Instant;
use std::{fmt, io};

/// A std type that owns a descriptor.
pub(crate) trait Io: AsFd + From<OwnedFd> + fmt::Debug + Send + Sync + 'static {
    /// Whether every call made on this type declines to block, whatever `O_NONBLOCK` says.
    const NEVER_BLOCKS: bool = false;

    /// The flags of a descriptor that was opened elsewhere.
    fn probe(&self) -> Flags {
        Flags::NONE
    }

    /// Lets go of the open files that it has besides that of its descriptor.
    fn close_others(&self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) struct Descriptor<T: Io>(Arc<Shared<T>>);

struct Shared<T: Io> {
    /// `None` only while `into_inner` takes it apart.
    io: Option<T>,
    gate: Gate,
    readable: Mutex<Option<Box<Readable>>>,
}

impl<T: Io> Descriptor<T> {
    /// Wraps a descriptor that is in the state that `flags` describes.
    pub fn new(io: T, flags: Flags) -> Self {
        Self(Arc::new(Shared { io: Some(io), gate: Gate::new(flags), readable: Mutex::new(None) }))
    }

    /// Wraps a socket that std has just made for us, in blocking mode.
    pub fn fresh(io: T) -> io::Result<Self> {
        let flags = unintercepted(|| Self::unblock(&io))?;
        Ok(Self::new(io, flags))
    }

    /// Wraps a socket that was opened elsewhere, keeping its timeouts.
    pub fn adopt(io: T) -> io::Result<Self> {
        let this = Self::new(io, Flags::EXPOSED);
        unintercepted(|| this.take_over())?;
        Ok(this)
    }

    /// Wraps any descriptor, keeping its mode too. As in std, one of the wrong kind fails when it is used.
    pub fn adopt_fd(fd: OwnedFd) -> Self {
        let this = Self::new(T::from(fd), Flags::EXPOSED);
        unintercepted(|| {
            this.gate().set(Flags::NONBLOCKING, sys::is_nonblocking(this.fd()).unwrap_or(false));
            if this.take_over().is_err() {
                this.gate().set(Flags::MAY_BLOCK, true);
            }
        });
        this
    }

    fn take_over(&self) -> io::Result<()> {
        let socket = SockRef::from(self.io());
        self.gate().set_timeout(Direction::Read, socket.read_timeout()?);
        self.gate().set_timeout(Direction::Write, socket.write_timeout()?);
        self.gate().set(self.io().probe() | Self::unblock(self.io())?, true);
        Ok(())
    }

    fn unblock(io: &T) -> io::Result<Flags> {
        if T::NEVER_BLOCKS {
            return Ok(Flags::MAY_BLOCK);
        }
        sys::set_nonblocking(io.as_fd(), true).map(|()| Flags::NONE)
    }

    #[inline]
    fn io(&self) -> &T {
        self.0.io.as_ref().expect("a descriptor is present until its last clone goes")
    }

    #[inline]
    pub fn gate(&self) -> &Gate {
        &self.0.gate
    }

    /// The descriptor, for this crate's own calls.
    #[inline]
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.io().as_fd()
    }

    /// The descriptor, for code that may duplicate or reconfigure it.
    pub fn expose(&self) -> BorrowedFd<'_> {
        self.0.expose();
        self.fd()
    }

    pub fn expose_raw(&self) -> RawFd {
        self.expose().as_raw_fd()
    }

    /// Makes a call that never waits, such as setting an option.
    pub fn with<R>(&self, mut call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.gate().check_open()?;
        sys::call(|| call(self.io())).map_err(|error| self.gate().closed_or(error))
    }

    /// Repeats `call` until it gives something other than `WouldBlock`, waiting in between.
    #[inline]
    pub fn retry<R>(&self, direction: Direction, mut call: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        Call::begin(self.gate(), direction, Limit::Timeout)
            .retry(self.fd(), || self.attempt(direction, &mut call))
    }

    /// Makes `call` once, without holding a P in the kernel even if `O_NONBLOCK` has been cleared.
    #[inline]
    pub fn attempt<R>(
        &self,
        direction: Direction,
        mut call: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut call = || sys::call(|| call(self.io()));
        let result = if T::NEVER_BLOCKS || !self.gate().has(Flags::MAY_BLOCK) {
            call()
        } else if sys::is_ready(self.fd(), direction)? {
            gmp_core::blocking(call)
        } else {
            Err(sys::would_block())
        };
        if direction == Direction::Read {
            self.update_readable();
        }
        result
    }

    pub fn set_deadline(&self, directions: &[Direction], deadline: Option<Instant>) -> io::Result<()> {
        self.gate().set_deadline(directions, deadline).inspect(|()| self.update_readable())
    }

    pub fn set_context(&self, context: Option<&Context>) {
        self.gate().set_context(context);
        self.update_readable();
    }

    pub fn readable(&self) -> Receiver<()> {
        /// Holds the descriptor weakly, so that an idle one is closed when its last handle is dropped.
        struct Update<T: Io>(Weak<Shared<T>>);
        impl<T: Io> Wake for Update<T> {
            fn wake(self: Arc<Self>) {
                self.0.upgrade().inspect(|shared| shared.update_readable());
            }
        }
        let is_unwatchable = self.gate().check_open().and_then(|()| self.gate().register(self.fd())).is_err();
        let mut readable = lock(&self.0.readable);
        let new = || Box::new(Readable::new(Arc::new(Update(Arc::downgrade(&self.0))).into()));
        let readable = readable.get_or_insert_with(new);
        self.gate().set(Flags::WATCHED, true);
        readable.is_unwatchable = is_unwatchable;
        readable.update(self.gate(), self.fd());
        readable.receiver.clone()
    }

    #[inline]
    fn update_readable(&self) {
        if self.gate().has(Flags::WATCHED) {
            self.0.update_readable();
        }
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        self.gate().check_open().map(|()| Self(Arc::clone(&self.0)))
    }

    /// Fails every call, and lets go of the open file while keeping the descriptor's number.
    pub fn close(&self) -> io::Result<()> {
        if !self.gate().close() {
            return Ok(());
        }
        unintercepted(|| {
            self.0.let_go();
            // After a fork the open file is the parent's too, which a shutdown would reach.
            let shut_down = || {
                !self.gate().readiness().is_inherited()
                    && SockRef::from(self.io()).shutdown(Shutdown::Both).is_ok()
            };
            let ours = !self.gate().has(Flags::EXPOSED);
            // An `accept` that is inside the kernel just now would keep the port a moment longer.
            let has_stopped = ours && self.gate().has(Flags::LISTENING) && shut_down();
            // At the descriptor limit there is nothing to put in its place, but the peer can be told.
            match sys::replace_with_dead_socket(self.fd()).and(self.io().close_others()) {
                Err(_) if has_stopped || shut_down() => Ok(()),
                result => result,
            }
        })
    }

    /// The std type, in the mode that the caller last chose.
    pub fn into_std(self) -> io::Result<T> {
        self.gate().check_open()?;
        if self.parent_needs_nonblocking() && !self.gate().has(Flags::NONBLOCKING) {
            let why = "a forked child cannot make this socket blocking: its parent shares the mode";
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        self.into_inner()
    }

    /// Like `into_std`, for the conversions that cannot report an error.
    pub fn into_fd(self) -> OwnedFd
    where
        T: Into<OwnedFd>,
    {
        match self.into_inner() {
            Ok(io) => io.into(),
            Err(error) => panic!("cannot give a clone a descriptor of its own: {error}"),
        }
    }

    fn parent_needs_nonblocking(&self) -> bool {
        self.gate().readiness().is_inherited() && !T::NEVER_BLOCKS
    }

    fn into_inner(self) -> io::Result<T> {
        let nonblocking = self.gate().has(Flags::NONBLOCKING);
        let keeps_mode =
            !nonblocking && (self.gate().has(Flags::FOREIGN_MODE) || self.parent_needs_nonblocking());
        unintercepted(|| {
            let io = match Arc::try_unwrap(self.0) {
                Ok(mut only) => {
                    only.expose();
                    only.let_go();
                    only.io.take().expect("taken only here")
                }
                Err(shared) => {
                    let clone = Self(shared);
                    let duplicate = clone.expose().try_clone_to_owned()?;
                    // The mode belongs to the open file, which the remaining clones share.
                    if !keeps_mode {
                        clone.gate().set(Flags::MAY_BLOCK, true);
                    }
                    T::from(duplicate)
                }
            };
            if keeps_mode { Ok(io) } else { sys::set_nonblocking(io.as_fd(), nonblocking).map(|()| io) }
        })
    }
}

impl<T: Io> Shared<T> {
    fn update_readable(&self) {
        if let Some((readable, io)) = lock(&self.readable).as_mut().zip(self.io.as_ref()) {
            readable.update(&self.gate, io.as_fd());
        }
    }

    fn expose(&self) {
        if !self.gate.has(Flags::EXPOSED) {
            self.gate.set(Flags::EXPOSED, true);
        }
    }

    /// Leaves no trace on an open file that may outlive this descriptor.
    fn let_go(&self) {
        let Some(io) = &self.io else { return };
        if self.gate.has(Flags::EXPOSED) {
            self.gate.readiness().deregister(io.as_fd());
        }
        if self.gate.has(Flags::WAS_BLOCKING) && !self.gate.readiness().is_inherited() {
            _ = sys::set_nonblocking(io.as_fd(), false);
        }
    }
}

impl<T: Io> Drop for Shared<T> {
    fn drop(&mut self) {
        unintercepted(|| {
            if !self.gate.has(Flags::CLOSED) {
                self.let_go();
            }
            self.io = None;
        });
    }
}

impl<T: Io> fmt::Debug for Descriptor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        unintercepted(|| self.io().fmt(f))
    }
}
