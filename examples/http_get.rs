//! Fetches URLs with gmp's HTTP client.

mod support;

use gmp::http::{Body, Client, Request, Version};
use gmp::sync::Context;
use std::io;
use support::or_exit;

const USAGE: &str = "\
Usage: http_get [OPTIONS] URL...

Fetches each URL in turn, on one connection for each host. Bodies go to stdout, and status lines to stderr.
Certificates are verified against the system's roots, or those in the file that SSL_CERT_FILE names.

  --timeout SECONDS    for each URL, from the lookup to the last byte (default 60)
  --http2 true         speak HTTP/2 even without TLS";

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let timeout = args.seconds("--timeout", 60.0);
    let version = if args.option("--http2", false) { Version::HTTP_2 } else { Version::HTTP_11 };
    let client = Client::new();
    for url in args.operands(1..) {
        let (context, _) = Context::background().with_timeout(timeout);
        let request = Request::get(&url).version(version).extension(context).body(Body::empty());
        let response = or_exit(format!("get {url}"), client.send(or_exit(format!("use {url}"), request)));
        eprintln!("{:?} {}", response.version(), response.status());
        or_exit(format!("copy {url}"), io::copy(&mut response.into_body(), &mut io::stdout()));
    }
}
