//! `http_gmp [BACKEND]`: a server, or a proxy, with gmp's defaults: virtual threads, and every limit and timeout.

use compare_http::{BACKEND_REQUESTS, backend, greeting, redirect, remove_hop_by_hop};
use gmp::http::{Body, Client, Response, serve};
use gmp::net::TcpListener;
use gmp::sync::Semaphore;
use std::net::SocketAddr;

#[gmp::main]
fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    println!("{}", listener.local_addr()?);
    let Some(backend) = backend() else { return serve(listener, |_| greeting()) };
    let (client, places) = (Client::new(), Semaphore::new(BACKEND_REQUESTS));
    serve(listener, move |mut request| {
        let peer = *request.extensions().get::<SocketAddr>().unwrap();
        redirect(&mut request, &backend, peer);
        let _place = places.acquire();
        // It fails when the load ends, and its client leaves.
        let failure = |_| Response::builder().status(502).body(Body::empty()).unwrap();
        let mut response = client.send(request).unwrap_or_else(failure);
        remove_hop_by_hop(response.headers_mut());
        response
    })
}
