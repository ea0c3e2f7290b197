//! Plain blocking functions as axum's handlers.

use super::handler::Running;
use axum::extract::Request;
use axum::handler::Handler;
use axum::response::{IntoResponse, Response};
use gmp_sync::sync::{Cancel, Context};
use gmp_tokio::Hosted;
use http::StatusCode;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use tracing::Span;

/// Makes an axum handler of a plain function, which may block. It takes axum's extractors, and returns any response.
///
/// Each call runs in a new goroutine, inside the request's `tracing` span, so a layer around it can still time it out.
/// The function runs on then, and its response is dropped. It learns of that from its `Extension<Context>`, which ends
/// when a layer gives up, the client goes away or the response is complete. A panic is a 500.
///
/// ```
/// use axum::extract::{Extension, Path};
/// use axum::{Router, routing::get};
/// use gmp::{http::Server, sync::Context};
/// use std::time::Duration;
///
/// fn wait(Path(millis): Path<u64>, Extension(context): Extension<Context>) -> &'static str {
///     _ = context.done().recv_timeout(Duration::from_millis(millis));
///     "waited"
/// }
///
/// let listener = gmp::net::TcpListener::bind("127.0.0.1:0")?;
/// let url = format!("http://{}/wait/5", listener.local_addr()?);
/// let router = Router::new().route("/wait/{millis}", get(gmp::http::blocking(wait)));
/// gmp::spawn(|| Server::tower(router).serve(listener));
///
/// assert_eq!(gmp::http::Client::new().get(&url)?.into_body().into_vec(100)?, b"waited");
/// # std::io::Result::Ok(())
/// ```
pub fn blocking<F>(function: F) -> Blocking<F> {
    Blocking(function)
}

/// The handler that [`blocking`] makes.
#[derive(Clone, Copy)]
pub struct Blocking<F>(F);

impl<F> fmt::Debug for Blocking<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Blocking").finish_non_exhaustive()
    }
}

type Responding = Pin<Box<dyn Future<Output = Response> + Send>>;

/// Ends the handler's context, unless the handler has returned. After that the body may still need it.
struct GiveUp(Option<Cancel>);

impl Drop for GiveUp {
    fn drop(&mut self) {
        self.0.take().inspect(|cancel| cancel.cancel_with("the request was given up"));
    }
}

/// Calls `handler` with a context that also ends if the result is dropped before it is ready.
fn call_with_context<T, S>(handler: impl Handler<T, S>, mut request: Request, state: S) -> Responding {
    let (context, cancel) =
        request.extensions_mut().remove().unwrap_or_else(Context::background).with_cancel();
    request.extensions_mut().insert(context);
    let (give_up, response) = (GiveUp(Some(cancel)), handler.call(request, state));
    Box::pin(async move {
        let mut give_up = give_up;
        let response = response.await;
        give_up.0 = None;
        response
    })
}

/// The goroutine may outlive the service's future, and so keeps `running` itself.
async fn in_goroutine(
    running: Option<Running>,
    function: impl FnOnce() -> Response + Send + 'static,
) -> Response {
    let span = Span::current();
    let mut goroutine = gmp_core::spawn(move || {
        let _running = running;
        // What an extractor has made may need tokio when it is dropped.
        let hosted = Hosted::current().ok();
        let _inside = hosted.as_ref().and_then(Hosted::enter);
        span.in_scope(function)
    });
    poll_fn(|cx| goroutine.poll_finished(cx)).await;
    goroutine.into_result().unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

impl<F, R, S> Handler<((),), S> for Blocking<F>
where
    F: FnOnce() -> R + Clone + Send + Sync + 'static,
    R: IntoResponse,
{
    type Future = Responding;

    fn call(self, mut request: Request, _: S) -> Responding {
        Box::pin(in_goroutine(request.extensions_mut().remove(), move || (self.0)().into_response()))
    }
}

/// Implements [`Handler`] for each number of extractors, with axum's own bounds: only the last may take the body.
macro_rules! with_extractors {
    () => {};
    ($last:ident $($part:ident)*) => {
        impl<F, R, S, M, $($part,)* $last> Handler<(M, $($part,)* $last), S> for Blocking<F>
        where
            F: FnOnce($($part,)* $last) -> R + Clone + Send + Sync + 'static,
            R: IntoResponse,
            S: Send + Sync + 'static,
            $($part: axum::extract::FromRequestParts<S> + Send + 'static,)*
            $last: axum::extract::FromRequest<S, M> + Send + 'static,
        {
            type Future = Responding;

            #[allow(non_snake_case, reason = "each value is named after its type")]
            fn call(self, mut request: Request, state: S) -> Responding {
                let running = request.extensions_mut().remove();
                let handler = move |$($part: $part,)* $last: $last| {
                    in_goroutine(running, move || (self.0)($($part,)* $last).into_response())
                };
                call_with_context::<(M, $($part,)* $last), S>(handler, request, state)
            }
        }
        with_extractors!($($part)*);
    };
}

with_extractors!(T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 T11 T12 T13 T14 T15 T16);
