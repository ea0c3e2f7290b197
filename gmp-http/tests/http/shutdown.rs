//! Stopping a server.

use crate::support::{eventually, run};
use crate::util::{Protocol::*, *};
use gmp::http::{Response, Server};
use gmp::net::{TcpListener, TcpStream};
use std::io::{self, ErrorKind, Read, Write};

#[test]
fn a_shutdown_finishes_what_has_begun() {
    in_each_protocol(|protocol| {
        let (turn, wait) = gmp::chan::bounded(0);
        let server = protocol.start(Server::new(move |request| {
            wait.iter().take(2).for_each(drop::<()>);
            assert!(context_of(&request).err().is_none());
            Response::new(random_bytes(4 << 20).into())
        }));
        gmp::scope(|scope| {
            let call = scope.spawn(|| server.get("/").unwrap().into_body().into_vec(usize::MAX));
            turn.send(()).unwrap();
            server.stop.cancel();
            eventually("the port is closed", || TcpStream::connect(server.address).is_err());
            assert!(!server.serving.is_finished());
            turn.send(()).unwrap();
            assert!(call.join().unwrap().unwrap() == random_bytes(4 << 20));
        });
        server.serving.join().unwrap().unwrap();
    });
}

#[test]
fn idle_and_silent_clients_do_not_hold_a_shutdown_up() {
    run(2, || {
        let never = std::time::Duration::MAX;
        let server = Http2.start(hello().idle_timeout(never).header_timeout(never));
        assert_eq!(text(server.get("/")), "hello");
        let starts = [
            "GET / HTTP/1.1\r\nhost: a\r\n\r\n",
            "",
            "GET /",
            "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
        ];
        let clients = starts.map(|start| server.raw(start));
        read_until(&clients[0], "hello");
        server.stop.cancel();
        server.serving.join().unwrap().unwrap();
        clients.iter().for_each(|mut stream| _ = stream.read_to_end(&mut Vec::new()));
    });
}

#[test]
fn a_request_that_was_waiting_to_be_accepted_is_served() {
    run(2, || {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nhost: a\r\n\r\n").unwrap();
        let (ended, _) = gmp::sync::Context::background().with_timeout(std::time::Duration::ZERO);
        hello().until(&ended).serve(listener).unwrap();
        let response = io::read_to_string(stream).unwrap();
        assert!(response.ends_with("hello"), "{response}");
    });
}

#[test]
fn a_deadline_stops_a_server_too() {
    run(2, || {
        let (briefly, _) = gmp::sync::Context::background().with_timeout(SHORT / 10);
        hello().until(&briefly).serve(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        assert!(briefly.err().is_some());
    });
}

#[test]
fn a_shutdown_that_runs_out_of_time_ends_the_requests() {
    in_each_protocol(|protocol| {
        let (contexts, context) = gmp::chan::unbounded();
        let endless = Server::new(move |request| {
            contexts.send(context_of(&request)).unwrap();
            _ = context_of(&request).done().recv();
            Response::default()
        });
        let server = protocol.start(endless.shutdown_timeout(SHORT / 10));
        gmp::scope(|scope| {
            let call = scope.spawn(|| server.get("/"));
            let context = context.recv().unwrap();
            server.stop.cancel();
            _ = context.done().recv();
            assert!(call.join().unwrap().is_err());
        });
        assert_eq!(server.serving.join().unwrap().unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

#[test]
fn nothing_is_left_once_the_server_and_the_client_are_gone() {
    in_each_protocol(|protocol| {
        let server = protocol.start(echo());
        assert_eq!(text(server.post("/", "ping")), "ping");
        server.stop.cancel();
        server.serving.join().unwrap().unwrap();
        drop(server.client);
        eventually("only this goroutine is left", || gmp::stats().goroutines == 1);
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux tells what a socket has yet to send")]
fn a_shutdown_waits_for_an_http_2_response_that_is_still_in_the_kernel() {
    const SIZE: usize = 600_000;
    run(2, || {
        let (began, begun) = gmp::chan::unbounded();
        let server = Http2.start(Server::new(move |_| {
            began.send(()).unwrap();
            Response::new(vec![b'x'; SIZE].into())
        }));
        let wide_streams = b"\0\0\x06\x04\0\0\0\0\0\0\x04\x10\0\0\0";
        let wide_connection = b"\0\0\x04\x08\0\0\0\0\0\x10\0\0\0";
        let get = b"\0\0\x06\x01\x05\0\0\0\x01\x82\x86\x84\x01\x01a";
        let mut stream = server.raw(HTTP2_PREFACE);
        stream.write_all(&[&wide_streams[..], wide_connection, get].concat()).unwrap();
        begun.recv().unwrap();
        server.stop.cancel();
        // That is longer than the server gives a connection that has nothing left to send.
        gmp::sleep(11 * SHORT);
        stream.write_all(HTTP2_PING).unwrap();
        gmp::sleep(SHORT / 10);
        let mut received = Vec::new();
        stream.read_to_end(&mut received).unwrap();
        assert!(received.iter().filter(|&&byte| byte == b'x').count() >= SIZE);
        drop(stream);
        server.serving.join().unwrap().unwrap();
    });
}
