//! The two directions of an HTTP/2 stream, for the server and the client alike.
//!
//! HTTP/2 runs on h2 itself. hyper's layer over it has no way to send `100 Continue`, to reset one stalled stream, or
//! to tell a tunnel's reset from its end.

mod inflow;
mod outflow;

pub(crate) use inflow::{Arrivals, Inflow};
pub(crate) use outflow::{Outflow, Piece, Pump};

/// The most that h2 queues for sending on one stream.
pub(crate) const SEND_BUFFER: usize = 128 << 10;
