//! An HTTP server with a greeting and an echo.

mod support;

use gmp::http::{Body, Request, Response, Server, StatusCode, header};

const USAGE: &str = "\
Usage: http_server [OPTIONS] [ADDRESS]

Answers / with a greeting, and streams a request's body back at /echo, over HTTP/1.0, 1.1 and 2.
ADDRESS is HOST:PORT, or a port on loopback (default 127.0.0.1:8080).

  --cert FILE --key FILE     speak TLS, with this PEM certificate chain and key
  --drain-timeout SECONDS    how long requests may take after SIGTERM (default 30)";

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let options = support::http::Options::take(&mut args);
    options.serve(Server::new(handle), &args.address("127.0.0.1:8080"));
}

fn handle(request: Request<Body>) -> Response<Body> {
    let (status, kind, body) = match request.uri().path() {
        "/" => (StatusCode::OK, "text/plain", Body::from("Hello, world!\n")),
        "/echo" => (StatusCode::OK, "application/octet-stream", request.into_body()),
        _ => (StatusCode::NOT_FOUND, "text/plain", Body::from("not found\n")),
    };
    Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, kind)
        .body(body)
        .expect("the header is valid")
}
