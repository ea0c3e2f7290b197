//! Taking a connection over for another protocol, such as WebSocket or a `CONNECT` tunnel.

use crate::error;
use crate::runtime::{self, LazyTimer, lock};
use http::Extensions;
use hyper::rt::{Read as _, ReadBuf, Write as _};
use std::any::Any;
use std::future::poll_fn;
use std::io::{self, Read, Write};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;
use std::{fmt, mem};

/// The promise of a connection, once a `101` response, or a `2xx` to a `CONNECT`, has been exchanged.
///
/// A handler takes it from its request, and waits for it in another goroutine, since the response has to go out
/// first. A client takes it from the response.
///
/// ```
/// use gmp::http::{Body, Request, Response, Upgrade};
///
/// fn echo(mut request: Request<Body>) -> Response<Body> {
///     let Some(upgrade) = Upgrade::take(request.extensions_mut()) else {
///         return Response::builder().status(426).body(Body::empty()).unwrap();
///     };
///     gmp::spawn(move || {
///         let stream = upgrade.wait()?;
///         std::io::copy(&mut &stream, &mut &stream)
///     });
///     let switching = Response::builder().status(101).header("connection", "upgrade");
///     switching.header("upgrade", "echo").body(Body::empty()).unwrap()
/// }
/// ```
#[derive(Debug)]
pub struct Upgrade {
    stream: hyper::upgrade::OnUpgrade,
    in_use: Option<InUse>,
}

/// Keeps an HTTP/2 connection from counting as idle while one of its streams is a tunnel.
#[derive(Clone, Debug)]
pub(crate) struct InUse {
    pub _guard: Arc<dyn Any + Send + Sync>,
}

impl Upgrade {
    /// Takes it from a message's extensions. `None` if the message neither asks for an upgrade nor grants one.
    pub fn take(extensions: &mut Extensions) -> Option<Self> {
        Some(Self { stream: extensions.remove()?, in_use: extensions.remove() })
    }

    /// Waits for the connection.
    ///
    /// # Errors
    /// If the response did not grant the upgrade, or the connection failed first.
    pub fn wait(self) -> io::Result<Upgraded> {
        let stream = gmp_core::block_on(self.stream).map_err(error::into_io)?;
        Ok(Upgraded {
            stream: Mutex::new(stream),
            waiters: Arc::default(),
            timeouts: Mutex::new([Duration::MAX; 2]),
            _in_use: self.in_use,
        })
    }
}

/// A connection that HTTP has let go of, still inside its TLS if it had any. See [`Upgrade`].
///
/// As with a `TcpStream`, one goroutine may read through a shared reference while another writes. The server's
/// timeouts no longer apply, and its shutdown waits for it only over HTTP/2, where it is a stream like any other.
pub struct Upgraded {
    /// Locked for one poll at a time.
    stream: Mutex<hyper::upgrade::Upgraded>,
    waiters: Arc<Waiters>,
    /// By [`Direction`].
    timeouts: Mutex<[Duration; 2]>,
    _in_use: Option<InUse>,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

/// The one waker that the stream is given. It keeps only the latest, and there may be several callers.
#[derive(Default)]
struct Waiters(Mutex<Vec<Waker>>);

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        let waiters = mem::take(&mut *lock(&self.0));
        waiters.into_iter().for_each(Waker::wake);
    }
}

impl Upgraded {
    /// Has a read fail with `TimedOut` if it waits for this long. `None`, the default, is no limit.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) {
        lock(&self.timeouts)[Direction::Read as usize] = timeout.unwrap_or(Duration::MAX);
    }

    /// Has a write fail with `TimedOut` if it waits for this long. `None`, the default, is no limit.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) {
        lock(&self.timeouts)[Direction::Write as usize] = timeout.unwrap_or(Duration::MAX);
    }

    /// Tells the peer that nothing more will be written. Reading goes on.
    pub fn shutdown(&self) -> io::Result<()> {
        self.wait_for(Direction::Write, |stream, cx| stream.poll_shutdown(cx))
    }

    fn wait_for<T>(
        &self,
        direction: Direction,
        mut poll: impl FnMut(Pin<&mut hyper::upgrade::Upgraded>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let timeout = lock(&self.timeouts)[direction as usize];
        let (deadline, mut timer) = (runtime::now().checked_add(timeout), LazyTimer::default());
        let (everyone, mut caller) = (Waker::from(Arc::clone(&self.waiters)), None);
        let result = gmp_core::block_on(poll_fn(|cx| {
            lock(&self.waiters.0).push(caller.insert(cx.waker().clone()).clone());
            match poll(Pin::new(&mut *lock(&self.stream)), &mut Context::from_waker(&everyone)) {
                Poll::Pending => timer.poll_until(cx, deadline).map(|()| Err(io::ErrorKind::TimedOut.into())),
                ready => ready,
            }
        }));
        lock(&self.waiters.0).retain(|waker| !caller.as_ref().is_some_and(|caller| waker.will_wake(caller)));
        result
    }
}

impl Read for &Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let mut buf = ReadBuf::new(buf);
        self.wait_for(Direction::Read, |stream, cx| stream.poll_read(cx, buf.unfilled()))?;
        Ok(buf.filled().len())
    }
}

impl Write for &Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let count = self.wait_for(Direction::Write, |stream, cx| stream.poll_write(cx, buf))?;
        // TLS may have kept some of it back, and a user of a socket does not expect to flush.
        self.flush().map(|()| count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait_for(Direction::Write, |stream, cx| stream.poll_flush(cx))
    }
}

impl Read for Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }
}

impl Write for Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        (&*self).write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

impl Drop for Upgraded {
    /// Ends TLS in good order if that needs no wait. The peer would otherwise see an error in place of the end.
    fn drop(&mut self) {
        _ = Pin::new(&mut *lock(&self.stream)).poll_shutdown(&mut Context::from_waker(Waker::noop()));
    }
}

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
