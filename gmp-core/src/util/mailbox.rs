//! Messages to one of the runtime's own threads.

use crate::clock::{self, NEVER, Nanos};
use crate::shim;
use crossbeam_channel::{Receiver, Sender};
use std::sync::RwLock;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::thread::{self, Thread};

/// Posting and waking are apart, so that the system call can be made outside a lock. The owner sleeps
/// with `thread::park`, since a blocking receive would first yield its CPU, perhaps to a long job.
pub(crate) struct Mailbox<T> {
    sender: Sender<T>,
    receiver: Receiver<T>,
    owner: RwLock<Option<Thread>>,
}

impl<T> Mailbox<T> {
    pub(crate) fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver, owner: RwLock::new(None) }
    }

    /// Makes the calling thread the owner. It must look for news before it first sleeps.
    pub(crate) fn set_owner(&self) {
        let owner = thread::current();
        *shim::write(&self.owner) = Some(owner);
        fence(SeqCst); // with the one in `wake`: the owner is woken, or sees what it was woken for
    }

    pub(crate) fn post(&self, message: T) {
        self.sender.send(message).expect("a mailbox keeps its own receiver");
    }

    /// Ends the owner's current or next [`sleep`](Self::sleep).
    pub(crate) fn wake(&self) {
        fence(SeqCst);
        let owner = shim::read(&self.owner).clone();
        if let Some(owner) = owner {
            owner.unpark();
        }
    }

    pub(crate) fn take(&self) -> Option<T> {
        self.receiver.try_recv().ok()
    }

    /// May return early.
    pub(crate) fn sleep(&self, until: Nanos) {
        if until == NEVER { thread::park() } else { thread::park_timeout(clock::until(until)) }
    }
}
