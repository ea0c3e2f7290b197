//! Tower services. `scripts/http-clients` tries axum and tonic themselves.

use crate::util::*;
use gmp::http::{Body, Request, Response, Server};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

#[derive(Clone)]
struct Service(gmp::chan::Sender<&'static str>);

struct SaysWhenDropped(gmp::chan::Sender<&'static str>);

impl Drop for SaysWhenDropped {
    fn drop(&mut self) {
        _ = self.0.send("dropped");
    }
}

impl tower_service::Service<Request<Body>> for Service {
    type Response = Response<String>;
    type Error = io::Error;
    type Future = Pin<Box<dyn Future<Output = io::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let events = self.0.clone();
        Box::pin(async move {
            match request.uri().path() {
                "/error" => Err(io::Error::other("no")),
                "/panic" => panic!("on purpose"),
                "/forever" => {
                    events.send("began").unwrap();
                    let _guard = SaysWhenDropped(events);
                    std::future::pending().await
                }
                _ => {
                    gmp::sleep_async(SHORT / 100).await;
                    // This blocks, and needs the connection to go on meanwhile.
                    Ok(Response::new(request.into_body().into_vec(usize::MAX)?.len().to_string()))
                }
            }
        })
    }
}

#[test]
fn a_service_may_wait_block_fail_and_panic() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::tower(Service(gmp::chan::unbounded().0)));
        assert_eq!(
            [server.get("/error"), server.get("/panic")].map(|response| response.unwrap().status()),
            [500; 2]
        );
        assert_eq!(text(server.post("/", vec![0; 3_000_000])), "3000000");
    });
}

#[test]
fn a_call_is_dropped_when_its_client_leaves() {
    in_each_protocol(|protocol| {
        let (events, event) = gmp::chan::unbounded();
        let server = protocol.start(Server::tower(Service(events)).write_timeout(std::time::Duration::MAX));
        let (context, cancel) = gmp::sync::Context::background().with_cancel();
        let request = server.request("/forever").extension(context).body(Body::empty()).unwrap();
        gmp::spawn(move || server.client.send(request));
        assert_eq!(event.recv(), Ok("began"));
        cancel.cancel();
        assert_eq!(event.recv(), Ok("dropped"));
    });
}

#[test]
fn a_call_that_runs_out_of_time_is_dropped() {
    in_each_protocol(|protocol| {
        let (events, event) = gmp::chan::unbounded();
        let server = protocol.start(Server::tower(Service(events)).handler_timeout(SHORT));
        assert_eq!(server.get("/forever").unwrap().status(), 503);
        assert_eq!([event.recv(), event.recv()], [Ok("began"), Ok("dropped")]);
    });
}
