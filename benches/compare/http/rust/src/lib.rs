//! The work that both Rust contenders do for a request. `../go/main.go` does the same.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::{Authority, Scheme};
use http::{Request, Response, Uri};
use std::net::SocketAddr;

/// The body of every response.
pub const GREETING: &str = "Hello, world!\n";
/// The most requests that a proxy has at its backend, which keeps its descriptors near its clients' number.
pub const BACKEND_REQUESTS: usize = 1000;

/// The backend that the command line names, if the program is to be a proxy.
pub fn backend() -> Option<Authority> {
    std::env::args().nth(1).map(|address| address.parse().expect("HOST:PORT"))
}

/// A server's response.
pub fn greeting<B: From<&'static str>>() -> Response<B> {
    let mut response = Response::new(GREETING.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// Makes a client's request into one for `backend`.
pub fn redirect<B>(request: &mut Request<B>, backend: &Authority, peer: SocketAddr) {
    const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
    let mut target = std::mem::take(request.uri_mut()).into_parts();
    (target.scheme, target.authority) = (Some(Scheme::HTTP), Some(backend.clone()));
    *request.uri_mut() = Uri::from_parts(target).unwrap();
    remove_hop_by_hop(request.headers_mut());
    request.headers_mut().insert(X_FORWARDED_FOR, peer.ip().to_string().try_into().unwrap());
}

/// Removes the headers that describe one connection.
pub fn remove_hop_by_hop(headers: &mut HeaderMap) {
    for name in [header::CONNECTION, header::TE, header::TRANSFER_ENCODING, header::UPGRADE] {
        headers.remove(name);
    }
}
