//! Requests that share a connection do not share a fate.

use crate::mocks::*;
use crate::support::{eventually, run};
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Request, Response, Server};
use gmp::sync::{Barrier, Semaphore};
use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

fn length_of(request: Request<Body>) -> Response<Body> {
    Response::new(format!("{:?}", io::copy(&mut request.into_body(), &mut io::sink())).into())
}

#[test]
fn uploads_whose_handlers_wait_do_not_stall_the_others() {
    for (count, size) in [(20, 2 << 20), (250, 300_000)] {
        run(2, || {
            let (permits, everyone) = (Semaphore::new(4), Barrier::new(count));
            let server = Server::new(move |request| {
                everyone.wait();
                gmp::sleep(SHORT);
                let _permit = permits.acquire();
                length_of(request)
            });
            let (server, body) = (Http2.start(server.read_timeout(20 * SHORT)), vec![0; size].leak());
            let answers = at_once(count, |_| text(server.post("/", &*body)));
            assert_eq!(answers, vec![format!("Ok({size})"); count]);
        });
    }
}

#[test]
fn tiny_pieces_for_a_handler_that_waits_do_not_end_the_connection() {
    run(2, || {
        let (go_on, wait) = gmp::chan::unbounded::<()>();
        let server = Http2.start(Server::new(move |request| (_ = wait.recv(), length_of(request)).1));
        let mut stream = server.raw(HTTP2_PREFACE);
        stream
            .write_all(&[frame(SETTINGS, 0, 0, b""), frame(HEADERS, END_HEADERS, 1, POST)].concat())
            .unwrap();
        stream.write_all(&frame(DATA, 0, 1, b"x").repeat(30_000)).unwrap();
        stream.write_all(&[&frame(DATA, END_STREAM, 1, b""), HTTP2_PING].concat()).unwrap();
        while read_frame(&stream).unwrap().kind != PING {}
        drop(go_on);
        read_until(&stream, "Ok(30000)");
    });
}

fn slow_or_quick(delay: Duration) -> Server {
    Server::new(move |request| {
        gmp::sleep(if request.uri().path() == "/slow" { delay } else { Duration::from_millis(5) });
        Response::new("done".into())
    })
}

#[test]
fn bursts_of_calls_that_give_up_fail_no_other_call() {
    run(2, || {
        // The handlers outlast the test, so they also outnumber what one connection may have.
        let server = Http2.start(slow_or_quick(100 * SHORT));
        for _ in 0..12 {
            at_once(110, |n| {
                if n % 11 == 0 {
                    return assert_eq!(text(server.post("/", "")), "done");
                }
                let request = server.request("/slow").extension(within(Duration::from_micros(18 * n as u64)));
                server.client.send(request.body(Body::empty()).unwrap()).unwrap_err();
            });
        }
    });
}

fn given_up(ids: std::ops::Range<u32>) -> Vec<u8> {
    let one = |id| [frame(HEADERS, END_HEADERS | END_STREAM, id, GET), frame(RESET, 0, id, b"\0\0\0\x08")];
    ids.flat_map(|n| one(2 * n + 1).concat()).collect()
}

#[test]
fn a_burst_of_resets_is_borne_and_a_flood_is_not() {
    run(2, || {
        let server = Http2.start(hello());
        let mut stream = server.raw(HTTP2_PREFACE);
        let get = frame(HEADERS, END_HEADERS | END_STREAM, 501, GET);
        stream.write_all(&[frame(SETTINGS, 0, 0, b""), given_up(0..250), get].concat()).unwrap();
        read_until(&stream, "hello");
        _ = stream.write_all(&given_up(300..20_000));
        let last = std::iter::repeat_with(|| read_frame(&stream).unwrap()).find(|it| it.kind == GOAWAY);
        assert_eq!(last.unwrap().payload[4..8], u32::from(h2::Reason::ENHANCE_YOUR_CALM).to_be_bytes());
    });
}

#[test]
fn more_calls_than_the_server_has_streams_all_succeed() {
    for protocol in [Http2, Http2OverTls] {
        run(2, || {
            let server = protocol.start(slow_or_quick(SHORT).max_streams(10));
            assert_eq!(at_once(250, |_| text(server.get("/"))), ["done"; 250]);
            let server = protocol.start(slow_or_quick(SHORT).max_streams(10).max_connections(1));
            assert_eq!(at_once(50, |_| text(server.get("/"))), ["done"; 50]);
        });
    }
}

#[test]
fn calls_that_are_refused_a_connection_share_the_one_that_is_slow_to_open() {
    run(2, || {
        let mut server = Http2OverTls.start(hello());
        let (backend, is_taken) = (server.address, AtomicBool::new(false));
        server.address = listening(move |client| {
            if !is_taken.swap(true, SeqCst) {
                gmp::sleep(5 * SHORT); // longer than the others wait for it
                gmp::net::copy_bidirectional(&client, &gmp::net::TcpStream::connect(backend)?)?;
            }
            Ok(())
        });
        assert_eq!(at_once(5, |_| text(server.get("/"))), ["hello"; 5]);
    });
}

#[test]
fn calls_that_fill_a_connection_do_not_keep_the_next_one_waiting() {
    run(2, || {
        let everyone = Barrier::new(7);
        let server =
            Http2.start(Server::new(move |_| (everyone.wait(), Response::default()).1).max_streams(2));
        let request = || server.request("/").extension(within(20 * SHORT)).body(Body::empty()).unwrap();
        assert_eq!(at_once(7, |_| server.client.send(request()).unwrap().status()), [200; 7]);
    });
}

#[test]
fn a_stalled_response_times_out_alone_beside_one_that_moves() {
    run(2, || {
        let (has_failed, (reports, report)) = (Arc::new(AtomicBool::new(false)), gmp::chan::unbounded());
        let failure = Arc::clone(&has_failed);
        let server = Server::new(move |request| {
            let (is_moving, has_failed) = (request.uri().path() == "/moving", Arc::clone(&has_failed));
            Response::new(Body::from_writer(move |out| {
                if !is_moving {
                    return io::copy(&mut io::repeat(0), out)
                        .map(drop)
                        .inspect_err(|_| has_failed.store(true, SeqCst));
                }
                for _ in 0..200 {
                    out.write_all(b".")?;
                    gmp::sleep(SHORT / 10);
                    if has_failed.load(SeqCst) {
                        return out.write_all(b"outlived");
                    }
                }
                Ok(())
            }))
        });
        let server =
            server.write_timeout(2 * SHORT).on_error(move |_, error| _ = reports.send(error.to_string()));
        let server = Http2.start(server);
        let (moving, stalled) = (server.get("/moving"), server.get("/stalled").unwrap());
        assert!(text(moving).ends_with("outlived") && failure.load(SeqCst));
        assert!(io::copy(&mut stalled.into_body(), &mut io::sink()).is_err());
        assert_eq!(report.recv().unwrap(), "the client did not take its response in time");
    });
}

#[test]
fn a_request_with_enormous_headers_fails_alone() {
    run(2, || {
        let server = Http2.start(slow_or_quick(2 * SHORT));
        assert_eq!(text(server.get("/")), "done");
        at_once(2, |n| {
            if n == 0 {
                return assert_eq!(text(server.post("/slow", "")), "done");
            }
            gmp::sleep(SHORT / 3);
            let request = server.request("/").header("x-large", "~".repeat(400_000)).body(Body::empty());
            assert!(
                server.client.send(request.unwrap()).ok().is_none_or(|response| response.status() == 431)
            );
        });
    });
}

#[test]
fn dropping_a_response_ends_its_upload_too() {
    in_each_protocol(|protocol| {
        let ended = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&ended);
        let server = protocol.start(Server::new(move |request| {
            let count = Arc::clone(&count);
            context_of(&request).on_cancel(move || _ = count.fetch_add(1, SeqCst));
            Response::new(request.into_body())
        }));
        let (_never, wait) = gmp::chan::unbounded::<()>();
        let body = Body::from_writer(move |out| out.write_all(b"part").inspect(|()| _ = wait.recv()));
        server.post("/", body).unwrap().into_body().read_exact(&mut [0; 4]).unwrap();
        eventually("the request's context ends", || ended.load(SeqCst) == 1);
    });
}
