use crate_servers::{address, number_in};

#[cfg_attr(feature = "gmp", gmp::main(intercept_threads = true))]
fn main() {
    rouille::start_server(address(), |request| rouille::Response::text((2 * number_in(&request.url())).to_string()));
}
