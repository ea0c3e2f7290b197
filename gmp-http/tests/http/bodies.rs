//! Bodies: streaming, back-pressure, trailers, and being cut short.

use crate::support::{eventually, run};
use crate::util::{Protocol::*, *};
use gmp::http::{Body, HeaderMap, Response, Server};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[test]
fn a_large_echo_is_intact() {
    in_each_protocol(|protocol| {
        // `take` hides that it is a body, so that it is read as any reader would be.
        let copying =
            Server::new(|request| Response::new(Body::from_reader(request.into_body().take(u64::MAX))));
        for (server, is_sized) in [(echo(), true), (copying, false)] {
            let sent = random_bytes(6 << 20);
            let body =
                if is_sized { sent.clone().into() } else { Body::from_reader(io::Cursor::new(sent.clone())) };
            let response = protocol.start(server).post("/", body).unwrap();
            assert_eq!(response.headers().contains_key("content-length"), is_sized);
            assert!(response.into_body().into_vec(usize::MAX).unwrap() == sent);
        }
    });
}

#[test]
fn each_piece_is_answered_before_the_next_is_sent() {
    in_each_protocol(|protocol| {
        let (say, said) = gmp::chan::unbounded::<String>();
        let body = Body::from_writer(move |out| said.iter().try_for_each(|line| writeln!(out, "{line}")));
        let mut lines = protocol.start(echo()).post("/", body).unwrap().into_body().lines();
        for line in ["one", "two", "three"] {
            say.send(line.into()).unwrap();
            assert_eq!(lines.next().unwrap().unwrap(), line);
        }
        drop(say);
        assert!(lines.next().is_none());
    });
}

#[test]
fn a_get_may_have_a_body_of_unknown_length() {
    in_each_protocol(|protocol| {
        let server = protocol.start(echo());
        let request = server.request("/").body(Body::from_reader(&b"query"[..])).unwrap();
        assert_eq!(text(server.client.send(request)), "query");
    });
}

#[test]
fn a_writer_waits_for_the_reader_and_fails_when_that_leaves() {
    in_each_protocol(|protocol| {
        let (written, (failures, failure)) = (Arc::new(AtomicUsize::new(0)), gmp::chan::unbounded());
        let count = Arc::clone(&written);
        let server = protocol.start(Server::new(move |_| {
            let (count, failures) = (Arc::clone(&count), failures.clone());
            Response::new(Body::from_writer(move |out| {
                loop {
                    out.write_all(&[0; 1 << 16]).inspect_err(|error| failures.send(error.kind()).unwrap())?;
                    assert!(count.fetch_add(1 << 16, Relaxed) < 64 << 20, "nothing holds the writer back");
                }
            }))
        }));
        let response = server.get("/").unwrap();
        eventually("the writer stops", || {
            let before = written.load(Relaxed);
            gmp::sleep(SHORT / 6);
            before > 0 && before == written.load(Relaxed)
        });
        drop(response);
        assert_eq!(failure.recv_timeout(100 * SHORT), Ok(ErrorKind::BrokenPipe));
    });
}

#[test]
fn trailers_go_both_ways() {
    in_each_protocol(|protocol| {
        let trailer =
            |value: &str| HeaderMap::from_iter([("x-sum".parse().unwrap(), value.parse().unwrap())]);
        let server = protocol.start(Server::new(move |mut request| {
            let body = io::read_to_string(request.body_mut()).unwrap();
            let sum = request.body().trailers().unwrap()["x-sum"].to_str().unwrap();
            Response::new(Body::from(body).with_trailers(trailer(&format!("{sum}!"))))
        }));
        let request = server.request("/").method("POST").header("te", "trailers");
        let response =
            server.client.send(request.body(Body::from("data").with_trailers(trailer("7"))).unwrap());
        let mut body = response.unwrap().into_body();
        assert_eq!(io::read_to_string(&mut body).unwrap(), "data");
        assert_eq!(body.trailers(), Some(&trailer("7!")));
    });
}

fn cut_short(by_panic: bool) -> Body {
    Body::from_writer(move |out| {
        out.write_all(b"part")?;
        gmp::sleep(SHORT / 30);
        assert!(!by_panic);
        Err(io::Error::other("the disk failed"))
    })
}

#[test]
fn a_response_that_fails_is_an_error_at_every_later_read() {
    in_each_protocol(|protocol| {
        let server =
            protocol.start(Server::new(|request| Response::new(cut_short(request.uri().path() == "/panic"))));
        // The failure may also overtake the head.
        for mut body in
            ["/error", "/panic"].iter().filter_map(|path| Some(server.get(path).ok()?.into_body()))
        {
            assert!(body.read_to_end(&mut Vec::new()).is_err());
            assert!(body.read(&mut [0]).is_err());
        }
    });
}

#[test]
fn even_an_http_1_0_client_sees_that_a_response_failed() {
    run(2, || {
        let server = Http1.start(Server::new(|_| Response::new(cut_short(false))));
        assert_eq!(
            io::read_to_string(server.raw("GET / HTTP/1.0\r\n\r\n")).unwrap_err().kind(),
            ErrorKind::ConnectionReset
        );
    });
}

fn reporting_reads(
    server: impl FnOnce(Server) -> Running,
) -> (Running, gmp::chan::Receiver<io::Result<Vec<u8>>>) {
    let (reads, read) = gmp::chan::unbounded();
    let handler = move |request: gmp::http::Request<Body>| {
        reads.send(request.into_body().into_vec(100)).unwrap();
        Response::default()
    };
    (server(Server::new(handler)), read)
}

#[test]
fn a_request_that_is_cut_short_is_an_error() {
    run(2, || {
        let (server, read) = reporting_reads(|server| Http1.start(server));
        for framing in ["content-length: 9\r\n\r\npart", "transfer-encoding: chunked\r\n\r\n4\r\npart\r\n"] {
            let stream = server.raw(&format!("POST / HTTP/1.1\r\nhost: a\r\n{framing}"));
            stream.shutdown(Shutdown::Write).unwrap();
            assert_eq!(read.recv().unwrap().unwrap_err().kind(), ErrorKind::UnexpectedEof);
        }
        for reason in [h2::Reason::NO_ERROR, h2::Reason::CANCEL] {
            let mut sender = raw_http2(server.address, 1 << 16);
            let request = gmp::http::Request::post(format!("http://{}/", server.address)).body(()).unwrap();
            let (_response, mut body) = sender.send_request(request, false).unwrap();
            body.send_data("part".into(), false).unwrap();
            gmp::sleep(SHORT / 3);
            body.send_reset(reason);
            assert!(read.recv().unwrap().is_err());
        }
    });
}

#[test]
fn a_body_that_stalls_or_is_too_large_is_an_error() {
    run(2, || {
        let (server, read) = reporting_reads(|server| Http1.start(server.read_timeout(SHORT)));
        let _stalled = server.raw("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\npart");
        assert_eq!(read.recv().unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
        for body in [vec![0; 101].into(), Body::from_reader(io::repeat(0).take(101))] {
            _ = server.post("/", body);
            assert_eq!(read.recv().unwrap().unwrap_err().kind(), ErrorKind::FileTooLarge);
        }
    });
}

#[test]
fn a_client_that_expects_100_is_asked_only_for_a_body_that_is_wanted() {
    run(2, || {
        let head = "POST / HTTP/1.1\r\nhost: a\r\nexpect: 100-continue\r\ncontent-length: 4\r\n\r\n";
        let later = Server::new(|request| Response::new(Body::from_reader(request.into_body().take(9))));
        let first = Server::new(|request| Response::new(request.into_body().into_vec(9).unwrap().into()));
        for server in [echo(), later, first] {
            let mut stream = Http1.start(server).raw(head);
            assert_eq!(read_until(&stream, "\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
            stream.write_all(b"ping").unwrap();
            read_until(&stream, "ping");
        }
        let refusing = Server::new(|_| Response::builder().status(403).body(Body::empty()).unwrap());
        let answer = read_until(Http1.start(refusing).raw(head), "\r\n\r\n");
        assert!(answer.starts_with("HTTP/1.1 403"), "{answer}");
    });
}

#[test]
fn an_early_response_reaches_a_client_that_is_still_sending() {
    run(2, || {
        let server =
            Http1.start(Server::new(|_| Response::builder().status(413).body(Body::empty()).unwrap()));
        let mut stream = server.raw("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 8388608\r\n\r\n");
        stream.write_all(&vec![0; 8 << 20]).unwrap();
        assert!(read_until(stream, "\r\n").starts_with("HTTP/1.1 413"));
    });
}
