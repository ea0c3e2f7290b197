//! Callers of an HTTP server in this process, which answers none of them until it has heard from all.

use crate::crowd::{CALLERS, wait_at_once};
use gmp::http::Response;
use gmp::sync::Context;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

/// `get` fetches a path from an address. The answer is the path.
fn call_with(get: impl Fn(SocketAddr, &str) -> String + Sync) {
    let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (held, release) = Context::background().with_cancel();
    let arrived = Arc::new(AtomicUsize::new(0));
    let counter = arrived.clone();
    gmp::spawn(move || {
        gmp::http::serve(listener, move |request| {
            counter.fetch_add(1, SeqCst);
            _ = held.done().recv();
            Response::new(request.uri().path().to_owned().into())
        })
    });
    let call = |number| {
        let path = format!("/{number}");
        assert_eq!(get(address, &path), path);
    };
    wait_at_once(CALLERS, call, || arrived.load(SeqCst), || release.cancel());
}

pub fn ureq() {
    let agent = ureq::agent();
    call_with(|address, path| {
        agent.get(format!("http://{address}{path}")).call().unwrap().body_mut().read_to_string().unwrap()
    });
}

pub fn reqwest() {
    let client = reqwest::blocking::Client::new();
    call_with(|address, path| client.get(format!("http://{address}{path}")).send().unwrap().text().unwrap());
}

pub fn libcurl() {
    call_with(|address, path| {
        let (mut handle, mut body) = (curl::easy::Easy::new(), Vec::new());
        handle.url(&format!("http://{address}{path}")).unwrap();
        let mut transfer = handle.transfer();
        transfer.write_function(|bytes| Ok(std::io::Write::write(&mut body, bytes).unwrap())).unwrap();
        transfer.perform().unwrap();
        drop(transfer);
        String::from_utf8(body).unwrap()
    });
}

/// Each has a current-thread runtime, and uses its timer and its sockets.
pub fn tokio() {
    call_with(|address, path| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
            let mut response = String::new();
            stream.read_to_string(&mut response).await.unwrap();
            response.split_once("\r\n\r\n").unwrap().1.to_owned()
        })
    });
}
