//! Copies of a span's fields, which may cross to other thread-locals.
//!
//! A field's value need not be `Sync`, and its `Debug` and `Display` are the user's code. They could swap an `Rc` that
//! the value borrows with one from a thread-local. So they run here, on the caller's thread-locals, and only their text
//! goes to the host thread.

use std::error::Error;
use std::fmt::{self, Debug, Display, Formatter, Write};
use tracing_core::field::{self, Empty, Field, Value, Visit};
use tracing_core::span::Attributes;

/// The value of each of a span's fields, in their order.
pub(super) struct CopiedFields(Vec<Box<dyn Value + Send + Sync>>);

impl CopiedFields {
    pub(super) fn of(attributes: &Attributes<'_>) -> Self {
        let mut copy = Self(attributes.fields().iter().map(|_| Box::new(Empty) as _).collect());
        attributes.record(&mut copy);
        copy
    }

    pub(super) fn values(&self) -> Vec<Option<&dyn Value>> {
        self.0.iter().map(|value| Some(&**value as _)).collect()
    }

    fn set(&mut self, field: &Field, value: impl Value + Send + Sync + 'static) {
        if let Some(place) = self.0.get_mut(field.index()) {
            *place = Box::new(value);
        }
    }
}

macro_rules! record_as {
    ($($method:ident: $Seen:ty => $Kept:ty,)*) => {$(
        fn $method(&mut self, field: &Field, value: $Seen) {
            self.set(field, <$Kept>::from(value));
        }
    )*};
}

impl Visit for CopiedFields {
    record_as! {
        record_bool: bool => bool,
        record_f64: f64 => f64,
        record_i64: i64 => i64,
        record_u64: u64 => u64,
        record_i128: i128 => i128,
        record_u128: u128 => u128,
        record_str: &str => String,
        record_bytes: &[u8] => Box<[u8]>,
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        self.set(field, Box::<dyn Error + Send + Sync>::from(CopiedError::of(error)));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.set(field, field::display(text(format_args!("{value:?}"))));
    }
}

/// Like `format!`, but keeps what has been written if the user's code gives an error.
fn text(arguments: fmt::Arguments<'_>) -> String {
    let mut text = String::new();
    _ = text.write_fmt(arguments);
    text
}

/// An error that prints as the original does, and has copies of its sources.
struct CopiedError {
    display: String,
    debug: String,
    source: Option<Box<CopiedError>>,
}

impl CopiedError {
    fn of(error: &dyn Error) -> Self {
        Self {
            display: text(format_args!("{error}")),
            debug: text(format_args!("{error:?}")),
            source: error.source().map(|source| Box::new(Self::of(source))),
        }
    }
}

impl Display for CopiedError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display)
    }
}

impl Debug for CopiedError {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.debug)
    }
}

impl Error for CopiedError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
