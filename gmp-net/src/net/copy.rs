//! Joining two connections, as a proxy does.

mod pools;
mod pump;

use super::TcpStream;
use super::unix::UnixStream;
use crate::descriptor::{Descriptor, Stream};
use pump::{Activity, pump};
use socket2::SockRef;
use std::io;
use std::net::Shutdown;
use std::sync::OnceLock;

/// A socket that [`copy_bidirectional`] accepts: a [`TcpStream`] or a [`UnixStream`]. It is sealed.
#[expect(private_bounds, reason = "this seals the trait")]
pub trait StreamSocket: Sealed {}

trait Sealed: Sync {
    fn descriptor(&self) -> &Descriptor<impl Stream>;
}

impl StreamSocket for TcpStream {}

impl Sealed for TcpStream {
    fn descriptor(&self) -> &Descriptor<impl Stream> {
        &self.0
    }
}

impl StreamSocket for UnixStream {}

impl Sealed for UnixStream {
    fn descriptor(&self) -> &Descriptor<impl Stream> {
        &self.0
    }
}

/// Copies from `a` to `b` and from `b` to `a` until both have ended, and returns those two byte counts.
///
/// When one socket reaches its end, the other is shut down for writing and the opposite direction goes
/// on. The first error shuts both sockets down altogether, and is returned.
///
/// A read timeout is an idle timeout here: it gives `TimedOut` only once nothing has moved in either
/// direction for that long. A write timeout gives `TimedOut` when a peer takes nothing for that long.
/// Deadlines and `close` apply as usual, and the sockets should not be in non-blocking mode.
///
/// One direction runs on a second goroutine, or on a second thread if the caller is a plain thread. An
/// idle pair holds no buffer. On Linux, bulk TCP traffic goes through `splice(2)`.
///
/// ```no_run
/// # mod gmp { pub use gmp_core::*; pub use gmp_net::*; }
/// use gmp::net::{TcpListener, TcpStream, copy_bidirectional};
///
/// for client in TcpListener::bind("127.0.0.1:8080")?.incoming() {
///     let client = client?;
///     gmp::spawn(move || copy_bidirectional(&client, &TcpStream::connect("127.0.0.1:8081")?));
/// }
/// # std::io::Result::Ok(())
/// ```
pub fn copy_bidirectional(a: &impl StreamSocket, b: &impl StreamSocket) -> io::Result<(u64, u64)> {
    let (a, b) = (a.descriptor(), b.descriptor());
    let (activity, first_error) = (Activity::new(a.gate(), b.gate()), OnceLock::new());
    let fail = |error| {
        if first_error.set(error).is_ok() {
            _ = a.with(|io| SockRef::from(io).shutdown(Shutdown::Both));
            _ = b.with(|io| SockRef::from(io).shutdown(Shutdown::Both));
        }
    };
    let (there, back) = (Duty(Some(&fail)), Duty(Some(&fail)));
    let counts = side_by_side(|| there.report(pump(a, b, &activity)), || back.report(pump(b, a, &activity)));
    first_error.into_inner().map_or(counts, Err)
}

/// One direction's duty to end the other if it fails, which includes never getting to run.
struct Duty<'a, F: Fn(io::Error)>(Option<&'a F>);

impl<F: Fn(io::Error)> Duty<'_, F> {
    fn report(mut self, result: io::Result<u64>) -> u64 {
        match (result, self.0.take()) {
            (Err(error), Some(fail)) => {
                fail(error);
                0
            }
            (result, _) => result.unwrap_or(0),
        }
    }
}

impl<F: Fn(io::Error)> Drop for Duty<'_, F> {
    fn drop(&mut self) {
        if let Some(fail) = self.0 {
            fail(io::Error::new(io::ErrorKind::OutOfMemory, "no stack or thread to copy with"));
        }
    }
}

/// A plain thread gets another thread, since only a spawn by the user may start the default runtime.
fn side_by_side(here: impl FnOnce() -> u64, beside: impl FnOnce() -> u64 + Send) -> io::Result<(u64, u64)> {
    if gmp_core::in_goroutine() {
        gmp_core::scope(|scope| {
            let other = gmp_core::SpawnOptions::default().spawn_scoped(scope, beside)?;
            Ok((here(), other.join().unwrap_or(0)))
        })
    } else {
        on_two_threads(here, beside)
    }
}

#[inline(never)]
fn on_two_threads(here: impl FnOnce() -> u64, beside: impl FnOnce() -> u64 + Send) -> io::Result<(u64, u64)> {
    std::thread::scope(|scope| {
        let other = std::thread::Builder::new().spawn_scoped(scope, beside)?;
        Ok((here(), other.join().unwrap_or(0)))
    })
}
