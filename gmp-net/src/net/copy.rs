//! Joining two connections, as a proxy does.

mod buffers;
mod ending;
mod pump;
mod side;

use super::TcpStream;
use super::unix::UnixStream;
use crate::descriptor::{Descriptor, Stream};
use ending::Ending;
use side::{Activity, Side};
use std::io;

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
/// Each peer sees what it would on a direct connection. When one socket reaches its end, the other is shut down for
/// writing and the opposite direction goes on. When one connection breaks, what had come from it is still delivered.
/// Then the other is reset, and the error is returned. A peer that takes nothing for 3 s by then is not waited for.
///
/// A read timeout is an idle timeout here: it gives `TimedOut` only once nothing has moved in either
/// direction for that long. A write timeout gives `TimedOut` when a peer takes nothing for that long.
/// Those, `close`, a deadline and a context shut both sockets down at once. The sockets should not be in
/// non-blocking mode.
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
    let (a, b) = (&Side::new(a.descriptor()), &Side::new(b.descriptor()));
    let (activity, ending) = (&Activity::new(a.socket.gate(), b.socket.gate()), &Ending::default());
    let stop =
        || ending.stop(io::Error::new(io::ErrorKind::OutOfMemory, "no stack or thread to copy with"), a, b);
    let (there, back) = (UnlessFinished(Some(&stop)), UnlessFinished(Some(&stop)));
    side_by_side(|| there.run(|| ending.copy(a, b, activity)), || back.run(|| ending.copy(b, a, activity)))?;
    ending.take_error().map_or(Ok((a.copied(), b.copied())), Err)
}

/// Calls a function if a direction panics or never gets to run, so that the other does not wait for ever.
struct UnlessFinished<'a, F: Fn()>(Option<&'a F>);

impl<F: Fn()> UnlessFinished<'_, F> {
    fn run(mut self, direction: impl FnOnce()) {
        direction();
        self.0 = None;
    }
}

impl<F: Fn()> Drop for UnlessFinished<'_, F> {
    fn drop(&mut self) {
        self.0.inspect(|stop| stop());
    }
}

/// A plain thread gets another thread, since only a spawn by the user may start the default runtime.
fn side_by_side(here: impl FnOnce(), beside: impl FnOnce() + Send) -> io::Result<()> {
    if gmp_core::in_goroutine() {
        gmp_core::scope(|scope| {
            let other = gmp_core::SpawnOptions::default().spawn_scoped(scope, beside)?;
            here();
            _ = other.join();
            Ok(())
        })
    } else {
        std::thread::scope(|scope| {
            let other = std::thread::Builder::new().spawn_scoped(scope, beside)?;
            here();
            _ = other.join();
            Ok(())
        })
    }
}
