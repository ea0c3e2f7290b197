//! Waiting for futures, and giving them tokio's context if there is that feature.

use gmp_core::RawRuntime;
#[cfg(feature = "tokio")]
use gmp_tokio::{Hosted, Inside};

/// Runs a future to its end, and parks the caller whenever it is pending.
///
/// With the feature `tokio`, the future is made, polled and dropped in a tokio context: the caller's own, or else that of
/// `compat::tokio`. A goroutine stays in the latter afterwards, so that it can drop what the future has returned.
///
/// Under fake time, a call inside [`blocking`](crate::blocking) holds the clock until it returns.
///
/// ```
/// let sum = gmp::block_on(async { gmp::spawn(|| 40).await.unwrap() + 2 });
/// assert_eq!(sum, 42);
/// ```
///
/// # Panics
/// With the feature `tokio`, if that runtime cannot start.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    #[cfg(not(feature = "tokio"))]
    use gmp_core::block_on;
    #[cfg(feature = "tokio")]
    use gmp_tokio::block_on;
    block_on(future)
}

/// Prepares `future` for being spawned on `runtime`, or else on the caller's.
#[cfg(feature = "tokio")]
pub(crate) fn hosted<F: Future>(runtime: Option<&RawRuntime>, future: F) -> Inside<F> {
    // If the caller has no runtime, the spawn itself says why.
    Inside::new(runtime.map(Hosted::of).or_else(|| Hosted::current().ok()), future)
}

#[cfg(not(feature = "tokio"))]
pub(crate) fn hosted<F: Future>(_: Option<&RawRuntime>, future: F) -> F {
    future
}
