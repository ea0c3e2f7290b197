//! Waiting on several channels at once.

#[expect(unsafe_code)]
pub(crate) mod case;
mod dynamic;
pub(crate) mod engine;
pub(crate) mod macros;
#[expect(unsafe_code)]
mod owned;

pub use dynamic::{Select, SelectedOperation};
