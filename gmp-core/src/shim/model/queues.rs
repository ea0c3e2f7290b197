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

    /// Takes half of the items, up to `limit`.
    fn take(&self, limit: usize, newest: bool) -> VecDeque<T> {
        let count = |len: usize| len.div_ceil(2).min(limit);
        let taken = self.len.fetch_update(Acquire, Acquire, |len| (len > 0).then(|| len - count(len)));
        let items = &mut *self.items.lock().unwrap();
        (0..taken.map_or(0, count))
            .flat_map(|_| if newest { items.pop_back() } else { items.pop_front() })
            .collect()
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

    use super::{Arc, Queue};

    pub type Stealer<T> = Arc<Queue<T>>;

    pub struct Worker<T> {
        queue: Stealer<T>,
        newest_first: bool,
    }

    impl<T> Worker<T> {
        pub fn new_fifo() -> Self {
            Self { queue: Arc::default(), newest_first: false }
        }

        pub fn new_lifo() -> Self {
            Self { queue: Arc::default(), newest_first: true }
        }

        pub fn stealer(&self) -> Stealer<T> {
            Arc::clone(&self.queue)
        }

        pub fn pop(&self) -> Option<T> {
            self.queue.take(1, self.newest_first).pop_front()
        }
    }

    impl<T> std::ops::Deref for Worker<T> {
        type Target = Queue<T>;

        fn deref(&self) -> &Queue<T> {
            &self.queue
        }
    }

    impl<T> Queue<T> {
        pub fn steal(&self) -> Steal<T> {
            self.take(1, false).pop_front().map_or(Steal::Empty, Steal::Success)
        }

        pub fn steal_batch_with_limit_and_pop(&self, thief: &Worker<T>, limit: usize) -> Steal<T> {
            let mut batch = self.take(limit, false).into_iter();
            let first = batch.next();
            batch.for_each(|item| thief.push(item));
            first.map_or(Steal::Empty, Steal::Success)
        }

        pub fn steal_batch_with_limit(&self, thief: &Worker<T>, limit: usize) -> Steal<()> {
            let batch = self.take(limit, false);
            let outcome = if batch.is_empty() { Steal::Empty } else { Steal::Success(()) };
            batch.into_iter().for_each(|item| thief.push(item));
            outcome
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
            self.take(1, false).pop_front().ok_or(TryRecvError::Empty)
        }
    }
}
