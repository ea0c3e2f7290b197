//! Handlers that compute hold up no other request.

use crate::support::{eventually, run};
use crate::util::*;
use gmp::http::{Body, Request, Response, Server};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

const REQUESTS: usize = 100;

/// A server that calls `work` for every path but `/health`, and how many of those calls have started and ended.
fn serve(work: fn(&Request<Body>)) -> (Running, Arc<[AtomicUsize; 2]>) {
    let counts: Arc<[AtomicUsize; 2]> = Arc::default();
    let shared = Arc::clone(&counts);
    let server = Server::new(move |request| {
        if request.uri().path() != "/health" {
            shared[0].fetch_add(1, SeqCst);
            work(&request);
            shared[1].fetch_add(1, SeqCst);
        }
        Response::new("ok".into())
    });
    (Protocol::Http1.start(server), counts)
}

fn ask_for_work(server: &Running) -> Vec<gmp::net::TcpStream> {
    (0..REQUESTS).map(|_| server.raw("GET / HTTP/1.1\r\nHost: here\r\n\r\n")).collect()
}

#[test]
fn handlers_that_compute_until_their_context_ends_stop_when_their_clients_leave() {
    run(2, || {
        let (server, counts) = serve(|request| {
            let context = context_of(request);
            while context.err().is_none() {}
        });
        let clients = ask_for_work(&server);
        eventually("all have started", || counts[0].load(SeqCst) == REQUESTS);
        drop(clients);
        eventually("all have stopped", || counts[1].load(SeqCst) == REQUESTS);
        assert_eq!(text(server.get("/health")), "ok");
    });
}

#[test]
fn a_health_check_does_not_wait_for_requests_that_compute() {
    run(2, || {
        let (server, counts) = serve(|request| {
            let (context, mut computed, mut last) = (context_of(request), Duration::ZERO, Instant::now());
            // On a busy machine the check itself may outlast a slice, and then waits for a round of the others.
            while computed < Duration::from_millis(300) && context.err().is_none() {
                let step = std::mem::replace(&mut last, Instant::now()).elapsed();
                computed += step.min(Duration::from_micros(20)); // a longer one was spent waiting for a turn
            }
        });
        let _clients = ask_for_work(&server);
        assert_eq!(text(server.get("/health")), "ok");
        let ahead = counts[1].load(SeqCst);
        assert!(ahead < REQUESTS / 4, "{ahead} were answered first");
    });
}
