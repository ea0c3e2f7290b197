//! The body of a request or a response, for blocking readers and for hyper alike.

mod frames;
mod received;
mod writer;

pub(crate) use frames::NextFrame;
pub(crate) use received::Received;
pub use writer::BodyWriter;

use crate::error::BoxError;
use crate::runtime::{self, lock};
use bytes::{Buf, Bytes};
use frames::{Foreign, Frames};
use http::header::{HeaderMap, HeaderValue, TRAILER};
use http_body::{Frame, SizeHint};
use std::any::Any;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Mutex, PoisonError};
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

/// The bytes of a request or a response, which arrive and leave as they are read.
///
/// A body that is cut short gives an error, at that read and at every later one. One that has been received can
/// be sent on as it is, with its length and its trailers. It is also an `http_body::Body`, for async code.
///
/// ```
/// use gmp::http::Body;
/// use std::io::{self, Read};
///
/// assert_eq!(io::read_to_string(Body::from("text"))?, "text");
/// assert_eq!(Body::from_reader(io::repeat(7).take(3)).into_vec(1024)?, [7, 7, 7]);
/// # io::Result::Ok(())
/// ```
#[derive(Default)]
pub struct Body {
    /// Taken from the source, and not yet read.
    buffered: Bytes,
    source: Source,
    trailers: Option<Box<HeaderMap>>,
}

/// The mutexes only make a body `Sync`. Nobody waits for them.
#[derive(Default)]
enum Source {
    #[default]
    Ended,
    Failed(ErrorKind, Box<str>),
    Reader(Mutex<Box<dyn Read + Send>>),
    Frames(Mutex<Frames>),
}

impl Body {
    /// No bytes.
    pub fn empty() -> Self {
        Self::default()
    }

    /// What `reader` gives until its end. It may block, and is read no faster than the peer receives.
    ///
    /// Its error, or its panic, cuts the message short in a way that the peer sees. The length counts as unknown
    /// unless the message has a `Content-Length` header.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Self {
        let mut reader = Some(reader);
        if let Some(body) = (&mut reader as &mut dyn Any).downcast_mut::<Option<Body>>() {
            return body.take().unwrap_or_default();
        }
        let source = reader.map(|reader| Source::Reader(Mutex::new(Box::new(reader))));
        Self { source: source.unwrap_or_default(), ..Self::default() }
    }

    /// What `write` writes. It runs in a goroutine of its own, from when the body is first needed.
    ///
    /// Each write is sent at once, and fails when the peer has gone. The body is whole only if `write` returns `Ok`.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let events = gmp::http::Body::from_writer(|out| (1..=2).try_for_each(|n| writeln!(out, "data: {n}")));
    /// assert_eq!(std::io::read_to_string(events)?, "data: 1\ndata: 2\n");
    /// # std::io::Result::Ok(())
    /// ```
    pub fn from_writer(write: impl FnOnce(&mut BodyWriter) -> io::Result<()> + Send + 'static) -> Self {
        Self::from_frames(writer::Written::new(write))
    }

    /// Wraps the body of an async crate, such as axum or `http-body-util`.
    pub fn from_async<B>(body: B) -> Self
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        if body.is_end_stream() { Self::empty() } else { Self::from_frames(Foreign(Box::pin(body))) }
    }

    pub(crate) fn from_frames(
        frames: impl http_body::Body<Data = Bytes, Error = io::Error> + Send + 'static,
    ) -> Self {
        Self { source: Source::Frames(Mutex::new(Box::pin(frames))), ..Self::default() }
    }

    /// Adds fields to send after the last byte. Over HTTP/1.1 a client gets them if it sent `TE: trailers`.
    ///
    /// For trailers that depend on the bytes, see [`BodyWriter::set_trailers`].
    #[must_use]
    pub fn with_trailers(mut self, trailers: HeaderMap) -> Self {
        self.add_trailers(trailers);
        self
    }

    /// The fields that followed the last byte, once the body has been read to its end.
    pub fn trailers(&self) -> Option<&HeaderMap> {
        self.trailers.as_deref()
    }

    /// Reads the rest into memory.
    ///
    /// # Errors
    /// `FileTooLarge` if that is more than `limit` bytes, or the error of a read.
    pub fn into_vec(self, limit: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, bound) = (Vec::new(), limit as u64);
        if http_body::Body::size_hint(&self).lower() > bound
            || self.take(bound.saturating_add(1)).read_to_end(&mut bytes)? > limit
        {
            return Err(io::Error::new(ErrorKind::FileTooLarge, format!("the body is over {limit} bytes")));
        }
        Ok(bytes)
    }

    /// How many bytes are left, if that is known.
    pub(crate) fn length(&self) -> Option<u64> {
        self.size().exact()
    }

    fn size(&self) -> SizeHint {
        let rest = match &self.source {
            Source::Ended => SizeHint::with_exact(0),
            Source::Frames(frames) => lock(frames).size_hint(),
            Source::Failed(..) | Source::Reader(_) => SizeHint::new(),
        };
        let (mut hint, buffered) = (SizeHint::new(), self.buffered.len() as u64);
        hint.set_lower(rest.lower().saturating_add(buffered));
        rest.upper().inspect(|upper| hint.set_upper(upper.saturating_add(buffered)));
        hint
    }

    /// A second body with the same bytes, if they are all in memory. They are not copied.
    pub(crate) fn try_clone(&self) -> Option<Self> {
        let clone = || Self {
            buffered: self.buffered.clone(),
            source: Source::Ended,
            trailers: self.trailers.clone(),
        };
        matches!(self.source, Source::Ended).then(clone)
    }

    /// Puts bytes that have been read back before the rest.
    pub(crate) fn unread(&mut self, pieces: &[Bytes]) {
        if !pieces.is_empty() {
            self.buffered = [pieces, &[mem::take(&mut self.buffered)]].concat().concat().into();
        }
    }

    /// Names the trailers that are known already in `headers`. HTTP/1.1 sends no others.
    pub(crate) fn declare_trailers(&self, headers: &mut HeaderMap) {
        if let Some(trailers) = &self.trailers
            && !headers.contains_key(TRAILER)
        {
            let names = trailers.keys().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
            headers.extend(HeaderValue::try_from(names).ok().map(|names| (TRAILER, names)));
        }
    }

    fn add_trailers(&mut self, trailers: HeaderMap) {
        if !trailers.is_empty() {
            self.trailers.get_or_insert_default().extend(trailers);
        }
    }

    /// Ready when there are bytes in the buffer, or the body has ended.
    pub(crate) fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.buffered.is_empty() {
            let frames = match &mut self.source {
                Source::Ended => break,
                Source::Failed(kind, message) => return Poll::Ready(Err(io::Error::new(*kind, &**message))),
                Source::Frames(frames) => frames.get_mut().unwrap_or_else(PoisonError::into_inner),
                Source::Reader(reader) => {
                    // A poll must not block: the reader may depend on the very connection that polls it.
                    let reader = reader.get_mut().unwrap_or_else(PoisonError::into_inner);
                    let reader = mem::replace(reader, Box::new(io::empty()));
                    self.source = Self::from_writer(|out| out.copy_from(reader)).source;
                    continue;
                }
            };
            match ready!(frames.as_mut().poll_frame(cx)).transpose() {
                Ok(None) => self.source = Source::Ended,
                Ok(Some(frame)) => match frame.into_data() {
                    Ok(data) => self.buffered = data,
                    Err(frame) => self.add_trailers(frame.into_trailers().unwrap_or_default()),
                },
                Err(error) => return Poll::Ready(Err(self.fail(error))),
            }
        }
        Poll::Ready(Ok(()))
    }

    /// The next frame to send. Another crate's body may panic, which must fail only its own message.
    pub(crate) fn poll_frame_caught(&mut self, cx: &mut Context<'_>) -> NextFrame {
        catch_unwind(AssertUnwindSafe(|| http_body::Body::poll_frame(Pin::new(self), cx)))
            .unwrap_or_else(|_| Poll::Ready(Some(Err(io::Error::other("the body panicked")))))
    }

    /// Makes every later read fail too, so that none can take the error for the end.
    fn fail(&mut self, error: io::Error) -> io::Error {
        self.source = Source::Failed(error.kind(), error.to_string().into());
        error
    }

    /// Reads on the caller's own goroutine, if the source is a reader and nothing is buffered.
    fn read_directly(&mut self, buf: &mut [u8]) -> Option<io::Result<usize>> {
        let (Source::Reader(reader), true) = (&mut self.source, self.buffered.is_empty()) else {
            return None;
        };
        Some(match reader.get_mut().unwrap_or_else(PoisonError::into_inner).read(buf) {
            Err(error) if error.kind() != ErrorKind::Interrupted => Err(self.fail(error)),
            result => result,
        })
    }
}

impl Read for Body {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if buf.is_empty() {
            return Ok(0);
        }
        self.read_directly(buf).unwrap_or_else(|| {
            let count = self.fill_buf()?.read(buf)?;
            self.consume(count);
            Ok(count)
        })
    }
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.buffered.is_empty() && !matches!(self.source, Source::Ended) {
            runtime::block_on(poll_fn(|cx| self.poll_fill(cx)))?;
        }
        Ok(&self.buffered)
    }

    fn consume(&mut self, count: usize) {
        self.buffered.advance(count.min(self.buffered.len()));
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        ready!(self.poll_fill(cx))?;
        Poll::Ready(if self.buffered.is_empty() {
            self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))
        } else {
            Some(Ok(Frame::data(mem::take(&mut self.buffered))))
        })
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty()
            && self.trailers.is_none()
            && match &self.source {
                Source::Ended => true,
                Source::Frames(frames) => lock(frames).is_end_stream(),
                Source::Failed(..) | Source::Reader(_) => false,
            }
    }

    fn size_hint(&self) -> SizeHint {
        let (size, mut at_least) = (self.size(), SizeHint::new());
        at_least.set_lower(size.lower());
        // An exact size becomes a `Content-Length`, which leaves HTTP/1.1 no place for trailers.
        if self.trailers.is_some() { at_least } else { size }
    }
}

macro_rules! from_bytes {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            fn from(bytes: $type) -> Self {
                Self { buffered: bytes.into(), ..Self::default() }
            }
        }
    )*};
}
from_bytes!(Bytes, Vec<u8>, String, &'static str, &'static [u8]);

impl From<()> for Body {
    fn from((): ()) -> Self {
        Self::empty()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body")
            .field("length", &http_body::Body::size_hint(self).exact())
            .finish_non_exhaustive()
    }
}
