//! Every size, delay and limit that this crate has chosen, each with its reason.

use std::time::Duration;

// Connecting

/// How long an address may be silent before the next is tried beside it. RFC 8305 recommends this value.
pub(crate) const CONNECT_DELAY: Duration = Duration::from_millis(250);
/// How far a near deadline may shorten that delay. RFC 8305 allows no less.
pub(crate) const MIN_CONNECT_DELAY: Duration = Duration::from_millis(10);
/// How many addresses are searched for one of the other family. The caller's iterator may be endless.
pub(crate) const ADDRESS_LOOKAHEAD: usize = 32;
/// How many new names may be looked up at once for callers that can give up. Each lookup holds a thread even after
/// that, so this bounds what silent name servers can cost.
pub(crate) const MAX_LOOKUPS: usize = 256;
/// How many of those may be in one domain, which most likely has one name server.
pub(crate) const MAX_DOMAIN_LOOKUPS: usize = 64;
/// How many names that had an answer are remembered, and how many of them may be looked up beside the new ones.
pub(crate) const KNOWN_NAMES: usize = 256;
/// How long a running lookup is shared. After that its query may have been lost, and the server may be back.
pub(crate) const LOOKUP_SHARING: Duration = Duration::from_secs(2);
/// The first pause between two tries at a Unix listener whose backlog is full. No event says when it has room.
pub(crate) const FIRST_BACKLOG_PAUSE: Duration = Duration::from_millis(1);
/// The pause doubles up to this, so that a long wait costs about 30 system calls a second.
pub(crate) const MAX_BACKLOG_PAUSE: Duration = Duration::from_millis(32);

// Futures

/// After this many calls in a row that were ready, a future lets its executor run others. tokio's budget is the same.
pub(crate) const POLL_BUDGET: u8 = 128;

// `copy_bidirectional`

/// What one read may take, and so the memory that a stalled direction holds. It fits a full loopback segment.
pub(crate) const COPY_BUFFER_SIZE: usize = 64 << 10;
/// How many buffers are kept for reuse, one for each P. Further Ps share them.
pub(crate) const SPARE_BUFFERS: usize = 64;
/// What one `splice` may move: four times a pipe's default, for a quarter of the system calls.
#[cfg(target_os = "linux")]
pub(crate) const PIPE_CAPACITY: libc::c_int = 256 << 10;
/// Pipes cost two descriptors each, and Linux lets an unprivileged user's hold 64 MiB. These take a quarter of that.
pub(crate) const MAX_PIPES: usize = 64;
/// Once one connection is broken, how long the other peer may take nothing of what is left. On a direct connection it
/// would have lost at once whatever did not fit in its receive buffer.
pub(crate) const DELIVERY_TIMEOUT: Duration = Duration::from_secs(3);
/// The first interval between two checks that the peer has all that is left. No event says so.
pub(crate) const FIRST_DELIVERY_INTERVAL: Duration = Duration::from_millis(1);
/// The interval doubles up to this, which bounds how late the reset comes.
pub(crate) const MAX_DELIVERY_INTERVAL: Duration = Duration::from_millis(50);

// Signals

/// With this many signals unread, a repeat of one that is still in the channel is dropped. That bounds the memory of
/// a receiver that never reads.
pub(crate) const SIGNAL_BACKLOG: usize = 64;
