//! The rules of RFC 9110, 9112 and 9113 that hyper and h2 leave to their user.

use crate::mocks::*;
use crate::support::run;
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Client, Request, Response, Server, Version};
use std::io::{self, ErrorKind, Write};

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
                _ => response
                    .header("transfer-encoding", "chunked")
                    .header("content-length", 5)
                    .body("hello".into()),
            }
            .unwrap()
        }));
        assert_eq!(server.get("/interim").unwrap().status(), 500);
        assert_eq!(["/wrong", "/longer", "/both"].map(|path| text(server.get(path))), ["hello"; 3]);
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
        let with = |name, value| over_http2(&server, Request::get("http://a/").header(name, value)).status();
        assert_eq!([with("host", "b"), with("host", "A:80"), with("x-padded", "a ")], [400, 200, 400]);
        assert_eq!(over_http2(&server, Request::get("/")).status(), 400);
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
