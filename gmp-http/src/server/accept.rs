//! Accepting connections, and the shutdown.

use super::activity::{Activity, ConnectionSlot};
use super::connection;
use super::handler::{Handler, Peer, Shared};
use super::settings::{GRACE, Settings};
use super::socket::Socket;
use crate::error::timed_out;
use crate::transport;
use gmp_net::net::{TcpListener, TcpStream};
use gmp_sync::sync::{Context, WaitGroup};
use gmp_tokio::Hosted;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

/// The pause after a failed `accept` starts at the first of these, and doubles up to the second.
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];
/// So many refused clients at a time get a moment to read their refusal. Each holds a descriptor for it.
const LINGERING_REFUSALS: usize = 256;
/// The most connections that a shutdown still takes from the kernel's queue.
const LAST_ACCEPTS: usize = 4096;

const REFUSAL: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nconnection: close\r\ncontent-length: 21\r\n\
    content-type: text/plain\r\nretry-after: 1\r\n\r\ntoo many connections\n";

pub(super) fn serve(handler: Handler, settings: Settings, listener: TcpListener) -> io::Result<()> {
    let tokio = matches!(handler, Handler::Tower(_)).then(Hosted::current).transpose()?;
    tokio.as_ref().map(Hosted::handle).transpose()?;
    let (draining, drain) = Context::background().with_cancel();
    let (aborting, abort) = Context::background().with_cancel();
    let server = Arc::new(Shared { handler, settings, draining, aborting, peers: WaitGroup::new(), tokio });
    let acceptor = Acceptor { server: &server, connections: Arc::default(), refusals: Arc::default() };
    let result = acceptor.run(listener);

    drain.cancel();
    if server.peers.wait_timeout(server.settings.shutdown_timeout) {
        return result;
    }
    abort.cancel();
    // The connections close at once. A handler that ignores its context cannot be stopped.
    server.peers.wait_timeout(GRACE / 4);
    result.and(Err(timed_out("requests were still under way when the shutdown ran out of time")))
}

struct Acceptor<'a> {
    server: &'a Arc<Shared>,
    connections: Arc<AtomicUsize>,
    refusals: Arc<AtomicUsize>,
}

impl Acceptor<'_> {
    /// Accepts until told to stop, and closes the listener.
    fn run(&self, listener: TcpListener) -> io::Result<()> {
        let until = &self.server.settings.until;
        listener.set_nonblocking(false)?;
        transport::keep_alive(&listener); // accepted sockets inherit it
        listener.set_context(Some(until));
        let result = self.accept_all(&listener, until);
        listener.set_context(None);
        // These clients believe that they are connected, and may have sent their requests.
        if listener.set_nonblocking(true).is_ok() {
            let queued = std::iter::from_fn(|| listener.accept().ok());
            queued.take(LAST_ACCEPTS).for_each(|(stream, address)| self.admit(stream, address));
        }
        result
    }

    fn accept_all(&self, listener: &TcpListener, until: &Context) -> io::Result<()> {
        let mut pause = None;
        let mut has_warned = false;
        while until.err().is_none() {
            match listener.accept() {
                Ok((stream, address)) => {
                    pause = None;
                    self.admit(stream, address);
                }
                Err(error) if error.kind() == ErrorKind::NotConnected || until.err().is_some() => break,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) if error.raw_os_error().is_none() || error.kind() == ErrorKind::InvalidInput => {
                    return Err(error);
                }
                // Most likely there are no descriptors. Clients wait in the kernel's queue until others leave.
                Err(error) => {
                    if pause.is_none() {
                        self.server.settings.report(None, &error);
                    }
                    if self.server.settings.on_error.is_none() && !std::mem::replace(&mut has_warned, true) {
                        _ = writeln!(
                            io::stderr(),
                            "gmp::http: cannot accept a connection, and will keep trying: {error}"
                        );
                    }
                    let next = pause.map_or(PAUSES[0], |last: Duration| PAUSES[1].min(2 * last));
                    gmp_core::sleep(*pause.insert(next));
                }
            }
        }
        Ok(())
    }

    fn admit(&self, stream: TcpStream, address: SocketAddr) {
        let Some(place) = ConnectionSlot::try_take(&self.connections, self.server.settings.max_connections)
        else {
            return self.refuse(stream, address);
        };
        _ = stream.set_nodelay(true);
        let socket = Socket::new(stream, Activity::new(place, self.server.settings.max_header_size));
        let peer = Peer::new(Arc::clone(self.server), address, Arc::clone(&socket.activity));
        self.server.spawn(connection::serve(peer, socket));
    }

    fn refuse(&self, mut stream: TcpStream, address: SocketAddr) {
        let settings = &self.server.settings;
        // A TLS handshake would cost too much.
        if settings.tls.is_none() {
            match ConnectionSlot::try_take(&self.refusals, LINGERING_REFUSALS) {
                Some(place) => {
                    let socket = Socket::new(stream, Activity::new(place, settings.max_header_size));
                    gmp_core::spawn_future(socket.refuse(REFUSAL));
                }
                None => _ = stream.write_all(REFUSAL), // a new socket has room, so this does not wait
            }
        }
        settings.report(Some(address), &io::Error::new(ErrorKind::QuotaExceeded, "too many connections"));
    }
}
