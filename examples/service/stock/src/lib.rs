//! A router on axum, sqlx and reqwest. Nothing here knows of gmp: `bin` serves it on gmp and on tokio.
//!
//! It takes `DATABASE_URL`, `UPSTREAM_URL` and `TIMEOUT` from the environment, as the service beside it does.

#![forbid(unsafe_code)]

use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};
use axum::{Router, routing::get};
use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgPool, PgPoolOptions};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tower_http::timeout::TimeoutLayer;

pub type Error = Box<dyn std::error::Error>;
type Answer = Result<String, StatusCode>;

const POOL_SIZE: u32 = 16;
const MAX_CALLS: usize = 128;

struct Shop {
    database: PgPool,
    client: reqwest::Client,
    calls: Semaphore,
    upstream: String,
}

pub fn setting(name: &str) -> Result<String, String> {
    std::env::var(name).map_err(|error| format!("{name}: {error}"))
}

pub async fn router() -> Result<Router, Error> {
    let timeout = Duration::from_secs(setting("TIMEOUT").map_or(Ok(5), |text| text.parse())?);
    let pool = PgPoolOptions::new().max_connections(POOL_SIZE).acquire_timeout(timeout);
    // In a crowd, waits are expected to be long, and are not worth a warning.
    let options = setting("DATABASE_URL")?.parse::<PgConnectOptions>()?.disable_statement_logging();
    let database = pool.acquire_slow_threshold(timeout).connect_with(options).await?;
    let (client, calls) = (reqwest::Client::new(), Semaphore::new(MAX_CALLS));
    let name = async |State(shop): State<Arc<Shop>>, Path(id)| shop.name(id).await;
    let proxied =
        async |State(shop): State<Arc<Shop>>, Path::<i32>(id)| shop.ask(&format!("/stock/{id}")).await;
    Ok(Router::new()
        .route("/plain", get(async || "Hello, world!\n"))
        .route("/names/{id}", get(name))
        .route("/proxied/{id}", get(proxied))
        .route("/products/{id}/{topic}", get(product))
        .layer(TimeoutLayer::with_status_code(StatusCode::GATEWAY_TIMEOUT, timeout))
        .with_state(Arc::new(Shop { database, client, calls, upstream: setting("UPSTREAM_URL")? })))
}

/// Logs a request that is dropped before its end.
struct Unfinished;

impl Drop for Unfinished {
    fn drop(&mut self) {
        tracing::info!("left");
    }
}

#[tracing::instrument(name = "request", skip_all, fields(path = uri.path()))]
async fn product(State(shop): State<Arc<Shop>>, Path((id, topic)): Path<(i32, String)>, uri: Uri) -> Answer {
    tracing::info!("started");
    let unfinished = Unfinished;
    let page = async {
        let name = shop.name(id).await?;
        let answer = shop.ask(&format!("/{topic}/{id}")).await?;
        Ok(format!("name: {name}\n{topic}: {answer}\n"))
    };
    let page = page.await;
    std::mem::forget(unfinished);
    page
}

impl Shop {
    #[tracing::instrument(skip(self))]
    async fn name(&self, id: i32) -> Answer {
        let query = sqlx::query_scalar("SELECT name FROM products WHERE id = $1").bind(id);
        let name =
            query.fetch_optional(&self.database).await.map_err(failed(StatusCode::SERVICE_UNAVAILABLE))?;
        let name: String = name.ok_or(StatusCode::NOT_FOUND)?;
        tracing::info!(name, "found");
        Ok(name)
    }

    #[tracing::instrument(skip(self))]
    async fn ask(&self, path: &str) -> Answer {
        let _permit = self.calls.acquire().await;
        let get = async {
            self.client.get(format!("{}{path}", self.upstream)).send().await?.error_for_status()?.text().await
        };
        let answer = get.await.map_err(failed(StatusCode::BAD_GATEWAY))?;
        tracing::info!(answer, "answered");
        Ok(answer)
    }
}

fn failed<E: std::fmt::Debug>(status: StatusCode) -> impl Fn(E) -> StatusCode {
    move |error| {
        tracing::warn!(?error, "failed");
        status
    }
}

/// The logger, unless `QUIET` is set.
pub fn subscriber() -> Option<impl tracing::Subscriber + Send + Sync> {
    setting("QUIET").is_err().then(|| tracing_subscriber::fmt().with_target(false).finish())
}
