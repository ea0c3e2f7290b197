//! A shop's product pages, from PostgreSQL, Redis and three other HTTP services.
//!
//! axum routes each request to a plain function on a virtual thread, and every client is an ordinary blocking crate.
//! docs/tutorial.md explains it, and scripts/service runs it.

#![forbid(unsafe_code)]

mod error;
mod store;
mod upstream;

use axum::extract::{Extension, Path, State};
use axum::{Router, routing::get};
use error::Error;
use gmp::http::{Server, StatusCode, Uri, blocking};
use gmp::signal::{self, SIGINT, SIGTERM};
use gmp::sync::Context;
use std::num::NonZeroU32;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;
use store::Store;
use tower_http::timeout::TimeoutLayer;
use upstream::Upstream;

const USAGE: &str = "\
Usage: service

Answers GET /products/ID/stock, /products/ID/rating, /products/ID/delivery and /stats. Its settings are variables:

  LISTEN          the address to serve (default 127.0.0.1:8080)
  DATABASE_URL    PostgreSQL, with a table products (id integer, name text)
  REDIS_URL       Redis
  UPSTREAM_URL    an HTTP server that answers /stock/ID, /rating/ID and /delivery/ID
  TIMEOUT         the seconds that a request waits for a connection, or for an answer (default 5)
  DEADLINE        the seconds that a whole request may take, before it gets a 504 (default 15)";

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

    let (timeout, deadline) = (seconds("TIMEOUT", 5)?, seconds("DEADLINE", 15)?);
    let shop = Shop {
        store: Store::connect(&setting("DATABASE_URL")?, &setting("REDIS_URL")?, timeout)?,
        upstream: Upstream::new(setting("UPSTREAM_URL")?, timeout)?,
    };
    let router = Router::new()
        .route("/products/{id}/{topic}", get(blocking(product)))
        .route("/stats", get(async || format!("{:#?}\n", gmp::stats())))
        .fallback(async || Error::NotFound)
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, deadline))
        .with_state(Arc::new(shop));

    let (running, stop) = Context::background().with_cancel();
    let signals = signal::notify(&[SIGINT, SIGTERM])?;
    gmp::spawn(move || {
        _ = signals.recv();
        stop.cancel();
    });

    let address = setting("LISTEN").unwrap_or("127.0.0.1:8080".into());
    let listener = gmp::net::TcpListener::bind(&address).map_err(|error| format!("{address}: {error}"))?;
    tracing::info!("listening on {}", listener.local_addr()?);
    Ok(Server::tower(router).until(&running).serve(listener)?)
}

fn setting(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|error| format!("{name}: {error} (see --help)"))
}

fn seconds(name: &str, default: u32) -> Result<Duration, String> {
    let seconds = setting(name).map_or(Ok(default), |text| text.parse::<NonZeroU32>().map(u32::from));
    Ok(Duration::from_secs(seconds.map_err(|error| format!("{name}: {error}"))?.into()))
}

#[tracing::instrument(name = "request", skip_all, fields(path = uri.path()), err(level = "warn"))]
fn product(
    State(shop): State<Arc<Shop>>,
    Path((id, topic)): Path<(i32, String)>,
    Extension(context): Extension<Context>,
    uri: Uri,
) -> Result<String, Error> {
    tracing::info!("started");
    let ask = match &*topic {
        "stock" => Upstream::stock,
        "rating" => Upstream::rating,
        "delivery" => Upstream::delivery,
        _ => return Err(Error::NotFound),
    };
    let name = shop.store.name(id)?;
    // The context ends at the deadline, or when the client leaves. Nobody would see this view.
    if context.err().is_some() {
        return Err(Error::GivenUp);
    }
    let views = shop.store.count_view(id)?;
    let answer = ask(&shop.upstream, &context, id)?;
    Ok(format!("name: {name}\nviews: {views}\n{topic}: {answer}\n"))
}
