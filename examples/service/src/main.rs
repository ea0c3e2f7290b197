//! A shop's product pages, from PostgreSQL, Redis and three other HTTP services.
//!
//! Each request has a virtual thread, and every client is an ordinary blocking crate. docs/tutorial.md explains it,
//! and scripts/service runs it.

#![forbid(unsafe_code)]

mod error;
mod store;
mod upstream;

use error::Error;
use gmp::http::{Body, Method, Request, Response, Server, StatusCode};
use gmp::signal::{self, SIGINT, SIGTERM};
use gmp::sync::Context;
use std::process::ExitCode;
use std::time::Duration;
use store::Store;
use upstream::Upstream;

const USAGE: &str = "\
Usage: service

Answers GET /products/ID/stock, /products/ID/rating, /products/ID/delivery and /stats. Its settings are variables:

  LISTEN          the address to serve (default 127.0.0.1:8080)
  DATABASE_URL    PostgreSQL, with a table products (id integer, name text)
  REDIS_URL       Redis
  UPSTREAM_URL    an HTTP server that answers /stock/ID, /rating/ID and /delivery/ID
  TIMEOUT         the seconds that a request waits for a connection, or for an answer (default 5)";

struct Shop {
    store: Store,
    upstream: Upstream,
}

#[gmp::main]
fn main() -> ExitCode {
    if std::env::args().len() > 1 {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("service: {error}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<(), Box<dyn std::error::Error>> {
    let subscriber = tracing_subscriber::fmt().with_target(false).finish();
    tracing::subscriber::set_global_default(gmp::compat::Subscriber::new(subscriber))?;

    let seconds =
        setting("TIMEOUT").map_or(Ok(5), |text| text.parse::<std::num::NonZeroU32>().map(u32::from));
    let timeout = Duration::from_secs(seconds.map_err(|error| format!("TIMEOUT: {error}"))?.into());
    let shop = Shop {
        store: Store::connect(&setting("DATABASE_URL")?, &setting("REDIS_URL")?, timeout)?,
        upstream: Upstream::new(setting("UPSTREAM_URL")?, timeout)?,
    };

    let (running, stop) = Context::background().with_cancel();
    let signals = signal::notify(&[SIGINT, SIGTERM])?;
    gmp::spawn(move || {
        _ = signals.recv();
        stop.cancel();
    });

    let address = setting("LISTEN").unwrap_or("127.0.0.1:8080".into());
    let listener = gmp::net::TcpListener::bind(&address).map_err(|error| format!("{address}: {error}"))?;
    tracing::info!("listening on {}", listener.local_addr()?);
    Ok(Server::new(move |request| shop.handle(&request)).until(&running).serve(listener)?)
}

fn setting(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|error| format!("{name}: {error} (see --help)"))
}

impl Shop {
    #[tracing::instrument(name = "request", skip_all, fields(path = request.uri().path()))]
    fn handle(&self, request: &Request<Body>) -> Response<Body> {
        tracing::info!("started");
        let (status, text) = match self.route(request) {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => {
                tracing::warn!("{error}");
                (error.status(), format!("{error}\n"))
            }
        };
        let response = Response::builder().status(status).header("content-type", "text/plain; charset=utf-8");
        response.body(text.into()).expect("the header is valid")
    }

    fn route(&self, request: &Request<Body>) -> Result<String, Error> {
        let path: Vec<_> = request.uri().path().split('/').skip(1).collect();
        let (id, topic) = match (request.method(), &path[..]) {
            (&Method::GET, ["products", id, topic]) => (id.parse().map_err(|_| Error::NotFound)?, *topic),
            (&Method::GET, ["stats"]) => return Ok(format!("{:#?}\n", gmp::stats())),
            _ => return Err(Error::NotFound),
        };
        let ask = match topic {
            "stock" => Upstream::stock,
            "rating" => Upstream::rating,
            "delivery" => Upstream::delivery,
            _ => return Err(Error::NotFound),
        };
        let name = self.store.name(id)?;
        let views = self.store.count_view(id)?;
        let answer = ask(&self.upstream, id)?;
        Ok(format!("name: {name}\nviews: {views}\n{topic}: {answer}\n"))
    }
}
