//! The router on tokio and axum's own server, at the address in `LISTEN`. It is the benchmark's yardstick.

fn main() -> Result<(), stock::Error> {
    stock::subscriber().map(tracing::subscriber::set_global_default).transpose()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        let service = stock::router().await?.into_make_service();
        Ok(axum::serve(tokio::net::TcpListener::bind(stock::setting("LISTEN")?).await?, service).await?)
    })
}
