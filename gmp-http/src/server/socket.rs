//! An accepted socket, which records its reads and writes in the connection's [`Activity`].

use super::activity::Activity;
use super::settings::GRACE;
use crate::runtime::{self, lock};
use crate::transport::Tcp;
use gmp_net::compat::Async;
use gmp_net::net::TcpStream;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// hyper has one clone and the supervisor another. They run in one task, so nobody waits for the mutex.
#[derive(Clone)]
pub(super) struct Socket {
    stream: Arc<Mutex<Async<TcpStream>>>,
    pub activity: Arc<Activity>,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, activity: Activity) -> Self {
        Self { stream: Arc::new(Mutex::new(Async::new(stream))), activity: Arc::new(activity) }
    }

    /// Ready once the client has closed its side, whether or not all that it sent has been read.
    #[inline]
    pub(super) fn poll_hang_up(&self, cx: &mut Context<'_>) -> Poll<()> {
        lock(&self.stream).poll_hang_up(cx)
    }

    /// How much of what has been written the kernel still holds for the client.
    pub(super) fn backlog(&self) -> usize {
        lock(&self.stream).unacknowledged()
    }

    /// Ready once the connection is broken in both directions.
    pub(super) fn poll_broken(&self, cx: &mut Context<'_>) -> Poll<()> {
        lock(&self.stream).poll_broken(cx)
    }

    /// Sends `response`, and closes. A client rejects a response that comes before its request, so this gives the
    /// request a moment to begin.
    pub(super) async fn refuse(self, response: &[u8]) {
        runtime::timeout(GRACE, poll_fn(|cx| lock(&self.stream).poll_read(cx, &mut [0]))).await;
        _ = poll_fn(|cx| lock(&self.stream).poll_write(cx, response)).await;
        self.linger(|_| false).await;
    }

    /// Ends the output, and then discards input for a moment. Input that meets a closed socket draws a reset, which
    /// destroys what the client has not yet received.
    ///
    /// While there is a backlog, `may_wait` decides whether to go on. It is told for how long that has not shrunk.
    pub(super) async fn linger(&self, may_wait: impl Fn(Duration) -> bool) {
        _ = poll_fn(|cx| lock(&self.stream).poll_shutdown(cx)).await;
        let mut discard = poll_fn(|cx| {
            let (mut stream, mut scratch) = (lock(&self.stream), [0; 8192]);
            while let Ok(1..) = ready!(stream.poll_read(cx, &mut scratch)) {}
            Poll::Ready(())
        });
        let (mut backlog, mut shrank_at) = (self.backlog(), runtime::now());
        while runtime::timeout(GRACE, &mut discard).await.is_none() && backlog > 0 {
            if std::mem::replace(&mut backlog, self.backlog()) > backlog {
                shrank_at = runtime::now();
            }
            if !may_wait(runtime::now() - shrank_at) {
                break;
            }
        }
    }
}

impl Tcp for Socket {
    fn reset_on_close(&self) {
        lock(&self.stream).reset_on_close();
    }

    fn wants_probe(&self) -> bool {
        self.activity.is_half_closed.get() && self.activity.is_deciding.get()
    }

    #[inline]
    fn admits(&self, input: &[u8]) -> bool {
        let activity = &*self.activity;
        if activity.requests() == 0 && !activity.body_abandoned.get() && !activity.write_blocked.get() {
            activity.line.measure(input);
        }
        !activity.line.is_too_long()
    }

    fn is_delimited_by_close(&self) -> bool {
        self.activity.is_http10.get()
    }
}

impl AsyncRead for Socket {
    #[inline(always)]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.activity.is_input_paused.get() {
            return Poll::Pending;
        }
        ready!(Pin::new(&mut *lock(&self.stream)).poll_read(cx, buf))?;
        self.activity.has_input.set(true);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    #[inline(always)]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let written = lock(&self.stream).poll_write(cx, buf);
        self.activity.note_write(written.is_pending());
        written
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = lock(&self.stream).poll_write_vectored(cx, bufs);
        self.activity.note_write(written.is_pending());
        written
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        lock(&self.stream).poll_shutdown(cx)
    }
}
