//! Streams for async code.

use crate::descriptor::{Descriptor, Polling, Stream};
use crate::net::unix::UnixStream;
use crate::net::{Pollable, TcpStream};
use crate::sys;
use socket2::SockRef;
use std::fmt;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::task::{Context, Poll};

/// A stream that [`Async`] accepts: a [`TcpStream`], a [`UnixStream`] or a [`Pollable`]. It is sealed.
#[expect(private_bounds, reason = "this seals the trait")]
pub trait AsyncStream: Sealed + Send + Sync + Unpin + 'static {}

trait Sealed {
    fn descriptor(&self) -> &Descriptor<impl Stream>;
}

macro_rules! async_streams {
    ($($stream:ty),*) => {$(
        impl AsyncStream for $stream {}

        impl Sealed for $stream {
            #[inline]
            fn descriptor(&self) -> &Descriptor<impl Stream> {
                &self.0
            }
        }
    )*};
}

async_streams!(TcpStream, UnixStream, Pollable);

/// A stream that futures read and write, under any executor.
///
/// With the feature `tokio` it has tokio's `AsyncRead` and `AsyncWrite`, and with `futures-io` that crate's.
/// The task is woken by the poller of the runtime that it is polled on. Outside any runtime that is the
/// default one, which this starts.
///
/// The stream's deadlines, context and `close` apply. Its timeouts and non-blocking mode do not: they say how
/// long a call may wait, and a poll never does. For each direction, only the waker of the last poll is called.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_net::*; }
/// use gmp::{compat::Async, net::unix::UnixStream};
/// use std::{future::poll_fn, io::Write};
///
/// let (near, mut far) = UnixStream::pair()?;
/// let (mut near, mut buf) = (Async::new(near), [0; 16]);
/// std::thread::spawn(move || far.write_all(b"hello"));
/// let count = gmp::block_on(poll_fn(|cx| near.poll_read(cx, &mut buf)))?;
/// assert_eq!(&buf[..count], b"hello");
/// # std::io::Result::Ok(())
/// ```
pub struct Async<S: AsyncStream> {
    /// `None` only inside `into_inner`.
    stream: Option<S>,
    polling: Polling,
}

impl<S: AsyncStream> Async<S> {
    /// Wraps `stream`. This makes no system call.
    pub fn new(stream: S) -> Self {
        Self { stream: Some(stream), polling: Polling::default() }
    }

    /// The stream, for its addresses, options and deadlines.
    #[inline]
    pub fn get_ref(&self) -> &S {
        self.stream.as_ref().expect("the stream is present until the end")
    }

    /// Gives the stream back, for blocking calls. Nothing is buffered here, so no byte is lost.
    pub fn into_inner(mut self) -> S {
        self.stop();
        self.stream.take().expect("the stream is present until the end")
    }

    /// Reads what has arrived, or has the task woken when something does. Zero is the end of the stream.
    #[inline]
    pub fn poll_read(&mut self, cx: &mut Context<'_>, buf: &mut [u8]) -> Poll<io::Result<usize>> {
        let (descriptor, polling) = self.parts();
        polling.read(descriptor, cx, buf.len(), |io| io.receive(buf))
    }

    /// Like [`poll_read`](Self::poll_read). It has initialised as many bytes of `buf` as it returns.
    #[inline]
    pub fn poll_read_uninit(
        &mut self,
        cx: &mut Context<'_>,
        buf: &mut [MaybeUninit<u8>],
    ) -> Poll<io::Result<usize>> {
        let (descriptor, polling) = self.parts();
        polling.read(descriptor, cx, buf.len(), |io| io.receive_uninit(buf))
    }

    /// Like [`poll_read`](Self::poll_read), into several buffers.
    pub fn poll_read_vectored(
        &mut self,
        cx: &mut Context<'_>,
        bufs: &mut [IoSliceMut<'_>],
    ) -> Poll<io::Result<usize>> {
        let count = bufs.len().min(sys::MAX_SLICES);
        let (bufs, (descriptor, polling)) = (&mut bufs[..count], self.parts());
        polling.read(descriptor, cx, bufs.iter().map(|buf| buf.len()).sum(), |io| io.receive_vectored(bufs))
    }

    /// Writes what fits, or has the task woken when something does.
    #[inline]
    pub fn poll_write(&mut self, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let (descriptor, polling) = self.parts();
        polling.write(descriptor, cx, |io| io.send(buf))
    }

    /// Like [`poll_write`](Self::poll_write), from several buffers.
    #[inline]
    pub fn poll_write_vectored(
        &mut self,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (descriptor, polling) = self.parts();
        polling.write(descriptor, cx, |io| match bufs {
            [only] => io.send(only),
            _ => io.send_vectored(&bufs[..bufs.len().min(sys::MAX_SLICES)]),
        })
    }

    /// Shuts a socket down for writing, and is always ready. A pipe's reader sees the end only at the drop.
    pub fn poll_shutdown(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.parts().0.with(|io| match SockRef::from(io).shutdown(Shutdown::Write) {
            Err(error) if matches!(error.raw_os_error(), Some(libc::ENOTCONN | libc::ENOTSOCK)) => Ok(()),
            result => result,
        }))
    }

    /// Not public API. Ready once the peer has closed its side, though input may be left. It shares the waker of reads.
    #[doc(hidden)]
    #[inline]
    pub fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (descriptor, polling) = self.parts();
        polling.hang_up(descriptor, cx)
    }

    /// Not public API. Ready once a socket can no longer send either, as after a reset.
    #[doc(hidden)]
    pub fn poll_broken(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let (descriptor, polling) = self.parts();
        polling.until(descriptor, cx, || descriptor.with(|io| SockRef::from(io).peer_addr()).is_err())
    }

    /// Not public API. How many written bytes the peer has yet to acknowledge, or 0 where the system does not say.
    #[doc(hidden)]
    pub fn unacknowledged(&mut self) -> usize {
        sys::unacknowledged(self.parts().0.fd()).unwrap_or(0)
    }

    #[inline]
    fn parts(&mut self) -> (&Descriptor<impl Stream>, &mut Polling) {
        (self.stream.as_ref().expect("the stream is present until the end").descriptor(), &mut self.polling)
    }

    fn stop(&mut self) {
        if let Some(stream) = &self.stream {
            self.polling.stop(stream.descriptor().gate());
        }
    }
}

impl<S: AsyncStream> Drop for Async<S> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl<S: AsyncStream> From<S> for Async<S> {
    fn from(stream: S) -> Self {
        Self::new(stream)
    }
}

impl<S: AsyncStream + fmt::Debug> fmt::Debug for Async<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Async").field(self.get_ref()).finish()
    }
}

#[cfg(feature = "futures-io")]
mod futures_io;
