use crate_servers::{address, number_in};

#[cfg_attr(feature = "gmp", gmp::main(intercept_threads = true))]
fn main() {
    for request in tiny_http::Server::http(address()).unwrap().incoming_requests() {
        let answer = tiny_http::Response::from_string((2 * number_in(request.url())).to_string());
        request.respond(answer).unwrap();
    }
}
