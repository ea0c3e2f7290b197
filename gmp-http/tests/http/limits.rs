//! What keeps an open port safe.

use crate::support::{eventually, passes_in_child, run};
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Request, Response, Server};
use gmp::net::{TcpListener, TcpStream};
use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

/// Starts `server`, and gives what it reports.
fn reporting(protocol: Protocol, server: Server) -> (Running, gmp::chan::Receiver<String>) {
    let (reports, report) = gmp::chan::unbounded();
    (protocol.start(server.on_error(move |_, error| _ = reports.send(error.to_string()))), report)
}

#[test]
fn too_many_or_too_large_headers_get_a_431() {
    in_each_protocol(|protocol| {
        let server = protocol.start(hello());
        let status = |count: usize, size: usize| {
            let add =
                |request: gmp::http::request::Builder, n| request.header(format!("x-{n}"), "v".repeat(size));
            server
                .client
                .send((0..count).fold(server.request("/"), add).body(Body::empty()).unwrap())
                .unwrap()
                .status()
        };
        assert_eq!(
            [status(90, 1), status(101, 1), status(4, 15_000), status(5, 15_000)],
            [200, 431, 200, 431]
        );
        assert_eq!(text(server.get("/")), "hello");
    });
}

#[test]
fn a_limit_of_zero_is_refused_and_no_limit_is_accepted() {
    run(2, || {
        let error = hello().max_connections(0).serve(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap_err();
        assert_eq!(
            (error.kind(), &*error.to_string()),
            (ErrorKind::InvalidInput, "max_connections cannot be zero")
        );
        for protocol in [Http1, Http2] {
            let never = Duration::MAX;
            let server =
                echo().header_timeout(never).idle_timeout(never).read_timeout(never).write_timeout(never);
            let mut server =
                protocol.start(server.max_header_size(usize::MAX).max_streams(u32::MAX).max_headers(16_384));
            let client = protocol.client().connect_timeout(never).response_timeout(never).read_timeout(never);
            server.client = client.idle_timeout(never).build();
            assert_eq!(text(server.post("/", "ping")), "ping");
        }
    });
}

#[test]
fn clients_that_never_finish_their_headers_are_dropped_and_delay_nobody() {
    run(2, || {
        let server = Http1.start(hello().header_timeout(5 * SHORT));
        let start = Instant::now();
        let starts = ["", "GET / HTTP/1.1\r\nhost: a\r\nx-slow: ", "PRI * HTTP/2.0\r\n"];
        let stalled: Vec<_> = (0..300).map(|n| server.raw(starts[n % 3])).collect();
        assert_eq!(text(server.get("/")), "hello");
        for mut stream in stalled {
            assert_eq!(stream.read(&mut [0]).unwrap(), 0);
            assert!(start.elapsed() >= 5 * SHORT);
        }
    });
}

#[test]
fn a_trickle_does_not_extend_the_time_for_headers() {
    run(2, || {
        let (server, report) = reporting(Http1, hello().header_timeout(2 * SHORT));
        // A later request's time counts from its first byte, however long the connection was idle.
        let mut stream = server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
        read_until(&stream, "hello");
        gmp::sleep(3 * SHORT);
        let start = Instant::now();
        stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\nx-slow: ").unwrap();
        eventually("the server closes", || {
            gmp::sleep(SHORT / 10);
            stream.write_all(b"a").is_err()
        });
        assert!(start.elapsed() >= 2 * SHORT);
        assert_eq!(report.recv().unwrap(), "the client did not send its headers in time");
    });
}

#[test]
fn a_tls_handshake_has_the_same_time() {
    run(2, || {
        let (server, report) = reporting(Http1OverTls, hello().header_timeout(SHORT));
        assert_eq!(server.raw("\x16\x03").read(&mut [0]).unwrap(), 0);
        assert_eq!(report.recv().unwrap(), "the client did not send its headers in time");
    });
}

#[test]
fn an_idle_connection_is_closed_and_a_slow_handler_is_not() {
    run(2, || {
        let slow = Server::new(|_| {
            gmp::sleep(2 * SHORT);
            Response::new("late".into())
        });
        let server = Http1.start(slow.idle_timeout(SHORT).write_timeout(SHORT));
        let (start, mut sender) = (Instant::now(), raw_http2(server.address, 1 << 16));
        let (response, _) = sender.send_request(Request::get("http://a/").body(()).unwrap(), true).unwrap();
        assert!(
            io::read_to_string(server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n")).unwrap().ends_with("late")
        );
        assert!(start.elapsed() >= 3 * SHORT);
        assert_eq!(gmp::block_on(response).unwrap().status(), 200);
        eventually("HTTP/2 is closed too", || gmp::block_on(sender.clone().ready()).is_err());
    });
}

#[test]
fn a_client_that_never_reads_is_dropped() {
    const REPORT: &str = "the client did not take its response in time";
    let endless = || Server::new(|_| Response::new(Body::from_reader(io::repeat(0)))).write_timeout(SHORT);
    in_each_protocol(|protocol| {
        let (server, report) = reporting(protocol, endless());
        let response = server.get("/").unwrap();
        assert_eq!(report.recv().unwrap(), REPORT);
        assert!(io::copy(&mut response.into_body(), &mut io::sink()).is_err());
    });
    run(2, || {
        let (server, report) = reporting(Http2, hello().write_timeout(SHORT));
        let mut sender = raw_http2(server.address, 1);
        let _held = sender.send_request(Request::get("http://a/").body(()).unwrap(), true).unwrap();
        assert_eq!(report.recv().unwrap(), REPORT);
    });
}

#[test]
fn a_client_that_reads_slowly_is_not_dropped() {
    run(2, || {
        let server = Server::new(|_| Response::new(vec![0; 40].into()));
        let server = Http2.start(server.write_timeout(3 * SHORT).idle_timeout(3 * SHORT));
        let (response, _) = raw_http2(server.address, 1)
            .send_request(Request::get("http://a/").body(()).unwrap(), true)
            .unwrap();
        let (mut body, mut received) = (gmp::block_on(response).unwrap().into_body(), 0);
        while let Some(piece) = gmp::block_on(body.data()) {
            received += piece.unwrap().len();
            gmp::sleep(SHORT / 6);
            body.flow_control().release_capacity(1).unwrap();
        }
        assert_eq!(received, 40);
    });
}

#[test]
fn a_connection_over_the_limit_gets_a_503_until_another_leaves() {
    run(2, || {
        let server = Http1.start(hello().max_connections(2));
        let mut kept = [(); 2].map(|()| server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n"));
        kept.iter().for_each(|stream| _ = read_until(stream, "hello"));
        let refused = server.get("/").unwrap();
        assert_eq!(refused.status(), 503);
        assert_eq!(text(Ok(refused)), "too many connections\n");
        kept[0].write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        read_until(&kept[0], "hello");
        kept[1].close().unwrap();
        eventually("there is room", || server.get("/").unwrap().status() == 200);
    });
}

#[test]
fn resetting_streams_does_not_get_around_their_limit() {
    run(2, || {
        let (began, begun) = gmp::chan::unbounded();
        let (_never, wait) = gmp::chan::unbounded::<()>();
        let stubborn = Server::new(move |_| {
            began.send(()).unwrap();
            _ = wait.recv();
            Response::default()
        });
        let mut sender = raw_http2(Http2.start(stubborn.max_streams(3)).address, 1 << 16);
        for running in 0.. {
            sender = gmp::block_on(sender.ready()).unwrap();
            let (mut response, _) =
                sender.send_request(Request::get("http://a/").body(()).unwrap(), true).unwrap();
            let mut begins = begun.recv_async();
            let refusal =
                gmp::block_on(std::future::poll_fn(|cx| match std::pin::Pin::new(&mut begins).poll(cx) {
                    std::task::Poll::Pending => std::pin::Pin::new(&mut response).poll(cx).map(Some),
                    ready => ready.map(|_| None),
                }));
            if let Some(refusal) = refusal {
                assert_eq!((refusal.unwrap().status().as_u16(), running), (503, 6));
                break;
            }
            assert!(running < 6);
        }
        assert_eq!(sender.current_max_send_streams(), 3);
    });
}

#[test]
fn a_server_without_descriptors_backs_off_and_recovers() {
    passes_in_child(&[], || {
        run(2, || {
            let limit = libc::rlimit { rlim_cur: 128, rlim_max: 128 };
            // SAFETY: it is given a valid `rlimit`.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
            let (server, report) = reporting(Http1, hello());
            let first = server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
            read_until(&first, "hello");
            let mut files: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            files.pop();
            // The acceptor may hold the free descriptor for a moment, as it finds nobody waiting.
            let mut waiting =
                std::iter::repeat_with(|| TcpStream::connect(server.address)).find_map(Result::ok).unwrap();
            waiting.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
            assert!(report.recv().unwrap().contains("(os error 24)"));
            (&first).write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
            read_until(&first, "hello");
            drop(files);
            read_until(waiting, "hello");
        });
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells what a socket has yet to send")]
fn a_reader_that_is_too_slow_to_make_room_in_the_kernel_is_not_dropped() {
    run(2, || {
        let endless = Server::new(|_| Response::new(Body::from_reader(io::repeat(0))));
        let (server, report) = reporting(Http1, endless.write_timeout(4 * SHORT));
        let mut stream = server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
        socket2::SockRef::from(&stream).set_recv_buffer_size(64 << 10).unwrap();
        for _ in 0..100 {
            stream.read_exact(&mut [0; 16 << 10]).unwrap();
            gmp::sleep(SHORT / 10);
        }
        assert!(report.is_empty());
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells what a socket has yet to send")]
fn an_http_2_response_that_waits_only_for_a_slow_socket_is_not_reset() {
    use crate::mocks::*;
    run(2, || {
        let endless = Server::new(|_| Response::new(Body::from_reader(io::repeat(0))));
        let (server, report) = reporting(Http2, endless.write_timeout(4 * SHORT));
        let mut stream = server.raw(HTTP2_PREFACE);
        socket2::SockRef::from(&stream).set_recv_buffer_size(64 << 10).unwrap();
        let wide = [frame(SETTINGS, 0, 0, b"\0\x04\x10\0\0\0"), frame(WINDOW_UPDATE, 0, 0, b"\x10\0\0\0")];
        stream
            .write_all(&[wide.concat(), frame(HEADERS, END_HEADERS | END_STREAM, 1, GET)].concat())
            .unwrap();
        for _ in 0..100 {
            stream.read_exact(&mut [0; 16 << 10]).unwrap();
            gmp::sleep(SHORT / 10);
        }
        assert!(report.is_empty());
    });
}

#[test]
fn pings_do_not_count_as_taking_a_response() {
    run(2, || {
        let (server, report) = reporting(Http2, hello().write_timeout(SHORT));
        let no_window = b"\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\0";
        let get = b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";
        let mut stream = server.raw(HTTP2_PREFACE);
        stream.write_all(&[&no_window[..], get].concat()).unwrap();
        eventually("the server closes", || {
            gmp::sleep(SHORT / 10);
            stream.write_all(HTTP2_PING).is_err()
        });
        assert_eq!(report.recv().unwrap(), "the client did not take its response in time");
    });
}

#[test]
fn http_2_has_the_same_time_for_its_first_request_and_for_any_body() {
    run(2, || {
        let (server, report) = reporting(Http2, hello().header_timeout(SHORT).idle_timeout(Duration::MAX));
        _ = server.raw(&format!("{HTTP2_PREFACE}\0\0\0\x04\0\0\0\0\0")).read_to_end(&mut Vec::new());
        assert_eq!(report.recv().unwrap(), "the client did not send its headers in time");

        let reading = Server::new(|request| {
            Response::new(request.into_body().into_vec(9).unwrap_err().kind().to_string().into())
        });
        let server = Http2.start(reading.read_timeout(SHORT));
        let (_never, wait) = gmp::chan::unbounded::<()>();
        let silent = Body::from_writer(move |_| wait.recv().map_err(io::Error::other));
        let request = server.request("/").method("POST").header("content-type", "application/grpc");
        assert_eq!(text(server.client.send(request.body(silent).unwrap())), "timed out");
    });
}

/// How many MiB the process grows by when one connection sends `frames(id)` to each of 250 handlers that read nothing.
fn growth_for(frames: impl Fn(u32) -> Vec<u8>) -> usize {
    use crate::mocks::*;
    let (_never, wait) = gmp::chan::unbounded::<()>();
    let server = Http2.start(Server::new(move |_unread| (_ = wait.recv(), Response::default()).1));
    let stream = server.raw(HTTP2_PREFACE);
    let send = |bytes: &[u8]| (&stream).write_all(bytes).unwrap();
    let settle = || {
        send(HTTP2_PING);
        while read_frame(&stream).inspect(|got| assert_ne!(got.kind, RESET)).unwrap().kind != PING {}
        crate::support::process_status("VmRSS") >> 10
    };
    send(&frame(SETTINGS, 0, 0, b""));
    settle();
    send(&frame(SETTINGS, 1, 0, b""));
    (0..250).for_each(|n| send(&frame(HEADERS, END_HEADERS, 2 * n + 1, POST)));
    gmp::sleep(SHORT);
    let before = settle();
    (0..250).for_each(|n| send(&frames(2 * n + 1)));
    settle().saturating_sub(before)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn unread_input_takes_no_more_memory_than_its_window() {
    use crate::mocks::{DATA, frame};
    passes_in_child(&[], || {
        run(2, || {
            // A frame of an unknown kind is dropped, but it lies in the same read buffer as the data.
            let scattered = growth_for(|id| {
                [frame(DATA, 0, id, &[0; 256]), frame(99, 0, 0, &[0; 16_000])].concat().repeat(40)
            });
            assert!(scattered < 32, "2.5 MiB of data among 150 MiB of other frames took {scattered} MiB");
            let full = growth_for(|id| frame(DATA, 0, id, &[0; 16_384]).repeat(16));
            assert!(full < 80, "63 MiB of data took {full} MiB");
        });
    });
}
