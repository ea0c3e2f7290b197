//! A gRPC service with tonic, whose methods block.

#[path = "../support/mod.rs"]
mod support;

#[allow(clippy::all, reason = "tonic generates it")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/example.Greeter.rs"));
}

use generated::greeter_server::{Greeter, GreeterServer};
use gmp::http::Server;
use std::time::Duration;
use tonic::codegen::BoxStream;
use tonic::codegen::tokio_stream::StreamExt;
use tonic::{Request, Response, Status, Streaming};

const USAGE: &str = "\
Usage: tonic_grpc [OPTIONS] [ADDRESS]

Serves greeter.proto. ADDRESS is HOST:PORT, or a port on loopback (default 127.0.0.1:50051). In its folder, try:

  grpcurl -plaintext -proto greeter.proto -d '{\"name\": \"Ada\"}' 127.0.0.1:50051 example.Greeter/Greet

  --cert FILE --key FILE     speak TLS, with this PEM certificate chain and key
  --drain-timeout SECONDS    how long requests may take after SIGTERM (default 30)";

const LONGEST_DELAY: Duration = Duration::from_secs(10);

/// A message of `greeter.proto`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Person {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(uint32, tag = "2")]
    delay_ms: u32,
}

/// A message of `greeter.proto`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Greeting {
    #[prost(string, tag = "1")]
    text: String,
}

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let options = support::http::Options::take(&mut args);
    // A client of a stream may be silent for a long time.
    let server = Server::tower(GreeterServer::new(Service)).read_timeout(Duration::from_secs(300));
    options.serve(server, &args.address("127.0.0.1:50051"));
}

/// Stands for any blocking work, such as a query. It holds up no other call.
fn greet(person: Person) -> Result<Greeting, Status> {
    let delay = Duration::from_millis(person.delay_ms.into());
    if person.name.is_empty() || delay > LONGEST_DELAY {
        return Err(Status::invalid_argument(format!(
            "give a name, and a delay of at most {LONGEST_DELAY:?}"
        )));
    }
    gmp::sleep(delay);
    Ok(Greeting { text: format!("Hello, {}!", person.name) })
}

struct Service;

#[tonic::async_trait]
impl Greeter for Service {
    async fn greet(&self, request: Request<Person>) -> Result<Response<Greeting>, Status> {
        greet(request.into_inner()).map(Response::new)
    }

    type GreetEachStream = BoxStream<Greeting>;

    async fn greet_each(
        &self,
        request: Request<Streaming<Person>>,
    ) -> Result<Response<Self::GreetEachStream>, Status> {
        Ok(Response::new(Box::pin(request.into_inner().map(|person| greet(person?)))))
    }
}
