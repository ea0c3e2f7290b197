//! `http_hyper [BACKEND]`: a server, or a proxy, on hyper and tokio at their leanest: HTTP/1 only, and no timeouts.

use compare_http::{BACKEND_REQUESTS, backend, greeting, redirect, remove_hop_by_hop};
use http::Request;
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioIo};
use std::convert::Infallible;
use std::io;
use tokio::net::TcpSocket;
use tokio::sync::Semaphore;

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
        let client = Client::builder(TokioExecutor::new()).build(connector);
        &*Box::leak(Box::new((backend, client, Semaphore::new(BACKEND_REQUESTS))))
    });
    loop {
        let (stream, peer) = listener.accept().await?;
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(stream);
        let Some((backend, client, places)) = proxy else {
            let greet = service_fn(|_| async { Ok::<_, Infallible>(greeting::<Full<Bytes>>()) });
            tokio::spawn(http1::Builder::new().serve_connection(stream, greet));
            continue;
        };
        let forward = service_fn(move |mut request: Request<Incoming>| async move {
            redirect(&mut request, backend, peer);
            let _place = places.acquire().await;
            let mut response = client.request(request).await.unwrap();
            remove_hop_by_hop(response.headers_mut());
            Ok::<_, Infallible>(response)
        });
        tokio::spawn(http1::Builder::new().serve_connection(stream, forward));
    }
}
