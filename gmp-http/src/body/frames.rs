//! Bodies as async code sees them: a stream of frames.

use crate::error::{self, BoxError};
use bytes::{Buf, Bytes};
use http_body::{Frame, SizeHint};
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

pub(crate) type NextFrame = Poll<Option<io::Result<Frame<Bytes>>>>;
pub(super) type Frames = Pin<Box<dyn http_body::Body<Data = Bytes, Error = io::Error> + Send>>;

/// Another crate's body, with this one's types for data and errors.
pub(super) struct Foreign<B>(pub Pin<Box<B>>);

impl<B: http_body::Body<Error: Into<BoxError>>> http_body::Body for Foreign<B> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> NextFrame {
        let into_bytes = |mut data: B::Data| data.copy_to_bytes(data.remaining());
        self.0.as_mut().poll_frame(cx).map_ok(|frame| frame.map_data(into_bytes)).map_err(error::into_io)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.size_hint()
    }
}
