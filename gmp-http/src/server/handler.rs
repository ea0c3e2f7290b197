//! Running the user's code for one request, in a goroutine that is spawned for it.

use super::activity::Activity;
use super::settings::Settings;
use crate::Body;
use crate::error::{self, BoxError};
use axum::extract::ConnectInfo;
use gmp_core::RawJoinHandle;
use gmp_core::parking::note_panic;
use gmp_sync::sync::{Context, WaitGroup};
use gmp_tokio::{Hosted, Inside};
use http::{Request, Response};
use std::future::poll_fn;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll, ready};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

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
    /// For a tower service.
    pub tokio: Option<Arc<Hosted>>,
}

impl Shared {
    /// Starts a task that may poll or drop something of the handler's: its call, its body or the service itself.
    pub(super) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        gmp_core::spawn_future(Inside::new(self.tokio.clone(), task));
    }
}

/// `None` if the user's code panics.
fn contain<T>(call: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(call)).map_err(|panic| note_panic(&*panic)).ok()
}

/// One client. Its connection and each of its running handlers hold one reference, and a shutdown waits for the last.
///
/// Handlers reach [`Shared`] through this, so a request changes no count that other connections share.
pub(super) struct Peer {
    pub server: Arc<Shared>,
    pub address: SocketAddr,
    pub activity: Arc<Activity>,
}

impl Peer {
    pub(super) fn new(server: Arc<Shared>, address: SocketAddr, activity: Arc<Activity>) -> Arc<Self> {
        server.peers.add(1);
        Arc::new(Self { server, address, activity })
    }

    /// Starts the handler: a function in a new goroutine, or a tower service's future in a new task. It keeps `place`.
    #[inline]
    pub(super) fn call(
        self: &Arc<Self>,
        request: Request<Body>,
        place: Option<OwnedSemaphorePermit>,
    ) -> Call {
        let peer = Arc::clone(self);
        if let Handler::Tower(_) = self.server.handler {
            let (reply, response) = oneshot::channel();
            self.server.spawn(peer.call_service(request, reply, place));
            return Call::Service(response);
        }
        Call::Function(Some(gmp_core::spawn(move || {
            let _place = place;
            let Handler::Function(function) = &peer.server.handler else { return None };
            contain(|| function(request))
        })))
    }

    async fn call_service(
        self: Arc<Self>,
        mut request: Request<Body>,
        mut reply: oneshot::Sender<Response<Body>>,
        place: Option<OwnedSemaphorePermit>,
    ) {
        let Handler::Tower(service) = &self.server.handler else { return };
        let running = Running { _peer: Arc::clone(&self), _place: place.map(Arc::new) };
        request.extensions_mut().insert(running.clone());
        request.extensions_mut().insert(ConnectInfo(self.address));
        let Some(mut call) = contain(|| service(request)) else { return };
        let result = poll_fn(|cx| match contain(|| call.as_mut().poll(cx)) {
            Some(Poll::Ready(result)) => Poll::Ready(Some(result)),
            Some(Poll::Pending) => {
                ready!(reply.poll_closed(cx));
                Poll::Ready(None)
            }
            None => Poll::Ready(None),
        });
        match result.await {
            Some(Ok(response)) => _ = reply.send(response),
            Some(Err(error)) => self.server.settings.report(Some(self.address), &error::into_io(error)),
            None => {}
        }
    }
}

/// While one lives, a service's call counts among its connection's handlers, and a shutdown waits for it.
#[derive(Clone)]
pub(super) struct Running {
    _peer: Arc<Peer>,
    _place: Option<Arc<OwnedSemaphorePermit>>,
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.server.peers.done();
    }
}

/// The wait for a handler's response, which is `None` if the handler fails.
pub(super) enum Call {
    /// The response is the goroutine's result, so its thread-locals are destroyed before the response is sent.
    Function(Option<RawJoinHandle<Option<Response<Body>>>>),
    /// Dropping this drops the service's future.
    Service(oneshot::Receiver<Response<Body>>),
}

impl Call {
    pub(super) fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<Option<Response<Body>>> {
        match self {
            Self::Function(goroutine) => {
                ready!(goroutine.as_mut().expect("a response is given once").poll_finished(cx));
                Poll::Ready(goroutine.take().and_then(|goroutine| goroutine.into_result().ok()?))
            }
            Self::Service(response) => Pin::new(response).poll(cx).map(Result::ok),
        }
    }
}
