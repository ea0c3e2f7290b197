//! The rules of RFC 9110, 9112 and 9113 that hyper and h2 leave to their user.

use crate::mocks::*;
use crate::support::run;
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Client, Request, Response, Server, Upgrade, Version, tls};
use gmp::net::TcpStream;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::Arc;
use tls::rustls::{ClientConnection, ServerConnection, StreamOwned};

const PROTOCOL_ERROR: [u8; 4] = [0, 0, 0, 1];
/// The field `x: a `, in HPACK.
const PADDED: &[u8] = b"\0\x01x\x02a ";

/// Answers with the request's target and fields.
fn mirror() -> Server {
    Server::new(|request| Response::new(format!("{} {:?}", request.uri(), request.headers()).into()))
}

/// The head and the body, as a client that hides nothing gets them.
fn over_http2(server: &Running, request: gmp::http::request::Builder) -> Response<Vec<u8>> {
    gmp::block_on(async {
        let mut sender = raw_http2(server.address, 1 << 16).ready().await.unwrap();
        let response = sender.send_request(request.body(()).unwrap(), true).unwrap().0;
        let ((head, mut body), mut bytes) = (response.await.unwrap().into_parts(), Vec::new());
        while let Some(piece) = body.data().await {
            bytes.extend(piece.unwrap());
        }
        Response::from_parts(head, bytes)
    })
}

#[test]
fn head_204_205_and_304_have_no_body() {
    run(2, || {
        let server = Http2.start(Server::new(|request| {
            Response::builder().status(&request.uri().path()[1..]).body("hello".into()).unwrap()
        }));
        for (method, status, length) in
            [("HEAD", 200, Some("5")), ("GET", 204, None), ("GET", 205, Some("0")), ("GET", 304, None)]
        {
            let response = over_http2(&server, server.request(&format!("/{status}")).method(method));
            let sent = response.headers().get("content-length").map(|length| length.to_str().unwrap());
            assert_eq!((response.status().as_u16(), sent, &response.body()[..]), (status, length, &[][..]));
            assert!(response.headers().contains_key("date"));
        }
    });
}

#[test]
fn a_response_is_well_formed_whatever_its_handler_says() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            let response = Response::builder().header("x-padded", " a ").header("keep-alive", "timeout=5");
            match request.uri().path() {
                "/interim" => response.status(103).body(Body::empty()),
                "/wrong" => response.header("content-length", 3).body("hello".into()),
                "/longer" => response.header("content-length", 5).body(Body::from_reader(&b"hello!"[..])),
                "/shorter" => response.header("content-length", 9).body(Body::from_reader(&b"hello"[..])),
                "/signed" => response.header("content-length", "+3").body(Body::from_reader(&b"hello"[..])),
                "/two" => response
                    .header("content-length", 3)
                    .header("content-length", 5)
                    .body(Body::from_reader(&b"hello"[..])),
                "/padded" => response.header("content-length", " 5").body(Body::from_reader(&b"hello"[..])),
                _ => response
                    .header("transfer-encoding", "chunked")
                    .header("content-length", 5)
                    .body("hello".into()),
            }
            .unwrap()
        }));
        assert_eq!(server.get("/interim").unwrap().status(), 500);
        for path in ["/wrong", "/longer", "/both", "/signed", "/two", "/padded"] {
            assert_eq!(text(server.get(path)), "hello", "{path}");
        }
        assert_eq!(server.get("/both").unwrap().headers()["x-padded"], "a");
        assert!(server.get("/shorter").and_then(|response| response.into_body().into_vec(9)).is_err());
    });
}

#[test]
fn a_request_needs_one_valid_host_and_a_target_that_suits_its_method() {
    run(2, || {
        let server = Http1.start(mirror());
        let status =
            |head: &str| read_until(server.raw(&format!("{head}\r\n\r\n")), "\r\n")[9..12].to_owned();
        for host in ["a b", "a/b", "user@a", "a:port", "a:80:80", "a:99999", ":80", "[::1", "[a]", "a%z", "ä"]
        {
            assert_eq!(status(&format!("GET / HTTP/1.1\r\nhost: {host}")), "400", "{host}");
        }
        for host in ["", "a", "A-b_c.example.:8080", "127.0.0.1:", "[::1]", "[::1]:80", "a%20b"] {
            assert_eq!(status(&format!("GET / HTTP/1.1\r\nhost: {host}")), "200", "{host}");
        }
        for (head, wanted) in [
            ("GET / HTTP/1.1", "400"),
            ("GET / HTTP/1.0", "200"),
            ("GET http://a/ HTTP/1.1", "400"),
            ("GET / HTTP/1.1\r\nhost: a\r\nhost: a", "400"),
            ("GET / HTTP/1.0\r\nhost: a\r\nhost: b", "400"),
            ("GET * HTTP/1.1\r\nhost: a", "400"),
            ("OPTIONS * HTTP/1.1\r\nhost: a", "200"),
            ("GET a:80 HTTP/1.1\r\nhost: a", "400"),
            ("GET http://user@a/ HTTP/1.1\r\nhost: a", "400"),
            ("CONNECT a HTTP/1.1\r\nhost: a", "400"),
            ("CONNECT / HTTP/1.1\r\nhost: a", "400"),
        ] {
            assert_eq!(status(head), wanted, "{head}");
        }
        read_until(server.raw("GET http://a/ HTTP/1.1\r\nhost: b\r\n\r\n"), r#"{"host": "a"}"#);
    });
}

#[test]
fn an_http_2_request_has_one_host_one_cookie_and_no_padded_values() {
    run(2, || {
        let server = Http2.start(mirror());
        let status = |request: gmp::http::request::Builder| {
            let sent = raw_http2(server.address, 1 << 16).send_request(request.body(()).unwrap(), true);
            gmp::block_on(sent.unwrap().0).unwrap().status()
        };
        let with = |name, value| status(Request::get("http://a/").header(name, value));
        assert_eq!([with("host", "b"), with("host", "A:80"), with("x-padded", "a ")], [400, 200, 400]);
        assert_eq!(status(Request::get("/")), 400);
        let crumbs = (0..150).fold(server.request("/"), |request, _| request.header("cookie", "a=b"));
        let seen = String::from_utf8(over_http2(&server, crumbs).into_body()).unwrap();
        assert!(seen.contains(&["a=b"; 150].join("; ")), "{seen}");
    });
}

#[test]
fn a_transfer_coding_that_is_not_decoded_is_refused() {
    run(2, || {
        let server = Http1.start(echo());
        for (codings, status) in [
            ("gzip, chunked", 501),
            ("gzip\r\ntransfer-encoding: chunked", 501),
            ("chunked, chunked", 400),
            ("gzip", 400),
        ] {
            let message = format!("transfer-encoding: {codings}\r\n\r\n1\r\nx\r\n0\r\n\r\n");
            let answer = read_until(server.raw(&format!("POST / HTTP/1.1\r\nhost: a\r\n{message}")), "\r\n");
            assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{codings}: {answer}");
            let url = scripted(move |mut stream| {
                read_until(&stream, "\r\n\r\n");
                write!(stream, "HTTP/1.1 200 OK\r\n{message}").unwrap();
            });
            assert_eq!(Client::new().get(&url).unwrap_err().kind(), ErrorKind::InvalidData, "{codings}");
        }
    });
}

#[test]
fn an_http_2_client_that_expects_100_is_asked_only_for_a_body_that_is_wanted() {
    run(2, || {
        let first = Server::new(|request| Response::new(request.into_body().into_vec(9).unwrap().into()));
        let refusing = Server::new(|_| Response::builder().status(403).body(Body::empty()).unwrap());
        for (server, is_wanted) in [(echo(), true), (first, true), (refusing, false)] {
            let mut sender = raw_http2(Http2.start(server.read_timeout(10 * SHORT)).address, 1 << 16);
            let request = Request::post("http://a/").header("expect", "100-Continue").body(()).unwrap();
            let (mut response, mut body) = sender.send_request(request, false).unwrap();
            let interim = gmp::block_on(std::future::poll_fn(|cx| response.poll_informational(cx)));
            assert_eq!(interim.map(|interim| interim.unwrap().status().as_u16()), is_wanted.then_some(100));
            _ = body.send_data("ping".into(), true);
            assert_eq!(gmp::block_on(response).unwrap().status(), if is_wanted { 200 } else { 403 });
        }
    });
}

#[test]
fn an_empty_post_has_a_length_and_a_wrong_length_is_an_error() {
    in_each_protocol(|protocol| {
        let server = protocol.start(mirror());
        for (method, has_length) in [("POST", true), ("PUT", true), ("PATCH", true), ("GET", false)] {
            let seen =
                text(server.client.send(server.request("/").method(method).body(Body::empty()).unwrap()));
            assert_eq!(seen.contains(r#""content-length": "0""#), has_length, "{method}: {seen}");
        }
        let wrong = server.request("/").method("POST").header("content-length", 2).body("ping".into());
        assert_eq!(server.client.send(wrong.unwrap()).unwrap_err().kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn credentials_in_a_url_become_a_header_and_appear_nowhere_else() {
    in_each_protocol(|protocol| {
        let server = protocol.start(mirror());
        let url = server.request("/").uri_ref().unwrap().to_string().replace("//", "//ada:p%40ss@");
        let seen = |request: gmp::http::request::Builder| {
            text(server.client.send(request.uri(&url).body(Body::empty()).unwrap()))
        };
        let basic = seen(server.request("/"));
        assert!(
            basic.contains("Basic YWRhOnBAc3M=") || basic.contains(r#""authorization": Sensitive"#),
            "{basic}"
        );
        assert!(!basic.contains("ada"), "{basic}");
        assert!(seen(server.request("/").header("authorization", "Bearer own")).contains("Bearer own"));
    });
    run(2, || {
        let (heads, head) = gmp::chan::unbounded();
        let url = scripted(move |stream| heads.send(read_until(stream, "\r\n\r\n")).unwrap());
        for url in [&*url.replace("//", "//ada:p%40ss@"), "ftp://ada:p%40ss@a/", "http://ada:p%40ss@a:99999/"]
        {
            assert!(!Client::new().get(url).unwrap_err().to_string().contains("40ss"), "{url}");
        }
        assert!(head.recv().unwrap().contains("\r\nauthorization: Basic YWRhOnBAc3M=\r\n"));
    });
}

#[test]
fn a_url_without_a_path_asks_for_the_root() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            Response::new(request.uri().path_and_query().unwrap().to_string().into())
        }));
        assert_eq!(["", "?a=b", "/c#d"].map(|rest| text(server.get(rest))), ["/", "/?a=b", "/c"]);
    });
}

#[test]
fn a_response_may_have_many_headers() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            let count: usize = request.uri().path()[1..].parse().unwrap();
            (0..count)
                .fold(Response::builder(), |it, n| it.header(format!("x-{n}"), n))
                .body("ok".into())
                .unwrap()
        }));
        assert_eq!(["/110", "/1990"].map(|path| text(server.get(path))), ["ok"; 2]);
    });
}

#[test]
fn a_client_unfolds_lines_and_keeps_te_to_one_hop() {
    run(2, || {
        let url = scripted(|mut stream| {
            assert!(read_until(&stream, "\r\n\r\n").contains("\r\nconnection: te\r\n"));
            stream
                .write_all(b"HTTP/1.1 204 No Content\r\nx-folded: a\r\n  b\r\nx-spaced : c\r\n\r\n")
                .unwrap();
        });
        let response =
            Client::new().send(Request::get(url).header("te", "trailers").body(Body::empty()).unwrap());
        let headers = response.unwrap().into_parts().0.headers;
        assert_eq!([&headers["x-folded"], &headers["x-spaced"]], ["a b", "c"]);
    });
}

#[test]
fn a_request_by_http_2_has_its_host_as_its_authority_and_no_fields_of_http_1() {
    run(2, || {
        let server = Http2.start(mirror());
        let fields = [
            ("host", "other.test"),
            ("connection", "x-hop"),
            ("x-hop", "1"),
            ("te", "gzip, trailers"),
            ("x-a", " b "),
        ];
        let request =
            fields.iter().fold(server.request("/p"), |request, (name, value)| request.header(*name, *value));
        let seen = text(server.client.send(request.body(Body::empty()).unwrap()));
        assert!(
            seen.starts_with("http://other.test/p ") && !seen.contains("hop") && !seen.contains("host"),
            "{seen}"
        );
        assert!(seen.contains(r#""te": "trailers""#) && seen.contains(r#""x-a": "b""#), "{seen}");
    });
}

#[test]
fn an_early_response_outlasts_the_reset_of_its_upload() {
    run(2, || {
        let url = scripted_http2(|(), got| match got.kind {
            HEADERS => [answer(got.id, b"enough"), frame(RESET, 0, got.id, &[0; 4])].concat(),
            _ => Vec::new(),
        });
        let request = Request::post(url).version(Version::HTTP_2).body(Body::from_reader(io::repeat(0)));
        assert_eq!(text(Client::new().send(request.unwrap())), "enough");
    });
}

/// The frames of stream `id`, up to the one that ends it.
fn frames_of(stream: &TcpStream, id: u32) -> Vec<Frame> {
    let mut frames: Vec<Frame> = Vec::new();
    while frames.last().is_none_or(|last| last.kind != RESET && last.flags & END_STREAM == 0) {
        frames.extend(Some(read_frame(stream).unwrap()).filter(|frame| frame.id == id));
    }
    frames
}

#[test]
fn a_malformed_http_2_request_gets_a_400_and_then_a_stream_error() {
    run(2, || {
        let server = Http2.start(hello());
        let no_window = b"\0\x04\0\0\0\0";
        for (settings, flags, kinds) in [
            (&b""[..], END_HEADERS | END_STREAM, &[HEADERS, DATA, RESET][..]),
            (b"", END_HEADERS, &[HEADERS, DATA, RESET]),
            (no_window, END_HEADERS | END_STREAM, &[HEADERS, RESET]),
        ] {
            let mut stream = server.raw(HTTP2_PREFACE);
            let malformed = frame(HEADERS, flags, 1, &[POST, PADDED].concat());
            stream.write_all(&[frame(SETTINGS, 0, 0, settings), malformed].concat()).unwrap();
            let frames = frames_of(&stream, 1);
            assert_eq!(frames.iter().map(|frame| frame.kind).collect::<Vec<_>>(), kinds);
            assert_eq!(frames[0].payload[0], 0x8c, "the status is not 400");
            assert_eq!(frames.last().unwrap().payload, PROTOCOL_ERROR);

            let next =
                [frame(HEADERS, END_HEADERS | END_STREAM, 3, GET), frame(WINDOW_UPDATE, 0, 3, &[0, 0, 0, 5])];
            stream.write_all(&next.concat()).unwrap();
            assert_eq!(frames_of(&stream, 3)[1].payload, b"hello");
        }
    });
}

#[test]
fn an_http_2_response_with_a_padded_value_is_malformed() {
    run(2, || {
        let (resets, reset) = gmp::chan::unbounded();
        let url = scripted_http2(move |(), got| match (got.kind, got.id) {
            (HEADERS, 1) => frame(HEADERS, END_HEADERS, 1, &[b"\x88", PADDED].concat()),
            (HEADERS, id) => [
                frame(HEADERS, END_HEADERS, id, b"\x88"),
                frame(HEADERS, END_HEADERS | END_STREAM, id, PADDED),
            ]
            .concat(),
            _ => {
                resets.send((got.kind, got.id, got.payload)).unwrap();
                Vec::new()
            }
        });
        let client = Client::new();
        let get = || client.send(Request::get(&url).version(Version::HTTP_2).body(Body::empty()).unwrap());
        assert_eq!(get().unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(reset.recv().unwrap(), (RESET, 1, PROTOCOL_ERROR.into()));
        assert_eq!(get().unwrap().into_body().into_vec(9).unwrap_err().kind(), ErrorKind::InvalidData);
    });
}

#[test]
fn header_fields_in_a_tunnel_are_an_error_and_not_its_end() {
    run(2, || {
        let (resets, reset) = gmp::chan::unbounded();
        let url = scripted_http2(move |(), got| match got.kind {
            HEADERS => {
                let trailers = frame(HEADERS, END_HEADERS | END_STREAM, got.id, b"\0\x01x\x01a");
                [frame(HEADERS, END_HEADERS, got.id, b"\x88"), trailers].concat()
            }
            _ => {
                resets.send((got.kind, got.payload)).unwrap();
                Vec::new()
            }
        });
        let (client, request) = (Client::new(), Request::connect(url).version(Version::HTTP_2));
        let mut response = client.send(request.body(Body::empty()).unwrap()).unwrap();
        let tunnel = Upgrade::take(response.extensions_mut()).unwrap().wait().unwrap();
        let failure = || (&tunnel).read(&mut [0]).unwrap_err().kind();
        assert_eq!([failure(), failure()], [ErrorKind::InvalidData, ErrorKind::ConnectionReset]);
        assert_eq!(reset.recv().unwrap(), (RESET, PROTOCOL_ERROR.into()));
    });
}

/// A TLS connection that offers no protocol by ALPN, and on which `text` has been sent.
fn raw_tls(server: &Running, text: &str) -> impl Read + Write + use<> {
    let config = Arc::new(tls::client_config(IDENTITY.0.as_bytes()).unwrap());
    let session = ClientConnection::new(config, server.address.ip().into()).unwrap();
    let mut stream = StreamOwned::new(session, server.raw(""));
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// A TLS server that takes no part in ALPN, and gives each connection to `script`. Returns its URL.
fn scripted_tls(script: impl Fn(StreamOwned<ServerConnection, TcpStream>) + Send + 'static) -> String {
    let config = Arc::new(tls::server_config(IDENTITY.0.as_bytes(), IDENTITY.1.as_bytes()).unwrap());
    scripted(move |stream| script(StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream)))
        .replace("http", "https")
}

#[test]
fn a_target_that_is_too_long_gets_a_414() {
    run(2, || {
        for limit in [100, 64 << 10] {
            let [plain, secure] = [Http1, Http1OverTls].map(|it| it.start(hello().max_header_size(limit)));
            for (target, value, status) in [(limit, 0, "414"), (4 * limit, 0, "414"), (1, 2 * limit, "431")] {
                let [target, value] = [target, value].map(|length| "a".repeat(length));
                let request = format!("GET /{target} HTTP/1.1\r\nhost: a\r\nx: {value}\r\n\r\n");
                let check = |stream: &mut dyn Read| {
                    let answer = io::read_to_string(stream).unwrap();
                    assert!(answer[9..].starts_with(status) && answer.contains("\r\ndate: "), "{answer}");
                };
                check(&mut plain.raw(&request));
                check(&mut raw_tls(&secure, &request));
                let mut kept = plain.raw("GET / HTTP/1.1\r\nhost: a\r\n\r\n");
                read_until(&kept, "hello");
                kept.write_all(request.as_bytes()).unwrap();
                check(&mut kept);
            }
        }
    });
}

#[test]
fn a_body_with_no_line_break_is_not_taken_for_a_long_target() {
    run(2, || {
        let (server, line) = (Http1.start(echo().max_header_size(200)), "a".repeat(100_000));
        for _ in 0..2 {
            assert!(text(server.post("/", line.clone())) == line);
        }
    });
}

#[test]
fn over_tls_only_alpn_chooses_http_2() {
    run(2, || {
        let (server, mut answer) = (Http2OverTls.start(hello()), Vec::new());
        let start = format!("{HTTP2_PREFACE}\0\0\0\x04\0\0\0\0\0");
        _ = raw_tls(&server, &start).take(9).read_to_end(&mut answer);
        assert_ne!(answer.get(3), Some(&SETTINGS));

        let url = scripted_tls(|mut stream| _ = stream.read(&mut [0; 99]));
        let error =
            server.client.send(Request::get(url).version(Version::HTTP_2).body(Body::empty()).unwrap());
        assert_eq!(error.unwrap_err().kind(), ErrorKind::InvalidData);
    });
}

#[test]
fn a_tls_connection_that_is_given_up_ends_with_a_closure_alert() {
    // rustls gives `UnexpectedEof` for a close with no alert.
    run(2, || {
        let server = Http1OverTls.start(hello().header_timeout(3 * SHORT));
        assert_eq!(io::read_to_string(raw_tls(&server, "GET / HT")).unwrap(), "");

        let (ends, end) = gmp::chan::unbounded();
        let url = scripted_tls(move |mut stream| {
            read_until(&mut stream, "\r\n\r\n");
            stream.write_all(b"nonsense\r\n\r\n").unwrap();
            ends.send(io::read_to_string(stream)).unwrap();
        });
        assert_eq!(server.client.get(&url).unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(end.recv().unwrap().unwrap(), "");
    });
}

#[test]
fn an_http_1_0_response_that_is_cut_short_ends_with_no_closure_alert() {
    run(2, || {
        let failing = |_| {
            Response::new(Body::from_writer(|out| out.write_all(b"part").and(Err(io::Error::other("no")))))
        };
        let server = Http1OverTls.start(Server::new(failing));
        assert!(io::read_to_string(raw_tls(&server, "GET / HTTP/1.0\r\n\r\n")).is_err());
    });
}

#[test]
fn only_an_http_1_1_request_for_an_upgrade_can_get_a_101() {
    run(2, || {
        let server = Http1.start(Server::new(|request| {
            let seen = request.headers().contains_key("upgrade").to_string();
            let response = Response::builder().status(&request.uri().path()[1..]).header("upgrade", "echo");
            response.header("x-seen", seen).body(Body::empty()).unwrap()
        }));
        let answer =
            |head: &str| read_until(server.raw(&format!("GET {head}\r\nhost: a\r\n\r\n")), "\r\n\r\n");
        assert!(answer("/101 HTTP/1.1").starts_with("HTTP/1.1 500"));
        assert!(answer("/101 HTTP/1.0\r\nupgrade: echo").starts_with("HTTP/1.0 500"));
        assert!(answer("/200 HTTP/1.0\r\nupgrade: echo").contains("x-seen: false"));
        for status in ["101", "426"] {
            let answer = answer(&format!("/{status} HTTP/1.1\r\nupgrade: echo"));
            assert!(
                answer[9..].starts_with(status) && answer.contains("\r\nconnection: upgrade\r\n"),
                "{answer}"
            );
        }
    });
}

#[test]
fn a_client_keeps_upgrade_to_one_hop_and_sends_no_secret_where_it_would_show() {
    run(2, || {
        let server = Http1.start(mirror());
        let seen =
            text(server.client.send(server.request("/").header("upgrade", "a").body(Body::empty()).unwrap()));
        assert!(seen.contains(r#""connection": "upgrade""#), "{seen}");

        let trace = || server.request("/").method("TRACE");
        assert_eq!(server.client.send(trace().body(Body::empty()).unwrap()).unwrap().status(), 200);
        for request in [
            trace().body("content".into()),
            trace().uri(format!("http://ada:pass@{}/", server.address)).body(Body::empty()),
            server.request("/").version(Version::HTTP_2).header("host", "ada:pass@a").body(Body::empty()),
        ] {
            assert_eq!(server.client.send(request.unwrap()).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
    });
}
