//! The public face of goroutines and runtimes.

pub(crate) mod dump;
pub(crate) mod future;
mod go;
pub(crate) mod goroutine;
pub(crate) mod grow;
pub(crate) mod local;
pub(crate) mod runtime;
pub(crate) mod scope;
pub(crate) mod spawn;
pub(crate) mod threads;
pub mod trace;
