//! Requests and their handlers.

use crate::support::{passes_in_child, process_status, run, watchdog};
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Request, Response, Server, Upgrade};
use gmp::sync::{Barrier, WaitGroup};
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};

#[test]
fn a_handler_sees_the_request_and_its_peer() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            assert!(gmp::in_goroutine() && context_of(&request).err().is_none());
            let (peer, path) = (request.extensions().get::<SocketAddr>().unwrap().ip(), request.uri().path());
            Response::new(format!("{peer} {:?} {} {path}", request.version(), request.method()).into())
        }));
        assert_eq!(text(server.post("/a", "x")), format!("127.0.0.1 {:?} POST /a", protocol.version()));
    });
}

#[test]
fn handlers_are_of_the_runtimes_default_kind() {
    for is_virtual in [false, true] {
        let runtime = gmp::Runtime::builder().procs(2).virtual_threads(is_virtual).build().unwrap();
        let server = Server::new(|_| Response::new(gmp::is_virtual_thread().to_string().into()));
        assert_eq!(watchdog(|| runtime.run(|| text(Http1.start(server).get("/")))), is_virtual.to_string());
    }
}

#[test]
fn plain_threads_can_serve_and_call() {
    watchdog(|| {
        let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (url, twin) =
            (format!("http://{}", listener.local_addr().unwrap()), listener.try_clone().unwrap());
        let serving = std::thread::spawn(|| hello().serve(listener));
        assert_eq!(text(gmp::http::Client::new().get(&url)), "hello");
        twin.close().unwrap();
        serving.join().unwrap().unwrap();
    });
}

#[test]
fn http_1_0_and_pipelined_requests_are_answered() {
    run(2, || {
        let server = Http1.start(Server::new(|request| {
            Response::new(Body::from_reader(io::Cursor::new(format!("<{}>", request.uri()))))
        }));
        let old = io::read_to_string(server.raw("GET /old HTTP/1.0\r\n\r\n")).unwrap();
        assert!(old.starts_with("HTTP/1.0 200") && old.ends_with("\r\n\r\n</old>"), "{old}");
        let both = server
            .raw("GET /1 HTTP/1.1\r\nhost: a\r\n\r\nGET /2 HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n");
        let both = io::read_to_string(both).unwrap();
        assert!(both.find("</1>").unwrap() < both.find("</2>").unwrap());
    });
}

#[test]
fn a_panic_is_a_500_and_the_connection_lives_on() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            assert_ne!(request.uri().path(), "/panic");
            Response::new(request.extensions().get::<SocketAddr>().unwrap().to_string().into())
        }));
        let peer = text(server.get("/"));
        let failed = server.get("/panic").unwrap();
        assert_eq!(failed.status(), 500);
        assert_eq!(text(Ok(failed)), "500 Internal Server Error\n");
        // HTTP/1 may find the connection not yet back in the pool.
        assert!(text(server.get("/")) == peer || protocol.version() != gmp::http::Version::HTTP_2);
    });
}

#[test]
fn a_client_that_leaves_ends_the_context() {
    in_each_protocol(|protocol| {
        for body in ["", "a body that nobody reads"] {
            let (events, event) = gmp::chan::unbounded();
            let server = protocol.start(Server::new(move |request| {
                events.send("began").unwrap();
                _ = context_of(&request).done().recv();
                events.send("ended").unwrap();
                Response::default()
            }));
            let (context, cancel) = gmp::sync::Context::background().with_cancel();
            let request = server.request("/").method("POST").extension(context).body(body.into()).unwrap();
            let call = gmp::spawn(move || server.client.send(request));
            assert_eq!(event.recv(), Ok("began"));
            assert!(event.recv_timeout(SHORT / 10).is_err());
            cancel.cancel();
            assert_eq!(call.join().unwrap().unwrap_err().kind(), io::ErrorKind::Other);
            assert_eq!(event.recv(), Ok("ended"));
        }
    });
}

#[test]
fn the_context_lasts_until_the_response_is_complete() {
    run(2, || {
        let (contexts, context) = gmp::chan::unbounded();
        let (go_on, may_go_on) = gmp::chan::unbounded::<()>();
        let server = Http1.start(Server::new(move |request| {
            contexts.send(context_of(&request)).unwrap();
            let may_go_on = may_go_on.clone();
            Response::new(Body::from_writer(move |out| {
                out.write_all(b"first").inspect(|()| _ = may_go_on.recv())
            }))
        }));
        let finishing = server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
        read_until(&finishing, "first");
        let first = context.recv().unwrap();
        assert!(first.err().is_none());
        go_on.send(()).unwrap();
        _ = first.done().recv();

        read_until(server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n"), "first");
        _ = context.recv().unwrap().done().recv();
    });
}

#[test]
fn a_client_that_closes_only_its_own_side_gets_its_response() {
    run(2, || {
        let server = Http1.start(Server::new(|request| {
            _ = context_of(&request).done().recv();
            Response::new(request.into_body())
        }));
        let stream = server.raw("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: 4\r\n\r\nping");
        stream.shutdown(Shutdown::Write).unwrap();
        assert!(io::read_to_string(stream).unwrap().ends_with("ping"));
    });
}

#[test]
fn text_in_a_header_stays_text() {
    run(2, || {
        let server = Http1.start(Server::new(|request| {
            let injected = Response::builder().header("x-name", "a\r\nset-cookie: stolen").body(());
            assert!(injected.is_err());
            Response::builder().header("x-name", &request.headers()["x-name"]).body(Body::empty()).unwrap()
        }));
        let head = read_until(
            server.raw("GET / HTTP/1.1\r\nhost: a\r\nx-name: Zoë %0d%0a \"{}\"\r\n\r\n"),
            "\r\n\r\n",
        );
        assert!(head.contains("\r\nx-name: Zoë %0d%0a \"{}\"\r\n"), "{head}");
        for malformed in ["x-name: a\rb", "x name: a", "content-length: 1\r\ncontent-length: 2"] {
            let answer =
                io::read_to_string(server.raw(&format!("GET / HTTP/1.1\r\nhost: a\r\n{malformed}\r\n\r\n")));
            assert!(answer.unwrap().starts_with("HTTP/1.1 400"), "{malformed:?}");
        }
    });
}

fn upgrade_to_echo(mut request: Request<Body>) -> Response<Body> {
    let upgrade = Upgrade::take(request.extensions_mut()).unwrap();
    gmp::spawn(move || {
        let stream = upgrade.wait()?;
        io::copy(&mut &stream, &mut &stream)
    });
    let status = if request.method() == "CONNECT" { 200 } else { 101 };
    Response::builder().status(status).header("upgrade", "echo").body(Body::empty()).unwrap()
}

#[test]
fn an_upgraded_connection_carries_both_directions_at_once() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(upgrade_to_echo).idle_timeout(SHORT));
        let request = match protocol {
            Http1 | Http1OverTls => {
                server.request("/").header("connection", "upgrade").header("upgrade", "echo")
            }
            Http2 | Http2OverTls => server.request("").method("CONNECT"),
        };
        let mut response = server.client.send(request.body(Body::empty()).unwrap()).unwrap();
        let stream = Upgrade::take(response.extensions_mut()).unwrap().wait().unwrap();
        // HTTP/2 still carries it, and must not take the silence for idleness.
        stream.set_read_timeout(Some(if protocol == Http2 { 6 * SHORT } else { SHORT / 30 }));
        assert_eq!((&stream).read(&mut [0]).unwrap_err().kind(), io::ErrorKind::TimedOut);
        stream.set_read_timeout(None);
        let (sent, mut received) = (random_bytes(2 << 20), Vec::new());
        gmp::scope(|scope| {
            scope.spawn(|| (&stream).write_all(&sent).and_then(|()| stream.shutdown()).unwrap());
            (&stream).read_to_end(&mut received).unwrap();
        });
        assert!(sent == received);
    });
}

#[test]
fn an_upgraded_connection_keeps_early_bytes_and_outlives_the_timeouts() {
    let early = "GET / HTTP/1.1\r\nhost: a\r\nconnection: upgrade\r\nupgrade: echo\r\n\r\nearly";
    run(2, || {
        let server = Http1.start(Server::new(upgrade_to_echo).idle_timeout(SHORT / 10));
        let mut stream = server.raw(early);
        read_until(&stream, "early");
        server.stop.cancel();
        server.serving.join().unwrap().unwrap();
        gmp::sleep(SHORT / 3);
        stream.write_all(b"late").unwrap();
        read_until(&stream, "late");
    });
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads /proc")]
fn ten_thousand_handlers_wait_at_once_on_few_threads() {
    const CONNECTIONS: usize = 40;
    const STREAMS: usize = 250;
    passes_in_child(&[("GMP_DEBUG", "")], || {
        let is_scalable = cfg!(target_env = "gnu");
        let runtime = gmp::Runtime::builder().procs(2).virtual_threads(is_scalable).build().unwrap();
        runtime.run(|| {
            let (everyone, calls) = (Barrier::new(CONNECTIONS * STREAMS), WaitGroup::new());
            let unaware = std::sync::Barrier::new(CONNECTIONS * STREAMS);
            let server = Server::new(move |_| {
                let is_last =
                    if is_scalable { unaware.wait().is_leader() } else { everyone.wait().is_leader() };
                if is_last {
                    assert!(process_status("Threads") < 40);
                }
                Response::default()
            });
            let server = Http2.start(server.header_timeout(std::time::Duration::MAX));
            for _ in 0..CONNECTIONS {
                let (mut sender, url) =
                    (raw_http2(server.address, 1 << 16), format!("http://{}/", server.address));
                calls.go(move || {
                    let mut send = |_| {
                        gmp::block_on(std::future::poll_fn(|cx| sender.poll_ready(cx))).unwrap();
                        sender.send_request(Request::get(&url).body(()).unwrap(), true).unwrap().0
                    };
                    for response in (0..STREAMS).map(&mut send).collect::<Vec<_>>() {
                        if gmp::block_on(response).ok().is_none_or(|response| response.status() != 200) {
                            std::process::exit(1);
                        }
                    }
                });
            }
            calls.wait();
        });
    });
}

#[test]
fn each_call_has_fresh_goroutine_locals() {
    gmp::goroutine_local!(static CALLS: std::cell::Cell<u32> = std::cell::Cell::new(0));
    run(2, || {
        let server = Http1.start(Server::new(|_| Response::new(format!("<{}>", CALLS.replace(1)).into())));
        let mut stream = server.raw("");
        for pipelined in [1, 1, 3, 1] {
            stream.write_all("GET / HTTP/1.1\r\nhost: a\r\n\r\n".repeat(pipelined).as_bytes()).unwrap();
            (0..pipelined).for_each(|_| assert!(read_until(&stream, ">").ends_with("<0>")));
        }
    });
}

#[test]
fn input_that_races_with_a_handlers_return_is_not_lost() {
    run(4, || {
        let server = Http1.start(Server::new(|request| {
            (0..request.uri().path().len() % 4).for_each(|_| gmp::yield_now());
            Response::new(format!("<{}>", request.uri()).into())
        }));
        let converse = |seed| {
            let (mut stream, mut random) =
                (server.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n"), fastrand::Rng::with_seed(seed));
            stream.set_nodelay(true).unwrap();
            let (mut responses, mut last) = (io::BufReader::new(stream.try_clone().unwrap()), "/".to_owned());
            for _ in 0..300 {
                // Each request is sent while the one before it may be in its handler.
                let path = format!("/{}", "a".repeat(random.usize(..8)));
                stream.write_all(format!("GET {path} HTTP/1.1\r\nhost: a\r\n\r\n").as_bytes()).unwrap();
                assert!(read_until(&mut responses, ">").ends_with(&format!("<{last}>")));
                last = path;
            }
        };
        gmp::scope(|scope| (0..4).for_each(|seed| _ = scope.spawn(move || converse(seed))));
    });
}

#[test]
fn each_call_runs_in_a_new_goroutine() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|_| Response::new(gmp::current().id().to_string().into())));
        let ids: std::collections::HashSet<_> = (0..20).map(|_| text(server.get("/"))).collect();
        assert_eq!(ids.len(), 20);
    });
}

#[test]
fn with_half_close_only_a_client_that_has_really_gone_ends_the_context() {
    run(2, || {
        let (ends, end) = gmp::chan::unbounded();
        let server = Server::new(move |request| {
            let patience = if request.uri() == "/gone" { crate::support::patience() / 4 } else { SHORT };
            _ = context_of(&request).done().recv_timeout(patience);
            ends.send(context_of(&request).err().is_some()).unwrap();
            Response::new("x".repeat(1000).into())
        });
        let server = Http1.start(server.half_close(true));
        let stream = server.raw(&"GET / HTTP/1.1\r\nhost: a\r\n\r\n".repeat(2));
        stream.shutdown(Shutdown::Write).unwrap();
        let both = io::read_to_string(stream).unwrap();
        assert!(both.starts_with("HTTP/1.1 200") && both.contains("xHTTP/1.1 200"), "{both}");
        drop(server.raw("GET /gone HTTP/1.1\r\nhost: a\r\n\r\n"));
        assert_eq!([(); 3].map(|()| end.recv().unwrap()), [false, false, true]);
    });
    run(2, || {
        let (events, event) = gmp::chan::unbounded();
        let waiting = Server::new(move |request| {
            (events.send("began"), _ = context_of(&request).done().recv(), events.send("ended")).0.unwrap();
            Response::default()
        });
        let (server, (context, cancel)) =
            (Http1OverTls.start(waiting.half_close(true)), gmp::sync::Context::background().with_cancel());
        gmp::spawn(move || {
            server.client.send(server.request("/").extension(context).body(Body::empty()).unwrap())
        });
        assert_eq!(event.recv(), Ok("began"));
        cancel.cancel();
        assert_eq!(event.recv(), Ok("ended"));
    });
}
