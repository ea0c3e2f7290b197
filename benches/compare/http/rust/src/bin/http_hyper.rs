//! `http_hyper [BACKEND]`: a server, or a proxy, on hyper and tokio, for HTTP/1 only.
//!
//! It has gmp's default timeouts for a request's head, for a write and for connecting. hyper's timer for the head also
//! runs while a connection is idle, and no request here has a body to time out.

use compare_http::{BACKEND_REQUESTS, backend, greeting, redirect, remove_hop_by_hop};
use http::Request;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use std::convert::Infallible;
use std::io;
use std::time::Duration;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;

const HEADER_TIMEOUT: Duration = Duration::from_secs(10);
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> io::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(runtime.spawn(serve()))?
}

async fn serve() -> io::Result<()> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    println!("{}", listener.local_addr()?);
    let proxy = backend().map(|backend| {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let client = Client::builder(TokioExecutor::new()).build(connector);
        &*Box::leak(Box::new((backend, client, Semaphore::new(BACKEND_REQUESTS))))
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    loop {
        let (stream, peer) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(WRITE_TIMEOUT));
        let stream = TokioIo::new(stream);
        let Some((backend, client, places)) = proxy else {
            let greet = service_fn(|_| async { Ok::<_, Infallible>(greeting::<Full<Bytes>>()) });
            tokio::spawn(server.serve_connection(Box::pin(stream), greet));
            continue;
        };
        let forward = service_fn(move |mut request: Request<Incoming>| async move {
            redirect(&mut request, backend, peer);
            let _place = places.acquire().await;
            let mut response = client.request(request).await.unwrap();
            remove_hop_by_hop(response.headers_mut());
            Ok::<_, Infallible>(response)
        });
        tokio::spawn(server.serve_connection(Box::pin(stream), forward));
    }
}
