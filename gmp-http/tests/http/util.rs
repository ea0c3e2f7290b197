//! A server on loopback, and ways to talk to it.

use gmp::JoinHandle;
use gmp::http::{Body, Client, ClientBuilder, Request, Response, Server, Version, request, tls};
use gmp::net::{TcpListener, TcpStream};
use gmp::sync::{Cancel, Context};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

/// A timeout that a test waits out.
pub const SHORT: Duration = Duration::from_millis(300);

pub const HTTP2_PREFACE: &str = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub const HTTP2_PING: &[u8] = b"\0\0\x08\x06\0\0\0\0\0anything";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http1,
    Http2,
    Http1OverTls,
    Http2OverTls,
}

/// Runs `test` once in each protocol, in a goroutine.
pub fn in_each_protocol(test: impl Fn(Protocol) + Send + Sync) {
    use Protocol::*;
    for protocol in [Http1, Http2, Http1OverTls, Http2OverTls] {
        println!("{protocol:?}");
        crate::support::run(2, || test(protocol));
    }
}

/// The PEM certificate and key of `127.0.0.1`.
pub static IDENTITY: LazyLock<(String, String)> = LazyLock::new(|| {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    (made.cert.pem(), made.signing_key.serialize_pem())
});

pub struct Running {
    pub address: SocketAddr,
    pub stop: Cancel,
    pub serving: JoinHandle<io::Result<()>>,
    pub client: Client,
    protocol: Protocol,
}

impl Protocol {
    pub fn has_tls(self) -> bool {
        matches!(self, Self::Http1OverTls | Self::Http2OverTls)
    }

    pub fn version(self) -> Version {
        if matches!(self, Self::Http2 | Self::Http2OverTls) { Version::HTTP_2 } else { Version::HTTP_11 }
    }

    pub fn client(self) -> ClientBuilder {
        let mut config = tls::client_config(IDENTITY.0.as_bytes()).unwrap();
        if self == Self::Http1OverTls {
            config.alpn_protocols = vec![b"http/1.1".into()];
        }
        Client::builder().tls(config)
    }

    pub fn start(self, mut server: Server) -> Running {
        if self.has_tls() {
            server = server.tls(tls::server_config(IDENTITY.0.as_bytes(), IDENTITY.1.as_bytes()).unwrap());
        }
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, (running, stop)) =
            (listener.local_addr().unwrap(), Context::background().with_cancel());
        let serving = gmp::spawn(move || server.until(&running).serve(listener));
        Running { address, stop, serving, client: self.client().build(), protocol: self }
    }
}

impl Running {
    /// Over TLS, it is left to ALPN to choose HTTP/2.
    pub fn request(&self, path: &str) -> request::Builder {
        let (scheme, version) = if self.protocol.has_tls() {
            ("https", Version::HTTP_11)
        } else {
            ("http", self.protocol.version())
        };
        Request::builder().uri(format!("{scheme}://{}{path}", self.address)).version(version)
    }

    pub fn get(&self, path: &str) -> io::Result<Response<Body>> {
        self.client.send(self.request(path).body(Body::empty()).unwrap())
    }

    pub fn post(&self, path: &str, body: impl Into<Body>) -> io::Result<Response<Body>> {
        self.client.send(self.request(path).method("POST").body(body.into()).unwrap())
    }

    /// A connection on which `text` has been sent.
    pub fn raw(&self, text: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.address).unwrap();
        stream.write_all(text.as_bytes()).unwrap();
        stream
    }
}

pub fn hello() -> Server {
    Server::new(|_| Response::new("hello".into()))
}

pub fn echo() -> Server {
    Server::new(|request| Response::new(request.into_body()))
}

#[track_caller]
pub fn text(response: io::Result<Response<Body>>) -> String {
    io::read_to_string(response.unwrap().into_body()).unwrap()
}

pub fn context_of(request: &Request<Body>) -> Context {
    request.extensions().get::<Context>().unwrap().clone()
}

/// Reads up to and including `end`.
#[track_caller]
pub fn read_until(mut stream: impl Read, end: &str) -> String {
    let mut seen = Vec::new();
    while !seen.ends_with(end.as_bytes()) {
        let mut byte = [0];
        let read = stream.read_exact(&mut byte);
        assert!(read.is_ok(), "{read:?} after {:?}", String::from_utf8_lossy(&seen));
        seen.extend(byte);
    }
    String::from_utf8_lossy(&seen).into()
}

/// A server that gives each connection in turn to `script`. Returns its URL.
pub fn scripted(script: impl Fn(TcpStream) + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    gmp::spawn(move || listener.incoming().flatten().for_each(script));
    url
}

pub fn random_bytes(count: usize) -> Vec<u8> {
    let mut bytes = vec![0; count];
    fastrand::Rng::with_seed(count as u64).fill(&mut bytes);
    bytes
}

/// An HTTP/2 client that does nothing by itself, with `window` bytes of room for each response.
pub fn raw_http2(address: SocketAddr, window: u32) -> h2::client::SendRequest<gmp::http::Bytes> {
    let stream = gmp::compat::Async::new(TcpStream::connect(address).unwrap());
    let (sender, connection) =
        gmp::block_on(h2::client::Builder::new().initial_window_size(window).handshake(stream)).unwrap();
    gmp::spawn_future(connection);
    sender
}

/// The results of `count` calls that run at once.
pub fn at_once<T: Send>(count: usize, call: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let call = &call;
    gmp::scope(|scope| {
        let calls: Vec<_> = (0..count).map(|n| scope.spawn(move || call(n))).collect();
        calls.into_iter().map(|call| call.join().unwrap()).collect()
    })
}

pub fn within(limit: Duration) -> Context {
    Context::background().with_timeout(limit).0
}
