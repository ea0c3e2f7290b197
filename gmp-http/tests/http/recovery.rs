//! The client recovers, repeats just what is safe, and works wherever it is called.

use crate::mocks::*;
use crate::support::{run, runtime, watchdog};
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Client, Request, Response, Server, Version};
use gmp::sync::Barrier;
use std::collections::HashMap;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

fn post_http2(url: &str, body: Body) -> Request<Body> {
    Request::post(url).version(Version::HTTP_2).body(body).unwrap()
}

fn counter() -> (Arc<AtomicUsize>, Arc<AtomicUsize>) {
    let counter = Arc::default();
    (Arc::clone(&counter), counter)
}

#[test]
fn a_connection_that_was_dropped_silently_costs_one_call() {
    in_each_protocol(|protocol| {
        let mut server = protocol.start(hello());
        let balancer = Balancer::before(server.address);
        server.address = balancer.address;
        assert_eq!(text(server.get("/")), "hello");
        gmp::sleep(SHORT / 3);
        balancer.forget();
        let call = |limit| {
            server.client.send(server.request("/").extension(within(limit)).body(Body::empty()).unwrap())
        };
        assert_eq!(call(SHORT).unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(text(call(10 * SHORT)), "hello");
    });
}

#[gmp::test(fake_time)]
fn a_call_with_no_deadline_gets_past_a_connection_that_was_dropped_silently() {
    let mut server = Http2.start(hello());
    let balancer = Balancer::before(server.address);
    server.address = balancer.address;
    assert_eq!(text(server.get("/")), "hello");
    gmp::sleep(SHORT);
    balancer.forget();
    let request = server.request("/").extension(within(Duration::from_secs(21))).body(Body::empty());
    assert_eq!(text(server.client.send(request.unwrap())), "hello");
}

#[gmp::test(fake_time)]
fn a_connection_that_is_only_slow_is_kept() {
    let mut server =
        Http2.start(Server::new(|_| (gmp::sleep(Duration::from_secs(100)), Response::default()).1));
    let balancer = Balancer::before(server.address);
    server.address = balancer.address;
    for _ in 0..3 {
        server
            .client
            .send(server.request("/").extension(within(SHORT)).body(Body::empty()).unwrap())
            .unwrap_err();
        assert_eq!(server.post("/", "").unwrap().status(), 200);
    }
    assert_eq!(balancer.connections(), 1);
}

#[test]
fn posts_that_a_goaway_left_out_are_sent_again_and_carried_out_once() {
    for (per_connection, callers, calls) in [(1000, 50, 50), (3, 40, 3)] {
        run(2, || {
            let (count, carried_out) = counter();
            let url = scripted_http2(move |lengths: &mut HashMap<u32, usize>, got| {
                let last = 2 * per_connection - 1;
                let mut reply = Vec::new();
                if (got.kind, got.id) == (HEADERS, last) {
                    reply = frame(GOAWAY, 0, 0, &[last.to_be_bytes(), [0; 4]].concat());
                }
                if got.kind == DATA && got.id <= last {
                    *lengths.entry(got.id).or_default() += got.payload.len();
                    if got.flags & END_STREAM != 0 {
                        count.fetch_add(1, SeqCst);
                        reply = answer(got.id, lengths[&got.id].to_string().as_bytes());
                    }
                }
                reply
            });
            let client = Client::new();
            at_once(callers, |caller| {
                for size in 1..=calls {
                    let size = if matches!((caller, size), (0 | 2, 2)) { 1 << 20 } else { 10 * size };
                    let body = match caller % 2 {
                        0 if caller == 2 => Body::from_async(Body::from(vec![0; size])),
                        0 => vec![0; size].into(),
                        _ => Body::from_reader(io::Cursor::new(vec![0; size])),
                    };
                    assert_eq!(text(client.send(post_http2(&url, body))), size.to_string());
                }
            });
            assert_eq!(carried_out.load(SeqCst), callers * calls);
        });
    }
}

#[test]
fn only_a_refused_post_is_sent_again_and_not_for_ever() {
    use h2::Reason;
    for (reason, failures, sent) in
        [(Reason::REFUSED_STREAM, 2, 3), (Reason::REFUSED_STREAM, 99, 6), (Reason::INTERNAL_ERROR, 1, 1)]
    {
        run(2, || {
            let (count, seen) = counter();
            let url = scripted_http2(move |(), got| match got.kind {
                DATA if count.fetch_add(1, SeqCst) < failures => {
                    frame(RESET, 0, got.id, &u32::from(reason).to_be_bytes())
                }
                DATA => answer(got.id, &got.payload),
                _ => Vec::new(),
            });
            let result = Client::new().send(post_http2(&url, "ping".into()));
            assert_eq!((result.is_ok(), seen.load(SeqCst)), (sent > failures, sent));
        });
    }
}

#[test]
fn a_server_that_only_ever_goes_away_fails_every_call() {
    run(2, || {
        let (url, client) = (scripted_http2(|(), _| frame(GOAWAY, 0, 0, &[0; 8])), Client::new());
        let kinds = at_once(8, |_| client.send(post_http2(&url, "ping".into())).unwrap_err().kind());
        assert_eq!(kinds, [ErrorKind::ConnectionAborted; 8]);
    });
}

#[test]
fn a_get_that_always_fails_is_sent_twice_however_many_connections_are_kept() {
    run(2, || {
        let ((count, seen), everyone) = (counter(), Barrier::new(100));
        let address = listening(move |mut stream| {
            while !read_until(&stream, "\r\n\r\n").contains("/fatal") {
                everyone.wait();
                stream.write_all(b"HTTP/1.1 204 No Content\r\n\r\n")?;
                if stream.peek(&mut [0])? == 0 {
                    return Ok(());
                }
            }
            count.fetch_add(1, SeqCst);
            Ok(())
        });
        let client = Client::new();
        at_once(100, |_| client.get(&format!("http://{address}/")).unwrap());
        gmp::sleep(SHORT);
        client.get(&format!("http://{address}/fatal")).unwrap_err();
        assert_eq!(seen.load(SeqCst), 2);
    });
}

#[test]
fn of_the_calls_on_a_connection_that_breaks_only_idempotent_ones_are_repeated() {
    in_each_protocol(|protocol| {
        for (method, is_repeated) in [("PUT", true), ("POST", false)] {
            let ((began, begun), (count, seen)) = (gmp::chan::unbounded(), counter());
            let mut server = protocol.start(Server::new(move |request| {
                if request.method() != "GET" && count.fetch_add(1, SeqCst) == 0 {
                    began.send(()).unwrap();
                    _ = context_of(&request).done().recv();
                }
                Response::new(request.into_body())
            }));
            let balancer = Balancer::before(server.address);
            server.address = balancer.address;
            text(server.get("/"));
            gmp::sleep(SHORT / 3);
            gmp::spawn(move || begun.recv().map(|()| balancer.cut()));
            let result = server.client.send(server.request("/").method(method).body("ping".into()).unwrap());
            let echo = result.and_then(|response| io::read_to_string(response.into_body())).ok();
            assert_eq!(echo.as_deref(), is_repeated.then_some("ping"));
            assert_eq!(seen.load(SeqCst), 1 + usize::from(is_repeated));
        }
    });
}

#[test]
fn a_body_that_panics_fails_its_own_call() {
    struct Panics;
    impl http_body::Body for Panics {
        type Data = gmp::http::Bytes;
        type Error = io::Error;

        fn poll_frame(
            self: std::pin::Pin<&mut Self>,
            _: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Option<io::Result<http_body::Frame<Self::Data>>>> {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            Response::new(request.into_body().into_vec(9).unwrap_or_default().into())
        }));
        let error = server.post("/", Body::from_async(Panics)).unwrap_err();
        assert_eq!(error.to_string(), "cannot read the request's body: the body panicked");
        assert_eq!(text(server.post("/", "ping")), "ping");
    });
}

/// tokio lets one poll complete only so many operations of its channels. Fails if `body` is stuck after those.
fn inside_tokio(body: impl FnOnce() + Send + 'static) {
    let (done, is_done) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async { body() });
        done.send(())
    });
    is_done.recv_timeout(crate::support::patience() / 4).unwrap();
}

#[test]
fn the_client_works_inside_tokios_block_on() {
    for protocol in [Http1, Http2] {
        let host = runtime(2);
        let server = host.run(|| protocol.start(echo()));
        inside_tokio(move || (0..300).for_each(|_| assert_eq!(text(server.post("/", "ping")), "ping")));
    }
}

#[test]
fn a_written_body_works_inside_tokios_block_on() {
    let write = |out: &mut gmp::http::BodyWriter| (0..300).try_for_each(|_| out.write_all(b"x"));
    inside_tokio(move || assert_eq!(Body::from_writer(write).into_vec(300).unwrap().len(), 300));
    inside_tokio(move || {
        let body = Body::from_writer(move |out| {
            tokio::runtime::Builder::new_current_thread().build()?.block_on(async { write(out) })
        });
        assert_eq!(body.into_vec(300).unwrap().len(), 300);
    });
}

#[test]
fn a_shared_client_outlives_the_runtime_that_used_it_first() {
    for protocol in [Http1, Http2, Http1OverTls, Http2OverTls] {
        watchdog(|| {
            let (host, first, second, (turn, wait)) =
                (runtime(1), runtime(1), runtime(1), gmp::chan::bounded(0));
            let server = Arc::new(host.run(|| {
                protocol.start(Server::new(move |request| {
                    wait.iter().take(if request.method() == "POST" { 2 } else { 0 }).for_each(drop::<()>);
                    Response::new("done".into())
                }))
            }));
            first.run(|| (text(server.get("/")), gmp::sleep(SHORT / 3)));
            let call = second.spawn(move || text(server.post("/", "")));
            turn.send(()).unwrap();
            drop(first);
            turn.send(()).unwrap();
            assert_eq!(call.join().unwrap(), "done");
        });
    }
}
