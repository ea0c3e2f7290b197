//! The calls that `gmp` re-exports, and the raw ones on which it builds its own types.

#[allow(unsafe_code)]
pub(crate) mod allocator;
pub(crate) mod dump;
pub(crate) mod future;
pub(crate) mod goroutine;
pub(crate) mod grow;
pub mod guest;
pub(crate) mod join;
#[allow(unsafe_code)]
pub(crate) mod lending;
pub(crate) mod local;
pub(crate) mod runtime;
pub(crate) mod scope;
pub(crate) mod settle;
pub(crate) mod sleep;
pub(crate) mod spawn;
pub(crate) mod spawner;
pub(crate) mod testing;
pub(crate) mod threads;
pub mod trace;
