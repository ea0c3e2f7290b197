//! WebSocket over TLS with unmodified rustls and tungstenite, and a goroutine per connection.
//!
//! Both libraries are blocking and take any `Read + Write`. Neither knows about gmp.

mod support;

use gmp::go;
use gmp::net::{SocketAddr, TcpListener, TcpStream};
use gmp::sync::Barrier;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};
use support::or_exit;
use tungstenite::protocol::{WebSocket, WebSocketConfig};
use tungstenite::{Error, Message};

const USAGE: &str = "\
Usage: tls_websocket [--clients N] [--messages N]
       tls_websocket ADDR

Without ADDR: starts a wss:// echo server on loopback, connects all the clients (default 200), has
each exchange its messages (default 50), checks every reply, and prints the runtime's counters.
With ADDR (HOST:PORT or a port): only serves. The certificate is self-signed and made at the start.";

const PATIENCE: Duration = Duration::from_secs(60);

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Client = WebSocket<StreamOwned<ClientConnection, TcpStream>>;

#[gmp::main]
fn main() {
    let mut args = support::Args::new(USAGE);
    let clients = args.option("--clients", const { NonZero::new(200).unwrap() }).get();
    let messages = args.option("--messages", 50);
    let address = args.operands(..=1).pop();

    let (server_tls, client_tls) = or_exit("set up TLS", configure());
    let listener = support::listen(address.as_deref().unwrap_or("127.0.0.1:0"));
    let demo_address = or_exit("find the address", listener.local_addr());
    let server = go!(serve(listener, server_tls));
    match address {
        Some(_) => server.join().expect("the server does not panic"),
        None => or_exit("finish the demo", demo(demo_address, &client_tls, clients, messages)),
    }
}

/// A server with a fresh certificate for `localhost`, and a client that trusts only that.
fn configure() -> Result<(Arc<ServerConfig>, Arc<ClientConfig>)> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    let chain = vec![identity.cert.der().clone()];
    #[allow(deprecated, reason = "ring builds quickly; for post-quantum key exchange, use aws-lc-rs")]
    let ring = Arc::new(rustls::crypto::ring::default_provider());
    let server = ServerConfig::builder_with_provider(ring.clone()).with_safe_default_protocol_versions()?;
    let server = server.with_no_client_auth().with_single_cert(chain, key.into())?;
    let client = ClientConfig::builder_with_provider(ring).with_safe_default_protocol_versions()?;
    let client = client.with_root_certificates(roots).with_no_client_auth();
    Ok((server.into(), client.into()))
}

fn limits() -> Option<WebSocketConfig> {
    let config = WebSocketConfig::default().read_buffer_size(4096);
    Some(config.max_message_size(Some(1 << 20)).max_frame_size(Some(1 << 20)))
}

fn serve(listener: TcpListener, tls: Arc<ServerConfig>) {
    support::serve(listener, move |conn| echo(conn, tls.clone()).map_err(std::io::Error::other));
}

fn echo(conn: TcpStream, tls: Arc<ServerConfig>) -> Result<()> {
    conn.set_deadline(Some(Instant::now() + PATIENCE))?;
    let stream = StreamOwned::new(ServerConnection::new(tls)?, conn);
    let mut socket = tungstenite::accept_with_config(stream, limits())?;
    loop {
        socket.get_ref().sock.set_deadline(Some(Instant::now() + PATIENCE))?;
        match socket.read() {
            Ok(message) if message.is_text() || message.is_binary() => socket.send(message)?,
            Ok(_) => {}
            Err(Error::ConnectionClosed) => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

fn demo(address: SocketAddr, tls: &Arc<ClientConfig>, clients: usize, messages: usize) -> Result<()> {
    let (start, all_connected) = (Instant::now(), &Barrier::new(clients));
    gmp::scope(|s| {
        let client = |id| {
            s.spawn(move || {
                let socket = connect(address, tls.clone());
                all_connected.wait();
                talk(socket?, id, messages)
            })
        };
        let running: Vec<_> = (0..clients).map(client).collect();
        running.into_iter().try_for_each(|client| client.join().expect("a client does not panic"))
    })?;
    println!("{clients} clients at once each had {messages} messages echoed, in {:.2?}", start.elapsed());
    println!("{:?}", gmp::stats());
    Ok(())
}

fn connect(address: SocketAddr, tls: Arc<ClientConfig>) -> Result<Client> {
    let conn = TcpStream::connect(address)?;
    conn.set_nodelay(true)?;
    conn.set_read_timeout(Some(PATIENCE))?;
    let stream = StreamOwned::new(ClientConnection::new(tls, "localhost".try_into()?)?, conn);
    let url = format!("wss://localhost:{}/", address.port());
    Ok(tungstenite::client::client_with_config(url, stream, limits())?.0)
}

fn talk(mut socket: Client, id: usize, messages: usize) -> Result<()> {
    for number in 0..messages {
        let message = Message::text(format!("message {number} of client {id}"));
        socket.send(message.clone())?;
        let reply = socket.read()?;
        if reply != message {
            return Err(format!("sent {message:?} and got {reply:?}").into());
        }
    }
    socket.close(None)?;
    match socket.read()? {
        Message::Close(_) => Ok(()),
        other => Err(format!("expected the end and got {other:?}").into()),
    }
}
