//! A client and a server inside one `#[gmp::test]`, with exact times.

use crate::util::{Protocol, text};
use gmp::http::{Body, Response, Server};
use gmp::now;
use gmp::sync::Context;
use std::io::{ErrorKind, Read};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

#[gmp::test(fake_time)]
fn a_call_takes_just_as_long_as_its_handler_or_its_context() {
    use Protocol::*;
    for protocol in [Http1, Http2, Http1OverTls, Http2OverTls] {
        let server = protocol.start(Server::new(|request| {
            gmp::sleep(SECOND * request.uri().path()[1..].parse().unwrap());
            Response::new("x".repeat(200_000).into())
        }));
        for delay in [0, 7, 0, 0, 20] {
            let start = now();
            assert_eq!(text(server.get(&format!("/{delay}"))).len(), 200_000);
            assert_eq!(now() - start, SECOND * delay, "{protocol:?}");
        }
        let (start, (context, _)) = (now(), Context::background().with_timeout(3 * SECOND));
        let error = server.client.send(server.request("/9").extension(context).body(Body::empty()).unwrap());
        assert_eq!(
            (error.unwrap_err().kind(), now() - start),
            (ErrorKind::TimedOut, 3 * SECOND),
            "{protocol:?}"
        );
    }
}

#[gmp::test(fake_time)]
fn an_unfinished_head_is_cut_off_at_its_timeout() {
    let server = Protocol::Http1.start(crate::util::hello().header_timeout(40 * SECOND));
    let start = now();
    _ = server.raw("GET / HT").read_to_end(&mut Vec::new());
    assert_eq!(now() - start, 40 * SECOND);
}

#[gmp::test(fake_time)]
fn a_handler_that_runs_out_of_time_gives_a_503_and_a_slow_body_does_not() {
    use Protocol::*;
    for protocol in [Http1, Http2, Http1OverTls, Http2OverTls] {
        let (ends, end) = gmp::chan::unbounded();
        let server = Server::new(move |request| {
            let context = crate::util::context_of(&request);
            if request.method() == "POST" {
                _ = context.done().recv();
                ends.send(now()).unwrap();
                gmp::sleep(100 * SECOND);
            }
            Response::new(Body::from_writer(move |out| {
                gmp::sleep(9 * SECOND);
                std::io::Write::write_all(out, format!("{:?}", context.err()).as_bytes())
            }))
        });
        let (server, start) = (protocol.start(server.handler_timeout(3 * SECOND)), now());
        assert_eq!(server.post("/", "unread").unwrap().status(), 503);
        assert_eq!([now(), end.recv().unwrap()], [start + 3 * SECOND; 2], "{protocol:?}");
        assert_eq!(text(server.get("/")), "None");
    }
}
