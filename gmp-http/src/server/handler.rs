//! Running the user's code for one request, in a goroutine that does nothing else meanwhile.

use super::activity::Activity;
use super::settings::Settings;
use crate::Body;
use crate::error::{self, BoxError};
use crate::runtime::lock;
use gmp_sync::sync::{Context, WaitGroup};
use http::{Request, Response};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Poll, ready};
use tokio::sync::oneshot;

type ServiceCall = Pin<Box<dyn Future<Output = Result<Response<Body>, BoxError>> + Send>>;

#[derive(Clone)]
pub(super) enum Handler {
    Function(Arc<dyn Fn(Request<Body>) -> Response<Body> + Send + Sync>),
    Tower(Arc<dyn Fn(Request<Body>) -> ServiceCall + Send + Sync>),
}

impl Handler {
    pub(super) fn tower<S, B>(service: S) -> Self
    where
        S: tower_service::Service<Request<Body>, Response = Response<B>> + Clone + Send + Sync + 'static,
        S::Future: Send,
        S::Error: Into<BoxError>,
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        Self::Tower(Arc::new(move |request| {
            let mut service = service.clone();
            Box::pin(async move {
                poll_fn(|cx| service.poll_ready(cx).map_err(Into::into)).await?;
                Ok(service.call(request).await.map_err(Into::into)?.map(Body::from_async))
            })
        }))
    }
}

/// What all the connections of one `serve` share.
pub(super) struct Shared {
    pub handler: Handler,
    pub settings: Settings,
    /// Ends when the shutdown begins.
    pub draining: Context,
    /// Ends when the shutdown has run out of time.
    pub aborting: Context,
    /// Counts the [`Peer`]s.
    pub peers: WaitGroup,
}

/// One client. Its connection and each of its running handlers hold one reference, and a shutdown waits for the last.
///
/// Handlers reach [`Shared`] through this, so a request changes no count that other connections share.
pub(super) struct Peer {
    pub server: Arc<Shared>,
    pub address: SocketAddr,
    pub activity: Arc<Activity>,
    /// Left for the connection's driver, which takes it after the poll.
    deferred: Mutex<Option<(Request<Body>, Reply)>>,
}

type Reply = oneshot::Sender<Response<Body>>;

/// A call of the handler that has not begun.
pub(super) struct Call {
    peer: Arc<Peer>,
    request: Request<Body>,
    reply: Reply,
}

impl Call {
    /// Runs it in a new goroutine.
    pub(super) fn spawn(self) {
        match self.peer.server.handler {
            Handler::Function(_) => drop(gmp_core::spawn(|| self.run(|| {}))),
            Handler::Tower(_) => {
                drop(gmp_core::spawn_future(self.peer.call_service(self.request, self.reply)))
            }
        }
    }

    /// Calls the function here, then `before_reply`, and then passes the response on.
    pub(super) fn run(self, before_reply: impl FnOnce()) {
        let Handler::Function(function) = &self.peer.server.handler else {
            unreachable!("a service is spawned")
        };
        let response = catch_unwind(AssertUnwindSafe(|| function(self.request)));
        before_reply();
        if let Ok(response) = response {
            _ = self.reply.send(response);
        }
    }
}

impl Peer {
    pub(super) fn new(server: Arc<Shared>, address: SocketAddr, activity: Arc<Activity>) -> Arc<Self> {
        server.peers.add(1);
        Arc::new(Self { server, address, activity, deferred: Mutex::new(None) })
    }

    /// Starts the handler. The result fails if the handler does. Dropping it drops a tower service's future.
    ///
    /// With `may_borrow`, a function is left for [`take_call`](Self::take_call).
    pub(super) fn call(
        self: &Arc<Self>,
        request: Request<Body>,
        may_borrow: bool,
    ) -> oneshot::Receiver<Response<Body>> {
        let (reply, response) = oneshot::channel();
        if may_borrow && matches!(self.server.handler, Handler::Function(_)) {
            *lock(&self.deferred) = Some((request, reply));
        } else {
            Call { peer: Arc::clone(self), request, reply }.spawn();
        }
        response
    }

    /// The call that the connection's last poll has left. HTTP/1 has one request at a time.
    pub(super) fn take_call(self: &Arc<Self>) -> Option<Call> {
        let (request, reply) = lock(&self.deferred).take()?;
        Some(Call { peer: Arc::clone(self), request, reply })
    }

    async fn call_service(self: Arc<Self>, request: Request<Body>, mut reply: Reply) {
        let Handler::Tower(service) = &self.server.handler else { return };
        let Ok(mut call) = catch_unwind(AssertUnwindSafe(|| service(request))) else { return };
        let result = poll_fn(|cx| match catch_unwind(AssertUnwindSafe(|| call.as_mut().poll(cx))) {
            Ok(Poll::Ready(result)) => Poll::Ready(Some(result)),
            Ok(Poll::Pending) => {
                ready!(reply.poll_closed(cx));
                Poll::Ready(None)
            }
            Err(_panic) => Poll::Ready(None),
        });
        match result.await {
            Some(Ok(response)) => _ = reply.send(response),
            Some(Err(error)) => self.server.settings.report(Some(self.address), &error::into_io(error)),
            None => {}
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.server.peers.done();
    }
}
