//! Starting gmp's own threads.

use crate::shim::Unintercepted;
use std::io;
use std::thread::{Builder, JoinHandle};

/// Starts a real thread, even where the caller's other threads are goroutines.
pub fn start_thread(builder: Builder, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let _unintercepted = Unintercepted::enter();
    builder.spawn(body)
}
