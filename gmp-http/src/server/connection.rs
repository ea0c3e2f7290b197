//! One connection, from its first byte to its close. It is a future, so it has no stack while it waits.

use super::exchange::{Exchange, Responding};
use super::handler::Peer;
use super::settings::GRACE;
use super::socket::Socket;
use super::supervisor::{Protocol, Supervisor};
use super::{http2, request_body, request_line};
use crate::transport::{Tcp, Transport};
use crate::upgrade::Resetter;
use crate::{error, runtime};
use http::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// What a client sends first if it knows that the server speaks HTTP/2.
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) async fn serve(peer: Arc<Peer>, socket: Socket) {
    if let Err(error) = converse(&peer, &socket).await {
        peer.server.settings.report(Some(peer.address), &error);
    }
}

async fn converse(peer: &Arc<Peer>, socket: &Socket) -> io::Result<()> {
    let (settings, activity) = (&peer.server.settings, &socket.activity);
    let mut supervisor = Supervisor::new(&peer.server, socket);
    let opened = supervisor.run(Protocol::Undecided, pin!(open(peer, socket.clone())), |_| {}).await??;
    let Some((transport, protocol)) = opened else { return Ok(()) };
    let is_aborted = || peer.server.aborting.err().is_some();
    let may_linger = |stalled_for| stalled_for < settings.write_timeout && !is_aborted();

    if protocol == Protocol::Http2 {
        let mut connection = Box::pin(http2::Connection::new(peer, transport, supervisor.keep_open()));
        let result = supervisor.run(protocol, connection.as_mut(), |mut it| it.wind_down()).await;
        let is_given_up = result.is_err() && (activity.write_blocked.get() || is_aborted());
        drop(connection);
        // A client acknowledges what it reads, so there is input for as long as output is on its way.
        if !is_given_up {
            socket.linger(may_linger).await;
        }
        return result?;
    }

    let (io, service) = (TokioIo::new(transport), service_fn(|request| respond_by_http1(peer, request)));
    let mut connection = Box::pin(settings.http1().serve_connection(io, service).with_upgrades());
    activity.line.expect();
    let result = supervisor.run(protocol, connection.as_mut(), |it| it.graceful_shutdown()).await;
    // hyper keeps nothing of a connection that it has handed over for an upgrade.
    let transport = Pin::into_inner(connection).into_parts().map(|parts| parts.io.into_inner());
    let (is_upgraded, is_too_long) = (transport.is_none(), activity.line.is_too_long());
    if let Some(transport) = transport.filter(|_| is_too_long) {
        Box::pin(runtime::timeout(GRACE, send_last(transport, request_line::refusal()))).await;
    }
    let is_whole = match &result {
        Ok(Ok(())) => true,
        Ok(Err(error)) => error.is_parse(), // hyper has answered it
        Err(_) => is_too_long,
    };
    if !is_whole && activity.is_http10.get() {
        socket.reset_on_close();
    } else if is_whole && !is_upgraded && (activity.body_abandoned.get() || !matches!(result, Ok(Ok(())))) {
        socket.linger(may_linger).await;
    }
    result?.map_err(error::into_io)
}

/// Writes `response`, and ends the output.
async fn send_last(mut transport: Transport<Socket>, response: String) -> io::Result<()> {
    let mut rest = response.as_bytes();
    while !rest.is_empty() {
        match poll_fn(|cx| Pin::new(&mut transport).poll_write(cx, rest)).await? {
            0 => return Err(io::ErrorKind::WriteZero.into()),
            count => rest = &rest[count..],
        }
    }
    poll_fn(|cx| Pin::new(&mut transport).poll_shutdown(cx)).await
}

fn respond_by_http1(peer: &Arc<Peer>, request: Request<Incoming>) -> Responding {
    let (mut request, unasked) = request_body::wrap(request, &peer.activity, &peer.server.settings);
    Resetter::attach::<Socket>(request.extensions_mut());
    Exchange::begin(peer, &mut request).handle(peer, request, unasked, None)
}

/// Shakes hands, and finds out the protocol. `None` if the client closes without a request.
async fn open(peer: &Peer, socket: Socket) -> io::Result<Option<(Transport<Socket>, Protocol)>> {
    let mut transport = match &peer.server.settings.tls {
        Some(acceptor) => Transport::tls(Box::pin(acceptor.accept(socket)).await?),
        None => Transport::plain(socket),
    };
    let mut start = Vec::new();
    // The buffer is on the stack of one poll, so a silent connection has none.
    let read_more = poll_fn(|cx| {
        while start.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&start) {
            let mut space = [MaybeUninit::uninit(); 2048];
            let mut buf = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut transport).poll_read(cx, &mut buf))?;
            if buf.filled().is_empty() {
                break;
            }
            start.extend(buf.filled());
        }
        Poll::Ready(io::Result::Ok(()))
    });
    read_more.await?;
    // Over TLS, only ALPN may choose HTTP/2 (RFC 9113, 3.3).
    let is_http2 = match peer.server.settings.tls {
        Some(_) => transport.negotiated_http2(),
        None => start.starts_with(HTTP2_PREFACE),
    };
    let protocol = if is_http2 { Protocol::Http2 } else { Protocol::Http1 };
    Ok((!start.is_empty()).then(|| (transport.after(start), protocol)))
}
