//! The queues of the goroutines that wait on futexes.

use super::*;
use crate::intercept::futex_queue::{Backlog, Key, Queue};
use crate::parking::deadline_after;
use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::model::thread::Bell;
use crate::shim::{AtomicU32, fence};
use std::time::Instant;

/// Two words whose addresses hash alike.
struct Futexes {
    words: [AtomicU32; 2],
    queue: Queue,
    backlog: Backlog,
}

impl Futexes {
    fn new() -> &'static Self {
        keep(Self { words: Default::default(), queue: Queue::new(), backlog: Backlog::new() })
    }

    fn wait(&self, word: usize, deadline: Option<Instant>) -> Option<bool> {
        let (key, is_unchanged) = (Key { address: word, bits: 1 }, || self.words[word].load(Relaxed) == 0);
        self.queue.wait(key, is_unchanged, |wait| wait.park(&"model", deadline), drop)
    }

    fn wait_until_set(&self, word: usize) {
        while self.words[word].load(Relaxed) == 0 {
            self.wait(word, None);
        }
    }

    /// As a plain thread does it: the fence is the kernel's, and what it claims goes through the backlog.
    fn set_and_wake_one(&self, word: usize) {
        self.words[word].store(1, Relaxed);
        fence(SeqCst);
        if self.queue.has_waiters() {
            self.backlog.push(self.queue.claim(Key { address: word, bits: 1 }, 1).1);
        }
    }
}

const fn bounded(preemptions: usize) -> Model {
    Model { atomics: 96, ..Model::bounded(preemptions) }
}

#[test]
fn a_futex_wait_against_its_waker() {
    bounded(3).check(|| {
        let futexes = Futexes::new();
        let waker = spawn(|| futexes.set_and_wake_one(0));
        futexes.wait_until_set(0);
        waker.join().unwrap();
        assert!(!futexes.queue.has_waiters());
    });
}

/// The other waiter may hold the lock when the waker comes, as one does that a signal handler has interrupted.
#[test]
fn a_futex_waker_against_a_neighbour_that_times_out() {
    bounded(2).check(|| {
        let futexes = Futexes::new();
        let neighbour = spawn(|| futexes.wait(1, deadline_after(A_WHILE)));
        let waker = spawn(|| futexes.set_and_wake_one(0));
        futexes.wait_until_set(0);
        waker.join().unwrap();
        neighbour.join().unwrap();
        assert!(!futexes.queue.has_waiters());
    });
}

#[test]
fn a_futex_wake_up_is_not_spent_on_a_timeout() {
    bounded(2).check(|| {
        let futexes = Futexes::new();
        let impatient = spawn(|| {
            if futexes.wait(0, deadline_after(A_WHILE)) == Some(true) {
                futexes.set_and_wake_one(0);
            }
        });
        let waker = spawn(|| futexes.set_and_wake_one(0));
        futexes.wait_until_set(0);
        waker.join().unwrap();
        impatient.join().unwrap();
    });
}

#[test]
fn a_futex_waiter_that_is_parked_goes_through_the_backlog() {
    super::scheduler::check(1, 2, |runtime| {
        let (futexes, done) = (Futexes::new(), shared::<Bell>());
        runtime.spawn(|| {
            futexes.wait_until_set(0);
            done.ring();
        });
        futexes.set_and_wake_one(0);
        futexes.backlog.flush();
        done.wait();
    });
}
