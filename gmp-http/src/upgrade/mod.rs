//! Taking a connection over for another protocol, such as WebSocket or a `CONNECT` tunnel.

mod stream;
mod upgraded;

pub(crate) use stream::Resetter;
pub use upgraded::Upgraded;

use crate::error;
use crate::http2::{Inflow, Outflow};
use crate::runtime::{self, lock};
use http::Extensions;
use hyper::upgrade::OnUpgrade;
use std::sync::{Arc, Mutex};
use std::{fmt, io};
use stream::{Carrier, Stream};
use tokio::sync::oneshot;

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
pub struct Upgrade(Promise);

enum Promise {
    Http1(OnUpgrade, Option<Resetter>),
    Http2(oneshot::Receiver<Upgraded>),
}

/// The extension of an HTTP/2 message that has a tunnel. Extensions must be `Clone`.
#[derive(Clone)]
struct PromisedTunnel(Arc<Mutex<Option<oneshot::Receiver<Upgraded>>>>);

pub(crate) struct TunnelSender(oneshot::Sender<Upgraded>);

/// Lets [`Upgrade::take`] find an HTTP/2 stream in `extensions`.
pub(crate) fn promise_tunnel(extensions: &mut Extensions) -> TunnelSender {
    let (sender, receiver) = oneshot::channel();
    extensions.insert(PromisedTunnel(Arc::new(Mutex::new(Some(receiver)))));
    TunnelSender(sender)
}

impl TunnelSender {
    pub(crate) fn send(self, inflow: Inflow, outflow: Outflow) {
        _ = self.0.send(Upgraded::new(Stream::new(Carrier::Http2(inflow, outflow))));
    }
}

impl Upgrade {
    /// Takes it from a message's extensions. `None` if the message neither asks for an upgrade nor grants one.
    pub fn take(extensions: &mut Extensions) -> Option<Self> {
        Some(Self(match extensions.remove() {
            Some(PromisedTunnel(tunnel)) => Promise::Http2(lock(&tunnel).take()?),
            None => Promise::Http1(extensions.remove()?, extensions.remove()),
        }))
    }

    /// Waits for the connection.
    ///
    /// # Errors
    /// If the response did not grant the upgrade, or the connection failed first.
    pub fn wait(self) -> io::Result<Upgraded> {
        match self.0 {
            Promise::Http1(promise, resetter) => {
                let upgraded = runtime::block_on(promise).map_err(error::into_io)?;
                Ok(Upgraded::new(Stream::new(Carrier::Http1(upgraded, resetter))))
            }
            Promise::Http2(promise) => runtime::block_on(promise)
                .map_err(|_| io::Error::new(io::ErrorKind::ConnectionAborted, "the tunnel was not granted")),
        }
    }
}

impl fmt::Debug for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgrade").finish_non_exhaustive()
    }
}
