//! Adapters between gmp and other crates.

#[cfg(feature = "tracing")]
mod subscriber;

#[cfg(feature = "tracing")]
pub use subscriber::Subscriber;

#[doc(inline)]
pub use gmp_core::Allocator;
#[doc(inline)]
pub use gmp_net::compat::{Async, AsyncStream};

/// The tokio runtime inside the caller's runtime, or else inside the default one. It starts at its first use, and ends
/// with its host.
///
/// [`block_on`](crate::block_on) and [`spawn_future`](crate::spawn_future) are in its context already. It has a worker for
/// each P. Those and its blocking pool are goroutines where calls are intercepted, and real threads elsewhere.
///
/// ```
/// let task = gmp::compat::tokio().spawn(async { tokio::time::sleep(std::time::Duration::from_millis(1)).await });
/// gmp::block_on(task)?;
/// # std::io::Result::Ok(())
/// ```
///
/// # Panics
/// If either runtime cannot start.
#[cfg(feature = "tokio")]
#[track_caller]
pub fn tokio() -> gmp_tokio::Handle {
    match gmp_tokio::Hosted::current().and_then(|hosted| hosted.handle().cloned()) {
        Ok(handle) => handle,
        Err(error) => panic!("gmp: {error}"),
    }
}
