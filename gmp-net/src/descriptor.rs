//! An open descriptor, shared by its clones, whose calls wait through gmp and not in the kernel.
//!
//! From the bottom up: `gate` holds what ends a wait, and `call` is one call's waiting. `handle` joins those to
//! the descriptor itself. `stream` and `poll` move bytes, for blocking code and for futures.

mod call;
mod flags;
mod gate;
mod handle;
mod poll;
mod readable;
mod stream;

pub(crate) use call::{Call, Limit};
pub(crate) use flags::Flags;
pub(crate) use gate::Gate;
pub(crate) use handle::{Descriptor, Io};
pub(crate) use poll::Polling;
pub(crate) use stream::{Received, Stream};
