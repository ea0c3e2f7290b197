//! Turning the errors of hyper, of h2 and of bodies into `io::Error`s.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::{fmt, iter};

pub(crate) type BoxError = Box<dyn Error + Send + Sync>;

/// Gives `error` the kind of its deepest known cause, and a message that names every cause.
pub(crate) fn into_io(error: impl Into<BoxError>) -> io::Error {
    match error.into().downcast::<io::Error>() {
        Ok(error) if is_final(error.kind()) => *error,
        Ok(error) => io::Error::other(*error),
        Err(error) => io::Error::new(kind(&*error), WithCauses(error)),
    }
}

fn kind(error: &(dyn Error + 'static)) -> ErrorKind {
    causes(error).filter_map(kind_of).filter(|kind| is_final(*kind)).last().unwrap_or(ErrorKind::Other)
}

/// Callers of `read` take the other two kinds as a request to try again.
fn is_final(kind: ErrorKind) -> bool {
    !matches!(kind, ErrorKind::Interrupted | ErrorKind::WouldBlock)
}

/// `error` itself, and then what led to it.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    iter::successors(Some(error), |&error| error.source())
}

fn kind_of(error: &(dyn Error + 'static)) -> Option<ErrorKind> {
    if let Some(error) = error.downcast_ref::<io::Error>() {
        return Some(error.kind());
    }
    if let Some(error) = error.downcast_ref::<h2::Error>() {
        return match error {
            error if error.is_library() => Some(ErrorKind::InvalidData),
            error if error.is_go_away() => Some(ErrorKind::ConnectionAborted),
            error if error.is_reset() => Some(ErrorKind::ConnectionReset),
            error => error.get_io().map(io::Error::kind),
        };
    }
    match error.downcast_ref::<hyper::Error>()? {
        error if error.is_incomplete_message() => Some(ErrorKind::UnexpectedEof),
        error if error.is_parse() => Some(ErrorKind::InvalidData),
        error if error.is_timeout() => Some(ErrorKind::TimedOut),
        error if error.is_canceled() || error.is_closed() => Some(ErrorKind::ConnectionAborted),
        error if error.is_user() => Some(ErrorKind::InvalidInput),
        _ => None,
    }
}

/// hyper's messages leave the cause to `source`, which few callers print.
#[derive(Debug)]
struct WithCauses(BoxError);

impl fmt::Display for WithCauses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for cause in causes(&*self.0).map(ToString::to_string) {
            if !text.contains(&cause) {
                text = if text.is_empty() { cause } else { format!("{text}: {cause}") };
            }
        }
        f.write_str(&text)
    }
}

impl Error for WithCauses {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.0)
    }
}

pub(crate) fn timed_out(message: impl Into<BoxError>) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, message)
}

pub(crate) fn invalid_input(message: impl Into<BoxError>) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn invalid_data(message: impl Into<BoxError>) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}
