//! Adapters between gmp and other crates.

#[cfg(feature = "tracing")]
mod subscriber;

#[cfg(feature = "tracing")]
pub use subscriber::Subscriber;

#[doc(inline)]
pub use gmp_core::Allocator;
#[doc(inline)]
pub use gmp_net::compat::{Async, AsyncStream};
