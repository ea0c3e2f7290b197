//! Requests of every kind at once, from a seed. Each must get the result that it would get alone.

use crate::mocks::Balancer;
use crate::util::*;
use gmp::http::{Body, Request, Response, Server};
use gmp::sync::Mutex;
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

const KINDS: [&str; 8] = ["quick", "slow", "large", "streamed", "cancelled", "dropped", "refused", "panic"];

fn handle(request: Request<Body>) -> Response<Body> {
    match &request.uri().path()[1..] {
        "slow" => gmp::sleep(SHORT / 5),
        "cancelled" => _ = context_of(&request).done().recv(),
        "dropped" => return Response::new(Body::from_reader(io::repeat(0))),
        "refused" => return Response::builder().status(403).body("no".into()).unwrap(),
        "panic" => std::panic::resume_unwind(Box::new(())),
        _ => {}
    }
    Response::new(request.into_body().into_vec(usize::MAX).unwrap_or_default().into())
}

/// Makes one call, and checks its response. An error is for the caller to judge.
fn call(server: &Running, id: &str, method: &str, kind: &str, random: &mut fastrand::Rng) -> io::Result<()> {
    let sent = random_bytes(random.usize(..if kind == "large" { 700_000 } else { 3000 }));
    let body = if kind == "streamed" {
        Body::from_reader(io::Cursor::new(sent.clone()))
    } else {
        sent.clone().into()
    };
    let mut request = server.request(&format!("/{kind}")).method(method).header("x-id", id);
    if kind == "cancelled" {
        request = request.extension(within(Duration::from_micros(random.u64(..3000))));
    }
    let response = match server.client.send(request.body(body).unwrap()) {
        Err(error) if kind == "cancelled" && error.kind() == ErrorKind::TimedOut => return Ok(()),
        result => result?,
    };
    let (status, wanted) = match kind {
        "refused" => (403, &b"no"[..]),
        "panic" => (500, &b"500 Internal Server Error\n"[..]),
        _ => (200, &sent[..]),
    };
    assert_eq!(response.status(), status, "{id} {kind}");
    assert!(kind == "dropped" || response.into_body().into_vec(usize::MAX)? == wanted, "{id} {kind}");
    Ok(())
}

/// With `is_cutting`, connections break now and then, and a call that is under way just then may fail.
fn run_mixed(is_cutting: bool) {
    let seed: u64 = std::env::var("GMP_TEST_SEED").map_or(23, |seed| seed.parse().unwrap());
    in_each_protocol(|protocol| {
        let handled = Arc::new(Mutex::new(HashMap::<String, usize>::new()));
        let log = Arc::clone(&handled);
        let server = Server::new(move |request| {
            *log.lock().unwrap().entry(request.headers()["x-id"].to_str().unwrap().into()).or_default() += 1;
            handle(request)
        });
        let mut server = protocol.start(server.max_streams(16));
        let balancer = Balancer::before(server.address);
        server.address = if is_cutting { balancer.address } else { server.address };
        // Callers hold this to read, so that a cut has been noticed before any later call begins.
        let (calm, cuts) = (gmp::sync::RwLock::new(()), AtomicUsize::new(0));
        let calls = at_once(24, |caller| {
            let mut random = fastrand::Rng::with_seed(1000 * seed + caller as u64);
            let one = |number| {
                if is_cutting && caller == 0 && number % 5 == 2 {
                    cuts.fetch_add(1, SeqCst);
                    balancer.cut();
                    let _nobody_calls = calm.write().unwrap();
                    gmp::sleep(SHORT / 3);
                    cuts.fetch_add(1, SeqCst);
                }
                let (id, _calling) = (format!("{caller}.{number}"), calm.read().unwrap());
                let (method, kind) = (["POST", "PUT"][random.usize(..2)], KINDS[random.usize(..KINDS.len())]);
                let before = cuts.load(SeqCst);
                let result = call(&server, &id, method, kind, &mut random);
                let met_cut = before % 2 == 1 || cuts.load(SeqCst) != before;
                assert!(result.is_ok() || met_cut, "{id} {method} {kind}: {result:?}");
                (id, result.is_ok() && kind != "cancelled", met_cut && method == "PUT")
            };
            (0..15).map(one).collect::<Vec<_>>()
        });
        let handled = handled.lock().unwrap();
        for (id, was_answered, may_repeat) in calls.into_iter().flatten() {
            let count = handled.get(&id).copied().unwrap_or(0);
            assert!(
                count >= was_answered.into() && count <= if may_repeat { 3 } else { 1 },
                "{id}: {count} times"
            );
        }
    });
}

#[test]
fn each_of_many_mixed_requests_gets_the_result_that_it_would_get_alone() {
    run_mixed(false);
}

#[test]
fn connections_that_die_fail_only_their_own_requests_and_repeat_only_safe_ones() {
    run_mixed(true);
}
