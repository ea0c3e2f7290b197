//! Waiting on several channels at once.

pub(crate) mod case;
mod dynamic;
mod endpoint;
pub(crate) mod engine;
pub(crate) mod macros;
mod parcel;

pub use dynamic::{Select, SelectedOperation};
