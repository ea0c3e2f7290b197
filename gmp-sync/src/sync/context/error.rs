//! Why a context ended.

use std::{error, fmt, io};

/// Why a [`Context`](super::Context) ended.
///
/// It converts into an [`io::Error`], of kind `TimedOut` for a deadline and `Other` for a cancellation.
/// (`Interrupted` would make `read_exact` and its like try again.)
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::sync::{Context, ContextError};
///
/// let (ctx, _) = Context::background().with_timeout(std::time::Duration::ZERO);
/// assert_eq!(ctx.err(), Some(ContextError::DeadlineExceeded));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContextError {
    /// The context, or one that it derives from, was cancelled.
    Canceled,
    /// Its deadline passed.
    DeadlineExceeded,
}

impl fmt::Display for ContextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            ContextError::Canceled => "context canceled",
            ContextError::DeadlineExceeded => "context deadline exceeded",
        })
    }
}

impl error::Error for ContextError {}

impl From<ContextError> for io::Error {
    fn from(error: ContextError) -> io::Error {
        match error {
            ContextError::Canceled => io::Error::other(error),
            ContextError::DeadlineExceeded => io::Error::new(io::ErrorKind::TimedOut, error),
        }
    }
}
