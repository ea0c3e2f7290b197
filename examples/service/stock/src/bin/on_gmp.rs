//! The router on gmp, at the address in `LISTEN`.

#[gmp::main]
fn main() -> Result<(), stock::Error> {
    if let Some(subscriber) = stock::subscriber() {
        tracing::subscriber::set_global_default(gmp::compat::Subscriber::new(subscriber))?;
    }
    let router = gmp::block_on(stock::router())?;
    Ok(gmp::http::Server::tower(router).serve(gmp::net::TcpListener::bind(stock::setting("LISTEN")?)?)?)
}
