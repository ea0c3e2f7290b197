//! The crossbeam queues, with no more ordering than they promise: a push releases, taking acquires, and a
//! look may be stale. In particular nothing in them is a fence.

use super::atomic::AtomicUsize;
use super::atomic::Ordering::{Acquire, Release};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// loom switches threads only before an atomic access, so the items change in one step with the length.
pub struct Queue<T> {
    len: AtomicUsize,
    items: Mutex<VecDeque<T>>,
}

impl<T> Queue<T> {
    pub fn new() -> Self {
        Self { len: AtomicUsize::new(0), items: Mutex::default() }
    }

    pub fn len(&self) -> usize {
        self.len.load(Acquire)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn push(&self, item: T) {
        self.len.fetch_add(1, Release);
        self.items.lock().unwrap().push_back(item);
    }

    fn take(&self) -> Option<T> {
        self.len.fetch_update(Acquire, Acquire, |len| len.checked_sub(1)).ok()?;
        self.items.lock().unwrap().pop_front()
    }
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        Self::new()
    }
}

pub mod crossbeam_deque {
    pub use super::Queue as Injector;
    pub use ::crossbeam_deque::Steal;

    impl<T> Injector<T> {
        pub fn steal(&self) -> Steal<T> {
            self.take().map_or(Steal::Empty, Steal::Success)
        }
    }
}

pub mod crossbeam_channel {
    use super::{Arc, Queue};
    use ::crossbeam_channel::{SendError, TryRecvError};

    pub type Sender<T> = Arc<Queue<T>>;
    pub type Receiver<T> = Arc<Queue<T>>;

    pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
        let queue = Arc::default();
        (Arc::clone(&queue), queue)
    }

    impl<T> Queue<T> {
        pub fn send(&self, message: T) -> Result<(), SendError<T>> {
            self.push(message);
            Ok(())
        }

        pub fn try_recv(&self) -> Result<T, TryRecvError> {
            self.take().ok_or(TryRecvError::Empty)
        }
    }
}
