//! axum's routers, and tokio's context around them. `scripts/service crates` tries more of their ecosystem.

use crate::util::*;
use axum::extract::{ConnectInfo, Extension, Path, Request, State};
use axum::middleware::{Next, from_fn};
use axum::routing::{get, post};
use axum::{Router, http::StatusCode};
use gmp::chan::{self, Sender};
use gmp::http::{Body, Bytes, Server, blocking};
use gmp::sync::Context;
use http_body::Frame;
use std::io::{self, Read};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{self, Poll};

/// A body that never ends, and says whether it is in tokio's context when it is first polled and when it is dropped.
struct Probe(Sender<bool>, bool);

fn is_inside() -> bool {
    tokio::runtime::Handle::try_current().is_ok()
}

impl http_body::Body for Probe {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut task::Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        if std::mem::replace(&mut self.1, true) {
            return Poll::Pending;
        }
        self.0.send(is_inside()).unwrap();
        Poll::Ready(Some(Ok(Frame::data("!".into()))))
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        _ = self.0.send(is_inside());
    }
}

#[test]
fn a_body_is_polled_and_dropped_in_tokios_context() {
    in_each_protocol(|protocol| {
        let (probe, seen) = chan::unbounded();
        let handler = async move || axum::body::Body::new(Probe(probe, false));
        let server = protocol.start(Server::tower(Router::new().route("/", get(handler))));
        server.get("/").unwrap().into_body().read_exact(&mut [0]).unwrap();
        assert_eq!([seen.recv(), seen.recv()], [Ok(true); 2]);
    });
}

#[test]
fn a_blocking_handler_takes_extractors_and_may_panic() {
    fn greet(
        State(word): State<&'static str>,
        Path(count): Path<usize>,
        ConnectInfo(peer): ConnectInfo<SocketAddr>,
        name: String,
    ) -> String {
        assert!(gmp::is_virtual_thread() || std::env::var_os("GMP_VIRTUAL_THREADS").is_some());
        format!("{} {name} at {}", word.repeat(count), peer.ip())
    }
    in_each_protocol(|protocol| {
        let router = Router::new()
            .route("/{count}", post(blocking(greet)))
            .route("/panic", get(blocking(|| -> String { panic!("on purpose") })));
        let server = protocol.start(Server::tower(router.with_state("ho")));
        assert_eq!(text(server.post("/2", "Ada")), "hoho Ada at 127.0.0.1");
        assert_eq!(server.post("/many", "Ada").unwrap().status(), 400);
        assert_eq!(server.get("/panic").unwrap().status(), 500);
    });
}

#[test]
fn a_blocking_handlers_context_ends_when_a_layer_gives_up() {
    in_each_protocol(|protocol| {
        let (ended, has_ended) = chan::unbounded();
        let handler =
            move |Extension(context): Extension<Context>| _ = (context.done().recv(), ended.send(()));
        // It answers only once the handler has noticed, so the end of the response cannot be what ends the context.
        let give_up = move |request: Request, next: Next| {
            let has_ended = has_ended.clone();
            async move {
                tokio::time::timeout(SHORT, next.run(request)).await.unwrap_err();
                has_ended.recv_async().await.unwrap();
                StatusCode::GATEWAY_TIMEOUT
            }
        };
        let router = Router::new().route("/", get(blocking(handler))).layer(from_fn(give_up));
        assert_eq!(protocol.start(Server::tower(router)).get("/").unwrap().status(), 504);
    });
}

#[test]
fn a_shutdown_waits_for_a_blocking_handler_that_a_layer_has_given_up() {
    in_each_protocol(|protocol| {
        let ((release, released), (entered, has_entered)) = (chan::bounded::<()>(0), chan::unbounded());
        let handler = move || _ = (entered.send(()), released.recv());
        let give_up = move |request: Request, next: Next| {
            let has_entered = has_entered.clone();
            async move {
                tokio::select! {
                    response = next.run(request) => response.status(),
                    _ = has_entered.recv_async() => StatusCode::GATEWAY_TIMEOUT,
                }
            }
        };
        let router = Router::new().route("/", get(blocking(handler))).layer(from_fn(give_up));
        let server = protocol.start(Server::tower(router));
        assert_eq!(server.get("/").unwrap().status(), 504);
        server.stop.cancel();
        gmp::sleep(SHORT);
        assert!(!server.serving.is_finished());
        drop(release);
        server.serving.join().unwrap().unwrap();
    });
}

#[test]
fn a_blocking_handlers_context_lasts_for_its_body() {
    in_each_protocol(|protocol| {
        let handler = |Extension(context): Extension<Context>| {
            gmp::http::Response::new(Body::from_writer(move |out| {
                io::Write::write_fmt(out, format_args!("{:?}", context.err()))
            }))
        };
        let server = protocol.start(Server::tower(Router::new().route("/", get(blocking(handler)))));
        assert_eq!(text(server.get("/")), "None");
    });
}
