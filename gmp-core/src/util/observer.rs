//! Threads that only watch: they never wake a goroutine, so they are no way out of a deadlock.

use super::own_thread::start_thread;
use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};

static STARTED: AtomicUsize = AtomicUsize::new(0);
static ENDED: AtomicUsize = AtomicUsize::new(0);

/// Starts such a thread. It counts itself, so it is never counted while it does not exist.
pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            ENDED.fetch_add(1, SeqCst);
        }
    }
    let spawned = start_thread(thread::Builder::new().name(name.into()), move || {
        STARTED.fetch_add(1, SeqCst);
        let _leave = Leave;
        body();
    });
    spawned.map_err(|error| io::Error::new(error.kind(), format!("cannot start the thread {name}: {error}")))
}

/// Counts the calling thread, which will never do anything again.
pub(crate) fn count_for_ever() {
    STARTED.fetch_add(1, SeqCst);
}

/// How many have ended, and how many have started. Two equal readings mean no change in between.
pub(crate) fn counts() -> (usize, usize) {
    (ENDED.load(SeqCst), STARTED.load(SeqCst))
}
