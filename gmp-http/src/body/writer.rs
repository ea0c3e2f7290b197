//! A body that blocking code produces in a goroutine of its own.

use super::frames::NextFrame;
use crate::{error, runtime};
use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use std::io::{self, ErrorKind, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::sync::mpsc;

/// A reader gets a buffer of the smaller size, which doubles each time that it fills it.
const CHUNK_SIZES: std::ops::RangeInclusive<usize> = 8 << 10..=64 << 10;

pub(super) enum Message {
    Data(Bytes),
    /// Without this the body is not whole.
    End(io::Result<Option<Box<HeaderMap>>>),
}

/// Where the function of [`Body::from_writer`](super::Body::from_writer) writes.
///
/// Each write, and each `write!`, becomes one piece of the message, so put a `BufWriter` before many small ones.
/// It waits while the peer is behind, and fails with `BrokenPipe` once the body has been dropped.
///
/// ```
/// use gmp::http::{Body, HeaderMap};
/// use std::io::{self, Write};
///
/// let mut body = Body::from_writer(|out| {
///     out.write_all(b"rows")?;
///     out.set_trailers(HeaderMap::from_iter([("x-rows".parse().unwrap(), 1.into())]));
///     Ok(())
/// });
/// io::copy(&mut body, &mut io::sink())?;
/// assert_eq!(body.trailers().unwrap()["x-rows"], "1");
/// # io::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct BodyWriter {
    sender: mpsc::Sender<Message>,
    trailers: Option<Box<HeaderMap>>,
}

impl BodyWriter {
    /// The fields to send after the last byte. HTTP/1.1 sends those that the message's `Trailer` header names, and
    /// only to a client that sent `TE: trailers`.
    pub fn set_trailers(&mut self, trailers: HeaderMap) {
        self.trailers = Some(Box::new(trailers));
    }

    fn send(&self, message: Message) -> io::Result<()> {
        let sent = runtime::block_on(self.sender.send(message));
        sent.map_err(|_| io::Error::new(ErrorKind::BrokenPipe, "nobody reads this body any more"))
    }

    pub(super) fn copy_from(&mut self, mut reader: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; *CHUNK_SIZES.start()];
        loop {
            match reader.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => {
                    self.write_all(&buffer[..count])?;
                    if count == buffer.len() && count < *CHUNK_SIZES.end() {
                        buffer.resize(2 * count, 0);
                    }
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
    }
}

impl Write for BodyWriter {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let piece = &buf[..buf.len().min(*CHUNK_SIZES.end())];
        self.send(Message::Data(Bytes::copy_from_slice(piece))).map(|()| piece.len())
    }

    fn write_fmt(&mut self, text: std::fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(std::fmt::format(text).as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

type WriteBody = Box<dyn FnOnce(&mut BodyWriter) -> io::Result<()> + Send>;

/// The frames that a function writes.
pub(super) enum Written {
    NotStarted(WriteBody),
    Running(mpsc::Receiver<Message>),
    Ended,
}

impl Written {
    pub(super) fn new(write: impl FnOnce(&mut BodyWriter) -> io::Result<()> + Send + 'static) -> Self {
        Self::NotStarted(Box::new(write))
    }
}

fn start(write: WriteBody) -> mpsc::Receiver<Message> {
    let (sender, receiver) = mpsc::channel(1);
    gmp_core::spawn(move || {
        let mut out = BodyWriter { sender, trailers: None };
        if let Ok(result) = catch_unwind(AssertUnwindSafe(|| write(&mut out))) {
            let trailers = out.trailers.take();
            _ = out.send(Message::End(result.map(|()| trailers)));
        }
    });
    receiver
}

impl http_body::Body for Written {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        *self = match std::mem::replace(&mut *self, Self::Ended) {
            Self::NotStarted(write) => Self::Running(start(write)),
            started => started,
        };
        let Self::Running(receiver) = &mut *self else { return Poll::Ready(None) };
        let end = match ready!(receiver.poll_recv(cx)) {
            Some(Message::Data(data)) => return Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(Message::End(end)) => end.map_err(error::into_io),
            None => Err(io::Error::other("the goroutine that wrote the body panicked, or could not run")),
        };
        *self = Self::Ended;
        Poll::Ready(end.map(|trailers| trailers.map(|trailers| Frame::trailers(*trailers))).transpose())
    }
}
