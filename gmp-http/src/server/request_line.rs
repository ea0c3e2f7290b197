//! Tells a request target that is too long from headers that are too large.
//!
//! hyper answers 431 to any head past its limit, where such a target must get 414 (RFC 9112, 3). So the first line of each
//! head is measured as it is read, and hyper is not given the bytes that take that line to the limit.
//!
//! Only hyper knows where a head begins if it arrives before the last response has ended, or after a body that nobody
//! read. Such a head may still get the 431.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

const NOT_MEASURING: usize = usize::MAX;

/// Only the connection's own task changes it.
pub(super) struct RequestLine {
    limit: usize,
    /// How many more bytes the line may have. Zero is for good.
    room: AtomicUsize,
}

impl RequestLine {
    pub(super) fn new(limit: usize) -> Self {
        Self { limit, room: AtomicUsize::new(NOT_MEASURING) }
    }

    /// The next input is the start of a head.
    pub(super) fn expect(&self) {
        self.room.store(self.limit, Relaxed);
    }

    pub(super) fn stop(&self) {
        self.room.store(NOT_MEASURING, Relaxed);
    }

    pub(super) fn measure(&self, input: &[u8]) {
        match self.room.load(Relaxed) {
            NOT_MEASURING => {}
            room if input.iter().take(room).any(|&byte| byte == b'\n') => self.stop(),
            room => self.room.store(room.saturating_sub(input.len()), Relaxed),
        }
    }

    pub(super) fn is_too_long(&self) -> bool {
        self.room.load(Relaxed) == 0
    }
}

/// The response to a line that is too long.
pub(super) fn refusal() -> String {
    let date = httpdate::fmt_http_date(SystemTime::now());
    format!("HTTP/1.1 414 URI Too Long\r\nconnection: close\r\ncontent-length: 0\r\ndate: {date}\r\n\r\n")
}
