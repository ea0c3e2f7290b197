//! The methods and traits that several types share. Each type is a tuple struct around a `Descriptor`.

/// Methods that never wait, and go straight to the std type.
macro_rules! forward {
    ($($(#[$doc:meta])* fn $name:ident($($arg:ident: $kind:ty),*) -> $output:ty;)*) => {$(
        $(#[$doc])*
        pub fn $name(&self, $($arg: $kind),*) -> std::io::Result<$output> {
            self.0.with(|io| io.$name($($arg),*))
        }
    )*};
}

/// What every descriptor has.
macro_rules! descriptor_methods {
    () => {
        /// Makes another handle, which shares this one's descriptor, mode, timeouts, deadlines and context.
        ///
        /// The descriptor is closed when the last handle is dropped.
        pub fn try_clone(&self) -> std::io::Result<Self> {
            self.0.try_clone().map(Self)
        }

        /// Chooses whether a call that would have to wait gives `WouldBlock` instead.
        pub fn set_nonblocking(&self, nonblocking: bool) -> std::io::Result<()> {
            self.0.gate().check_open()?;
            self.0.gate().set($crate::descriptor::Flags::NONBLOCKING, nonblocking);
            Ok(())
        }

        /// Sets both [`set_read_deadline`](Self::set_read_deadline) and
        /// [`set_write_deadline`](Self::set_write_deadline).
        pub fn set_deadline(&self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            self.0.set_deadline(&[gmp_core::io::Direction::Read, gmp_core::io::Direction::Write], deadline)
        }

        /// From `deadline` on, every call that receives or accepts gives `TimedOut`, parked ones included.
        ///
        /// The deadline holds for all clones, until it is moved or cleared with `None`.
        pub fn set_read_deadline(&self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            self.0.set_deadline(&[gmp_core::io::Direction::Read], deadline)
        }

        /// From `deadline` on, every call that sends gives `TimedOut`, parked ones included.
        ///
        /// The deadline holds for all clones, until it is moved or cleared with `None`.
        pub fn set_write_deadline(&self, deadline: Option<std::time::Instant>) -> std::io::Result<()> {
            self.0.set_deadline(&[gmp_core::io::Direction::Write], deadline)
        }

        /// Once `context` ends, every call that can wait fails, parked ones included. This takes no goroutine.
        ///
        /// The error wraps the `ContextError`, and its kind is `TimedOut` for a deadline and `Other` for a
        /// cancellation. The context holds for all clones, until it is replaced. After `None` calls work again.
        /// See the [example](crate::net#cancellation).
        pub fn set_context(&self, context: Option<&gmp_sync::sync::Context>) {
            self.0.set_context(context);
        }

        /// A channel for `select!`, which is ready when a read or an `accept` would not wait.
        ///
        /// That includes the end of the stream, an error, `close`, a passed deadline and an ended context. It may be
        /// kept, and used again after each read. If several callers read, another may get there first.
        /// Outside any runtime this starts the default one. See the [example](crate::net#cancellation).
        pub fn readable(&self) -> gmp_sync::chan::Receiver<()> {
            self.0.readable()
        }

        /// Closes this and all its clones. Parked and later calls give `NotConnected`.
        ///
        /// The descriptor's number stays valid until the last clone is dropped. Closing again does nothing.
        pub fn close(&self) -> std::io::Result<()> {
            self.0.close()
        }
    };
}

/// What every socket has.
macro_rules! socket_methods {
    ($std:ty) => {
        descriptor_methods!();

        forward! {
            /// Returns and clears the socket's pending error (`SO_ERROR`).
            fn take_error() -> Option<std::io::Error>;
        }

        /// Takes over a socket that was set up elsewhere, for example with socket2.
        ///
        /// It keeps its options and timeouts, and its calls wait whether or not it was non-blocking.
        /// This may set `O_NONBLOCK`, which duplicates of the descriptor share.
        pub fn from_std(socket: $std) -> std::io::Result<Self> {
            $crate::descriptor::Descriptor::adopt(socket).map(Self)
        }

        /// Gives the socket back, with its mode and timeouts. Clones keep working.
        pub fn into_std(self) -> std::io::Result<$std> {
            self.0.into_std()
        }
    };
}

/// Timeouts are kept in the kernel too, so that they read back as std's do and follow the descriptor.
macro_rules! socket_timeouts {
    () => {
        socket_timeouts!(Read, set_read_timeout, read_timeout, "receive");
        socket_timeouts!(Write, set_write_timeout, write_timeout, "send");
    };
    ($direction:ident, $set:ident, $get:ident, $verb:literal) => {
        #[doc = concat!("Limits how long one call waits to ", $verb, ", after which it gives `WouldBlock`.")]
        ///
        /// `None` waits for ever, and zero is `InvalidInput`.
        pub fn $set(&self, timeout: Option<std::time::Duration>) -> std::io::Result<()> {
            self.0.with(|io| io.$set(timeout))?;
            self.0.gate().set_timeout(gmp_core::io::Direction::$direction, timeout);
            Ok(())
        }

        forward! {
            #[doc = concat!("How long one call waits to ", $verb, ".")]
            fn $get() -> Option<std::time::Duration>;
        }
    };
}

/// The traits that lend or give away the descriptor.
macro_rules! descriptor_traits {
    ($name:ident) => {
        impl std::os::fd::AsFd for $name {
            fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
                self.0.expose()
            }
        }

        impl std::os::fd::AsRawFd for $name {
            fn as_raw_fd(&self) -> std::os::fd::RawFd {
                self.0.expose_raw()
            }
        }

        /// If clones remain, this duplicates the descriptor, and panics if the process has none left.
        impl From<$name> for std::os::fd::OwnedFd {
            fn from(this: $name) -> Self {
                this.0.into_fd()
            }
        }

        /// If clones remain, this duplicates the descriptor, and panics if the process has none left.
        impl std::os::fd::IntoRawFd for $name {
            fn into_raw_fd(self) -> std::os::fd::RawFd {
                self.0.into_fd().into_raw_fd()
            }
        }
    };
}

macro_rules! socket_traits {
    ($name:ident) => {
        descriptor_traits!($name);

        /// Keeps the descriptor's mode and timeouts.
        impl From<std::os::fd::OwnedFd> for $name {
            fn from(fd: std::os::fd::OwnedFd) -> Self {
                Self($crate::descriptor::Descriptor::adopt_fd(fd))
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! read_and_write {
    ($($name:ty),*) => {$(
        impl std::io::Read for $name {
            #[inline]
            fn read(&mut self, buf: &mut [u8]) -> std::io::Result<usize> {
                self.0.read(buf)
            }

            fn read_vectored(&mut self, bufs: &mut [std::io::IoSliceMut<'_>]) -> std::io::Result<usize> {
                self.0.read_vectored(bufs)
            }
        }

        impl std::io::Write for $name {
            #[inline]
            fn write(&mut self, buf: &[u8]) -> std::io::Result<usize> {
                self.0.write(buf)
            }

            fn write_vectored(&mut self, bufs: &[std::io::IoSlice<'_>]) -> std::io::Result<usize> {
                self.0.write_vectored(bufs)
            }

            #[inline]
            fn write_all(&mut self, buf: &[u8]) -> std::io::Result<()> {
                self.0.write_all(buf)
            }

            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
    )*};
}

/// `incoming` and its iterator, for a listener that accepts `$stream`s.
macro_rules! incoming {
    ($listener:ident, $stream:ident) => {
        impl $listener {
            /// Accepts connections one after another.
            ///
            /// The iterator ends only after [`close`](Self::close), once it has yielded that error.
            pub fn incoming(&self) -> Incoming<'_> {
                Incoming { listener: Some(self) }
            }
        }

        #[doc = concat!("The iterator of [`", stringify!($listener), "::incoming`].")]
        #[derive(Debug)]
        #[must_use = "an iterator accepts nothing until it is advanced"]
        pub struct Incoming<'a> {
            listener: Option<&'a $listener>,
        }

        impl Iterator for Incoming<'_> {
            type Item = std::io::Result<$stream>;

            fn next(&mut self) -> Option<Self::Item> {
                let listener = self.listener?;
                let accepted = listener.accept();
                if accepted.is_err()
                    && let Err(closed) = listener.0.gate().check_open()
                {
                    self.listener = None;
                    return Some(Err(closed));
                }
                Some(accepted.map(|(stream, _)| stream))
            }
        }

        impl std::iter::FusedIterator for Incoming<'_> {}

        impl<'a> IntoIterator for &'a $listener {
            type Item = std::io::Result<$stream>;
            type IntoIter = Incoming<'a>;

            fn into_iter(self) -> Incoming<'a> {
                self.incoming()
            }
        }
    };
}
