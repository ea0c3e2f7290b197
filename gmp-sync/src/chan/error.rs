//! The errors of channels and selects. They print as crossbeam-channel's do.

use std::error::Error;
use std::fmt::{self, Debug, Display, Formatter};

const CANNOT_SEND: &str = "sending on a disconnected channel";
const CANNOT_RECEIVE: &str = "receiving on an empty and disconnected channel";

/// The channel is closed or has no receivers. Holds the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SendError<T>(pub T);

/// Why [`try_send`](super::Sender::try_send) failed, with the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TrySendError<T> {
    /// There is no room, and no receiver is waiting.
    Full(T),
    /// The channel is closed or has no receivers.
    Disconnected(T),
}

/// Why a timed send failed, with the message that was not sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendTimeoutError<T> {
    /// The time ran out.
    Timeout(T),
    /// The channel is closed or has no receivers.
    Disconnected(T),
}

/// The channel is empty, and is closed or has no senders.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct RecvError;

/// Why [`try_recv`](super::Receiver::try_recv) failed.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum TryRecvError {
    /// Nothing is buffered, and no sender is waiting.
    Empty,
    /// The channel is empty, and is closed or has no senders.
    Disconnected,
}

/// Why a timed receive failed.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum RecvTimeoutError {
    /// The time ran out.
    Timeout,
    /// The channel is empty, and is closed or has no senders.
    Disconnected,
}

/// [`try_select`](super::Select::try_select) found no operation ready.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct TrySelectError;

/// A timed select ran out of time.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct SelectTimeoutError;

/// [`try_ready`](super::Select::try_ready) found no operation ready.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct TryReadyError;

/// A timed wait for a ready operation ran out of time.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub struct ReadyTimeoutError;

impl<T> SendError<T> {
    /// The message that was not sent.
    pub fn into_inner(self) -> T {
        self.0
    }
}

/// Implements what the two errors share that carry a message and have one cause besides disconnection.
macro_rules! send_error {
    ($Error:ident, $Other:ident, $is_other:ident, $debug:expr, $other_text:literal) => {
        impl<T> $Error<T> {
            /// The message that was not sent.
            pub fn into_inner(self) -> T {
                let (Self::$Other(message) | Self::Disconnected(message)) = self;
                message
            }
        }

        impl<T> From<SendError<T>> for $Error<T> {
            fn from(error: SendError<T>) -> Self {
                Self::Disconnected(error.0)
            }
        }

        impl<T> Debug for $Error<T> {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                Debug::fmt($debug[usize::from(self.is_disconnected())], f)
            }
        }

        impl<T: Send> Error for $Error<T> {}

        causes!($Error<T>, $Other, $is_other, $other_text, CANNOT_SEND);
    };
}

/// Implements the tests for an error's two causes, and their texts.
macro_rules! causes {
    ($Error:ident $(<$T:ident>)?, $Other:ident, $is_other:ident, $other_text:expr, $disconnected_text:expr) => {
        impl$(<$T>)? $Error$(<$T>)? {
            #[doc = concat!("Whether this is [`", stringify!($Other), "`](Self::", stringify!($Other), ").")]
            pub fn $is_other(&self) -> bool {
                !self.is_disconnected()
            }

            /// Whether this is [`Disconnected`](Self::Disconnected).
            pub fn is_disconnected(&self) -> bool {
                matches!(self, Self::Disconnected { .. })
            }
        }

        impl$(<$T>)? Display for $Error$(<$T>)? {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.pad(if self.is_disconnected() { $disconnected_text } else { $other_text })
            }
        }
    };
}

/// Makes errors of types that have a single cause.
macro_rules! plain_errors {
    ($($Error:ident: $text:expr,)*) => {$(
        impl Display for $Error {
            fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
                f.pad($text)
            }
        }

        impl Error for $Error {}
    )*};
}

send_error!(TrySendError, Full, is_full, ["Full(..)", "Disconnected(..)"], "sending on a full channel");
send_error!(
    SendTimeoutError,
    Timeout,
    is_timeout,
    ["SendTimeoutError(..)"; 2],
    "timed out waiting on send operation"
);
causes!(TryRecvError, Empty, is_empty, "receiving on an empty channel", CANNOT_RECEIVE);
causes!(
    RecvTimeoutError,
    Timeout,
    is_timeout,
    "timed out waiting on receive operation",
    "channel is empty and disconnected"
);
plain_errors! {
    RecvError: CANNOT_RECEIVE,
    TrySelectError: "all operations in select would block",
    SelectTimeoutError: "timed out waiting on select",
    TryReadyError: "no operation in select is ready",
    ReadyTimeoutError: "timed out waiting for an operation in select to be ready",
}

impl<T> Debug for SendError<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        Debug::fmt("SendError(..)", f)
    }
}

impl<T> Display for SendError<T> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.pad(CANNOT_SEND)
    }
}

impl<T: Send> Error for SendError<T> {}
impl Error for TryRecvError {}
impl Error for RecvTimeoutError {}

impl From<RecvError> for TryRecvError {
    fn from(RecvError: RecvError) -> Self {
        Self::Disconnected
    }
}

impl From<RecvError> for RecvTimeoutError {
    fn from(RecvError: RecvError) -> Self {
        Self::Disconnected
    }
}
