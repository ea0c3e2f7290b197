//! An HTTP reverse proxy for one backend.

mod support;

use gmp::http::header::{self, HeaderMap, HeaderName, HeaderValue};
use gmp::http::uri::{Authority, Scheme};
use gmp::http::{
    Body, Client, Method, Request, RequestBodyError, Response, Server, StatusCode, Upgrade, Upgraded, Uri,
    Version,
};
use gmp::sync::Context;
use std::io::{self, ErrorKind, Write};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use support::or_exit;

const USAGE: &str = "\
Usage: reverse_proxy [OPTIONS] LISTEN BACKEND

Forwards HTTP/1.0, 1.1 and 2 requests, and upgrades such as WebSocket, to one backend. Bodies stream both ways.
LISTEN is HOST:PORT, or a port on loopback. BACKEND is a URL, such as http://127.0.0.1:8080 or https://host/prefix.
A backend that fails gives a 502, and one that does not answer in time a 504.

  --timeout SECONDS          for the backend to begin its response (default 30)
  --idle-timeout SECONDS     ends a response or a tunnel in which nothing moves (default 300)
  --cert FILE --key FILE     speak TLS to clients, with this PEM certificate chain and key
  --drain-timeout SECONDS    how long requests may take after SIGTERM (default 30)

SIGTERM and SIGINT stop accepting and finish the requests under way; a second one ends the process at once.";

/// These describe one connection, and so are not passed on. Nor are those that `Connection` names.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// A request that has passed this many proxies is going round in a circle.
const MAX_HOPS: usize = 16;
const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");

struct Proxy {
    client: Client,
    scheme: Scheme,
    authority: Authority,
    /// Goes before each request's path.
    prefix: String,
    /// What clients speak to this proxy.
    own_scheme: &'static str,
    idle_timeout: Duration,
}

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let (timeout, idle_timeout) = (args.seconds("--timeout", 30.0), args.seconds("--idle-timeout", 300.0));
    let options = support::http::Options::take(&mut args);
    let operands = args.operands(2..=2);
    let (scheme, authority, prefix) =
        or_exit(format!("use the backend {}", operands[1]), parse_backend(&operands[1]));
    let client = Client::builder().response_timeout(timeout).read_timeout(idle_timeout).build();
    let own_scheme = if options.has_tls() { "https" } else { "http" };
    let proxy = Proxy { client, scheme, authority, prefix, own_scheme, idle_timeout };
    options.serve(Server::new(move |request| proxy.forward(request)).half_close(true), &operands[0]);
}

fn parse_backend(url: &str) -> Result<(Scheme, Authority, String), Box<dyn std::error::Error>> {
    let url: Uri = url.parse()?;
    match (url.scheme(), url.authority(), url.query()) {
        (Some(scheme), Some(authority), None) if [Scheme::HTTP, Scheme::HTTPS].contains(scheme) => {
            Ok((scheme.clone(), authority.clone(), url.path().trim_end_matches('/').into()))
        }
        _ => Err("it must be http://HOST[:PORT][/PREFIX], or the same with https".into()),
    }
}

impl Proxy {
    fn forward(&self, mut request: Request<Body>) -> Response<Body> {
        let Some(target) = self.target(&request) else { return refuse(StatusCode::BAD_REQUEST) };
        if let Some(response) = count_hop(&mut request) {
            return response;
        }
        let offered = requested_upgrade(request.headers());
        let from_client = offered.as_ref().and_then(|_| Upgrade::take(request.extensions_mut()));
        *request.body_mut() = without_hop_trailers(mem::take(request.body_mut()), request.headers());
        self.rewrite_headers(&mut request);
        if let Some(protocol) = offered.clone().filter(|_| from_client.is_some()) {
            ask_for_upgrade(request.headers_mut(), protocol);
        }
        (*request.uri_mut(), *request.version_mut()) = (target, Version::HTTP_11);

        // The request still carries its context, so the backend's call ends when the client leaves.
        let context = request.extensions().get::<Context>().cloned().unwrap_or_default();
        let mut response = match self.client.send(request) {
            Ok(response) => response,
            Err(error) if error.get_ref().is_some_and(|inner| inner.is::<RequestBodyError>()) => {
                let is_late = error.kind() == ErrorKind::TimedOut;
                return refuse(if is_late { StatusCode::REQUEST_TIMEOUT } else { StatusCode::BAD_REQUEST });
            }
            Err(error) => {
                if context.err().is_none() {
                    _ = writeln!(io::stderr(), "{}: {error}", self.authority);
                }
                let is_late = error.kind() == ErrorKind::TimedOut;
                return refuse(if is_late { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY });
            }
        };
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            // A 426 must name the protocols that it asks for.
            let is_asking = response.status() == StatusCode::UPGRADE_REQUIRED;
            let required = response.headers().get(header::UPGRADE).filter(|_| is_asking).cloned();
            *response.body_mut() = without_hop_trailers(mem::take(response.body_mut()), response.headers());
            remove_hop_by_hop(response.headers_mut());
            add_via(response.version(), response.headers_mut());
            if let Some(protocols) = required {
                ask_for_upgrade(response.headers_mut(), protocols);
            }
            return response;
        }
        let protocol =
            response.headers().get(header::UPGRADE).filter(|chosen| is_among(chosen, offered)).cloned();
        let (Some(protocol), Some(client), Some(backend)) =
            (protocol, from_client, Upgrade::take(response.extensions_mut()))
        else {
            return refuse(StatusCode::BAD_GATEWAY);
        };
        remove_hop_by_hop(response.headers_mut());
        add_via(response.version(), response.headers_mut());
        ask_for_upgrade(response.headers_mut(), protocol);
        let idle_timeout = self.idle_timeout;
        gmp::spawn(move || match (client.wait(), backend.wait()) {
            (Ok(client), Ok(backend)) => tunnel(&client, &backend, idle_timeout),
            (client, backend) => client.iter().chain(&backend).for_each(Upgraded::reset),
        });
        response
    }

    /// The request's path on the backend. Whatever host the client named, it goes to no other.
    fn target(&self, request: &Request<Body>) -> Option<Uri> {
        let path = request.uri().path_and_query().filter(|_| request.method() != Method::CONNECT)?;
        let path = match (&*self.prefix, path.path()) {
            ("", _) | (_, "*") => path.clone(),
            (_, segments) if segments.split('/').any(leaves_folder) => return None,
            (prefix, _) => format!("{prefix}{path}").try_into().ok()?,
        };
        Uri::builder()
            .scheme(self.scheme.clone())
            .authority(self.authority.clone())
            .path_and_query(path)
            .build()
            .ok()
    }

    fn rewrite_headers(&self, request: &mut Request<Body>) {
        let peer =
            request.extensions().get::<SocketAddr>().expect("the server gives the peer").ip().to_canonical();
        // HTTP/2 has the host in the URI.
        let host = request.uri().authority().and_then(|host| HeaderValue::try_from(host.as_str()).ok());
        let (version, headers) = (request.version(), request.headers_mut());
        let takes_trailers = tokens(headers, header::TE).any(|token| token.eq_ignore_ascii_case("trailers"));
        let host = host.or_else(|| headers.get(header::HOST).cloned());
        remove_hop_by_hop(headers);
        headers.remove(header::EXPECT); // this proxy has answered it
        if takes_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        add_via(version, headers);
        append(headers, X_FORWARDED_FOR, &peer.to_string());
        // A backend believes these, so none may come from the client. Of `X-Forwarded-For` it believes the last entry.
        let claims: Vec<_> = headers.keys().filter(|name| is_forwarding_claim(name)).cloned().collect();
        claims.iter().for_each(|name| _ = headers.remove(name));
        let node = if peer.is_ipv6() { format!("\"[{peer}]\"") } else { peer.to_string() };
        let mut forwarded = format!("for={node};proto={}", self.own_scheme);
        headers.insert(X_FORWARDED_PROTO, HeaderValue::from_static(self.own_scheme));
        if let Some(host) = host {
            // The server has checked it, so it has no quotes.
            forwarded += &format!(";host=\"{}\"", host.to_str().unwrap_or_default());
            headers.insert(X_FORWARDED_HOST, host.clone());
            headers.insert(header::HOST, host);
        }
        append(headers, header::FORWARDED, &forwarded);
    }
}

fn is_forwarding_claim(name: &HeaderName) -> bool {
    // Gateways such as CGI take `_` for `-`.
    let plain = name.as_str().replace('_', "-");
    name != X_FORWARDED_FOR
        && (plain.starts_with("x-forwarded-") || plain == "forwarded" || plain == "x-real-ip")
}

/// Counts `Max-Forwards` down (RFC 9110, 7.6.2). Returns this proxy's own answer if the request may go no further.
fn count_hop(request: &mut Request<Body>) -> Option<Response<Body>> {
    if tokens(request.headers(), header::VIA).count() >= MAX_HOPS {
        return Some(refuse(StatusCode::LOOP_DETECTED));
    }
    let left = request.headers().get(header::MAX_FORWARDS)?.to_str().ok()?.parse::<u64>().ok()?;
    match (request.method(), left) {
        (&Method::OPTIONS, 0) => return Some(Response::default()),
        (&Method::TRACE, 0) => return Some(refuse(StatusCode::NOT_IMPLEMENTED)),
        (&Method::OPTIONS | &Method::TRACE, _) => {
            _ = request.headers_mut().insert(header::MAX_FORWARDS, (left - 1).into())
        }
        _ => {}
    }
    None
}

/// Names this proxy, and the version in which the message came to it.
fn add_via(version: Version, headers: &mut HeaderMap) {
    let entry = match version {
        Version::HTTP_10 => "1.0 gmp",
        Version::HTTP_2 => "2 gmp",
        _ => "1.1 gmp",
    };
    append(headers, header::VIA, entry);
}

/// Whether a backend could take this segment of a path for `..`, and so serve something outside the prefix.
fn leaves_folder(segment: &str) -> bool {
    let decoded = segment.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
    decoded.split(['/', '\\', ';']).any(|part| part == "..")
}

fn refuse(status: StatusCode) -> Response<Body> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, "text/plain");
    response.body(format!("{status}\n").into()).expect("the header is valid")
}

/// The comma-separated words in all the fields of one name.
fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let words =
        headers.get_all(name).into_iter().flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
    words.filter_map(|word| str::from_utf8(word.trim_ascii()).ok())
}

fn remove_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| HOP_BY_HOP.contains(&name.as_str())) {
        return;
    }
    // Beside `Transfer-Encoding` a length means nothing, and must not come to mean something at the next hop.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let named: Vec<String> = tokens(headers, header::CONNECTION).map(String::from).collect();
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP) {
        headers.remove(name);
    }
}

/// What `Connection` names is for one hop as a trailer too (RFC 9110, 7.6.1). Only a chunked body has both.
fn without_hop_trailers(mut body: Body, headers: &HeaderMap) -> Body {
    let is_usual =
        |option: &&str| ["close", "keep-alive"].iter().any(|usual| option.eq_ignore_ascii_case(usual));
    let named: Vec<_> =
        tokens(headers, header::CONNECTION).filter(|option| !is_usual(option)).map(String::from).collect();
    if named.is_empty() || !headers.contains_key(header::TRANSFER_ENCODING) {
        return body;
    }
    Body::from_writer(move |out| {
        io::copy(&mut body, out)?;
        let mut trailers = body.trailers().cloned().unwrap_or_default();
        named.iter().for_each(|name| _ = trailers.remove(name));
        out.set_trailers(trailers);
        Ok(())
    })
}

/// Adds `last` to the list that the fields of one name make, and leaves a single field.
fn append(headers: &mut HeaderMap, name: HeaderName, last: &str) {
    let values: Vec<&[u8]> =
        headers.get_all(&name).iter().map(HeaderValue::as_bytes).chain([last.as_bytes()]).collect();
    let joined = HeaderValue::try_from(values.join(&b", "[..]));
    headers.insert(name, joined.expect("each part is a valid value"));
}

/// The protocol that the client wants to switch to. Not `h2c`: later requests would pass unseen through the tunnel.
fn requested_upgrade(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(header::UPGRADE)?;
    let is_asked = tokens(headers, header::CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"));
    let is_http2 = tokens(headers, header::UPGRADE).any(|token| token.eq_ignore_ascii_case("h2c"));
    (is_asked && !is_http2).then(|| protocol.clone())
}

/// Whether the backend has switched only to protocols that the client offered.
fn is_among(chosen: &HeaderValue, offered: Option<HeaderValue>) -> bool {
    let words = |value: &HeaderValue| -> Vec<_> {
        value
            .as_bytes()
            .split(|&byte| byte == b',')
            .map(|word| word.trim_ascii().to_ascii_lowercase())
            .collect()
    };
    offered.is_some_and(|offered| words(chosen).iter().all(|protocol| words(&offered).contains(protocol)))
}

fn ask_for_upgrade(headers: &mut HeaderMap, protocol: HeaderValue) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("upgrade"));
    headers.insert(header::UPGRADE, protocol);
}

/// Copies both ways until each side has ended. A failure of one side resets the other, and so does a whole
/// `idle_timeout` in which nothing moves.
fn tunnel(client: &Upgraded, backend: &Upgraded, idle_timeout: Duration) {
    let moved_at = gmp::sync::Mutex::new(Instant::now());
    let reset_both = || [client, backend].into_iter().for_each(Upgraded::reset);
    // Returns whether all was delivered.
    let copy = |mut from: &Upgraded, mut to: &Upgraded| {
        from.set_read_timeout(Some(idle_timeout));
        to.set_write_timeout(Some(idle_timeout));
        let mut buffer = vec![0; 16 << 10];
        loop {
            match io::Read::read(&mut from, &mut buffer) {
                Ok(0) => return to.shutdown().is_ok(),
                // After a failed write, the other direction still delivers what `to` has sent.
                Ok(count) if to.write_all(&buffer[..count]).is_err() => return false,
                Ok(_) => *moved_at.lock().unwrap() = Instant::now(),
                Err(error)
                    if error.kind() == ErrorKind::TimedOut
                        && moved_at.lock().unwrap().elapsed() < idle_timeout => {}
                Err(_) => {
                    reset_both();
                    return false;
                }
            }
        }
    };
    gmp::scope(|scope| {
        let upstream = scope.spawn(|| copy(client, backend));
        if !(copy(backend, client) & upstream.join().unwrap_or(false)) {
            reset_both();
        }
    });
}
