//! Adapters between gmp and other crates.

#[doc(inline)]
pub use gmp_core::Allocator;
#[doc(inline)]
pub use gmp_net::compat::{Async, AsyncStream};
