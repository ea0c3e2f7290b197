//! The client.

use crate::support::{passes_in_child, run};
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Client, Request, Response, Server};
use gmp::sync::Context;
use std::collections::HashSet;
use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::time::Instant;

const OK: &[u8] = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

#[test]
fn clones_share_their_connections() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            Response::new(request.extensions().get::<SocketAddr>().unwrap().to_string().into())
        }));
        let call = |_| text(server.client.clone().send(server.request("/").body(Body::empty()).unwrap()));
        // A call may come just before the last one's connection is back in the pool.
        assert!((0..50).map(call).collect::<HashSet<_>>().len() <= 10);
    });
}

#[test]
fn a_certificate_must_be_trusted_and_name_the_host() {
    run(2, || {
        let server = Http2OverTls.start(hello());
        let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap().cert.pem();
        let doubting =
            Client::builder().tls(gmp::http::tls::client_config(stranger.as_bytes()).unwrap()).build();
        let port = server.address.port();
        for error in [
            doubting.get(&format!("https://127.0.0.1:{port}")),
            server.client.get(&format!("https://localhost:{port}")),
        ] {
            let error = error.unwrap_err();
            assert!(
                error.kind() == ErrorKind::InvalidData && error.to_string().contains("certificate"),
                "{error}"
            );
        }
    });
}

#[test]
fn the_systems_roots_are_trusted() {
    let file = std::env::temp_dir().join(format!("gmp-http-roots-{}.pem", std::process::id()));
    passes_in_child(&[("SSL_CERT_FILE", file.to_str().unwrap()), ("SSL_CERT_DIR", "")], || {
        run(2, || {
            let (server, client) = (Http2OverTls.start(hello()), Client::new());
            let url = format!("https://{}", server.address);
            assert!(client.get(&url).unwrap_err().to_string().contains("no root certificates"));
            let file = std::env::var("SSL_CERT_FILE").unwrap();
            std::fs::write(&file, &IDENTITY.0).unwrap();
            let response = client.get(&url);
            std::fs::remove_file(file).unwrap();
            assert_eq!(text(response), "hello");
        });
    });
}

#[test]
fn a_bad_url_and_a_closed_port_are_clear_errors() {
    run(2, || {
        for url in [
            "/path",
            "127.0.0.1:1",
            "ftp://127.0.0.1:1/",
            "http://127.0.0.1:99999/",
            "http://:1/",
            "http://a b/",
        ] {
            assert_eq!(Client::new().get(url).unwrap_err().kind(), ErrorKind::InvalidInput, "{url}");
        }
        // The near end of a connection keeps its port from everybody else, and does not listen on it.
        let held = Http1.start(hello()).raw("");
        let address = held.local_addr().unwrap();
        let error = Client::new().get(&format!("http://{address}")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
        assert!(error.to_string().starts_with(&format!("cannot connect to {address}: ")), "{error}");
    });
}

#[test]
fn a_context_ends_the_handshake_the_wait_and_the_body() {
    run(2, || {
        let silent = scripted(|mut stream| _ = stream.read_to_end(&mut Vec::new()));
        let stalling = scripted(|mut stream| {
            read_until(&stream, "\r\n\r\n");
            stream.write_all(&OK[..OK.len() - 1]).unwrap();
            _ = stream.read_to_end(&mut Vec::new());
        });
        let client = Http1OverTls.client().build();
        let call = |url: &str, context| {
            let response = client.send(Request::get(url).extension(context).body(Body::empty()).unwrap());
            response.and_then(|response| io::read_to_string(response.into_body())).unwrap_err().kind()
        };
        // Each script goes on to its next connection only when the client has closed the last.
        for url in [silent.replace("http", "https"), silent, stalling] {
            let start = Instant::now();
            assert_eq!(call(&url, Context::background().with_timeout(SHORT / 3).0), ErrorKind::TimedOut);
            assert!(start.elapsed() >= SHORT / 3);
            let (context, cancel) = Context::background().with_cancel();
            gmp::spawn(move || (gmp::sleep(SHORT / 3), cancel.cancel()));
            assert_eq!(call(&url, context), ErrorKind::Other);
        }
    });
}

#[test]
fn the_response_timeout_does_not_count_the_wait_for_the_requests_own_body() {
    run(2, || {
        let client = Client::builder().response_timeout(3 * SHORT).build();
        let silent = scripted(|mut stream| _ = stream.read_to_end(&mut Vec::new()));
        assert_eq!(client.get(&silent).unwrap_err().kind(), ErrorKind::TimedOut);
        let server = Http1
            .start(Server::new(|request| Response::new(request.into_body().into_vec(9).unwrap().into())));
        let slow = Body::from_writer(|out| (gmp::sleep(4 * SHORT), out.write_all(b"slow")).1);
        assert_eq!(text(client.send(server.request("/").method("POST").body(slow).unwrap())), "slow");
    });
}

#[test]
fn a_response_that_is_cut_short_or_malformed_is_an_error() {
    run(2, || {
        for (answer, kind) in [
            ("HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\npart", ErrorKind::UnexpectedEof),
            ("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\npart\r\n", ErrorKind::UnexpectedEof),
            ("HTTP/1.1 200", ErrorKind::UnexpectedEof),
            ("SSH-2.0\r\n", ErrorKind::InvalidData),
        ] {
            let url = scripted(move |mut stream| {
                (read_until(&stream, "\r\n\r\n"), stream.write_all(answer.as_bytes())).1.unwrap()
            });
            let result =
                Client::new().get(&url).and_then(|response| io::read_to_string(response.into_body()));
            assert_eq!(result.unwrap_err().kind(), kind, "{answer:?}");
        }
    });
}

#[test]
fn only_an_idempotent_request_is_repeated_on_a_connection_that_closes() {
    run(2, || {
        for (method, is_repeated) in [("GET", true), ("POST", false)] {
            let url = scripted(|mut stream| {
                read_until(&stream, "\r\n\r\n");
                stream.write_all(OK).unwrap();
                _ = stream.read(&mut [0; 999]);
            });
            let client = Client::new();
            assert_eq!(text(client.get(&url)), "ok");
            gmp::sleep(SHORT);
            let second = client.send(Request::builder().method(method).uri(url).body(Body::empty()).unwrap());
            assert_eq!(second.is_ok(), is_repeated);
        }
    });
}

#[test]
fn a_request_whose_body_fails_gives_that_error() {
    in_each_protocol(|protocol| {
        let server = protocol.start(Server::new(|request| {
            assert!(request.into_body().into_vec(9).is_err());
            Response::default()
        }));
        let error =
            server.post("/", Body::from_writer(|_| Err(io::Error::other("the disk failed")))).unwrap_err();
        assert_eq!(error.to_string(), "cannot read the request's body: the disk failed");
        assert!(error.get_ref().unwrap().is::<gmp::http::RequestBodyError>());
    });
}

#[test]
fn a_context_ends_an_upload_that_outlasts_its_response() {
    run(2, || {
        let (ended, end) = gmp::chan::unbounded();
        let url = scripted(move |mut stream| {
            read_until(&stream, "part");
            stream.write_all(b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n").unwrap();
            _ = stream.read_to_end(&mut Vec::new());
            ended.send(()).unwrap();
        });
        let (_never, wait) = gmp::chan::unbounded::<()>();
        let body = Body::from_writer(move |out| out.write_all(b"part").inspect(|()| _ = wait.recv()));
        let ((context, cancel), client) = (Context::background().with_cancel(), Client::new());
        assert_eq!(
            client.send(Request::post(url).extension(context).body(body).unwrap()).unwrap().status(),
            202
        );
        cancel.cancel();
        end.recv().unwrap();
    });
}

#[test]
fn a_request_that_http_2_cannot_express_goes_by_http_1() {
    run(2, || {
        let server = Server::new(|request| Response::new(format!("{:?}", request.version()).into()));
        let server = Http2OverTls.start(server);
        let version = |name, value: &str| {
            text(server.client.send(server.request("/").header(name, value).body(Body::empty()).unwrap()))
        };
        assert_eq!(version("host", &server.address.to_string()), "HTTP/2.0");
        assert_eq!([version("host", "other.test"), version("upgrade", "websocket")], ["HTTP/1.1"; 2]);
    });
}
