use crate_servers::{address, converse};

#[cfg_attr(feature = "gmp", gmp::main(intercept_threads = true))]
fn main() {
    let (listener, pool) = (std::net::TcpListener::bind(address()).unwrap(), threadpool::ThreadPool::new(2048));
    for stream in listener.incoming() {
        pool.execute(|| _ = converse(stream.unwrap(), |number| 2 * number));
    }
}
