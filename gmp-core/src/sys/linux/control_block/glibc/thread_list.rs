//! Keeping blocks on glibc's list of threads.
//!
//! `dlopen` walks that list to give a new library's thread-locals their first values, and `dlclose` to wait for
//! threads that are looking up a symbol. glibc guards it with a lock that it does not export. So gmp keeps to a
//! stretch of the list that glibc never changes: the one between two *anchors*, neighbouring threads that have
//! ended and are never joined. glibc adds only at the head, and removes only its own threads, so all that it ever
//! writes of this stretch is the first anchor's `previous` and the last one's `next`.
//!
//! That leaves glibc's readers, who go forwards, holding the lock:
//!
//! - A node is complete before one store publishes it.
//! - A removed node still leads on, and stays mapped until [`await_readers`] has had the lock pass through other hands.

use super::super::lock::lock;
use super::thread_pointer::at;
use crate::sys::fork::OnlyThread;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicUsize, fence};

#[repr(C)]
struct Node {
    next: AtomicUsize,
    previous: AtomicUsize,
}

/// # Safety
/// `address` is that of a node in a mapped block.
unsafe fn node<'a>(address: usize) -> &'a Node {
    // SAFETY: the caller's promise.
    unsafe { &*at(address, 0) }
}

/// Nodes are given by address.
pub(super) struct ThreadList {
    /// 0 in a forked child, until it has anchors of its own.
    first_anchor: Mutex<usize>,
}

impl ThreadList {
    /// `None` unless `last` directly follows `first`.
    ///
    /// # Safety
    /// Both are the nodes of threads that are never joined or detached.
    pub(super) unsafe fn between(first: usize, last: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        let adjacent =
            unsafe { node(first).next.load(Acquire) == last && node(last).previous.load(Acquire) == first };
        adjacent.then(|| Self { first_anchor: Mutex::new(first) })
    }

    /// glibc has emptied the list.
    pub(super) fn enter_child(&'static self, only_thread: &OnlyThread) {
        only_thread.reset(&self.first_anchor, Mutex::new(0));
    }

    pub(super) fn is_anchored(&self) -> bool {
        *lock(&self.first_anchor) != 0
    }

    /// Takes over `other`'s anchors, unless it has some by now. Returns whether it did.
    pub(super) fn adopt(&self, other: Self) -> bool {
        let mut anchor = lock(&self.first_anchor);
        let has_none = *anchor == 0;
        if has_none {
            *anchor = *lock(&other.first_anchor);
        }
        has_none
    }

    /// Has later blocks come after this one.
    ///
    /// # Safety
    /// `first` was added, and is never removed.
    pub(super) unsafe fn keep_first(&self, first: usize) {
        *lock(&self.first_anchor) = first;
    }

    /// From its return on, the loader either initialises this block's thread-locals of a new library, or has
    /// already made that library known to `_dl_allocate_tls`.
    ///
    /// # Safety
    /// `added` is in a block with a complete descriptor, which is on no list, and keeps invariant 1.
    pub(super) unsafe fn add(&self, added: usize) {
        let anchor = lock(&self.first_anchor);
        // SAFETY: the caller's promise, and the others are on the list.
        unsafe {
            let next = node(*anchor).next.load(Relaxed);
            node(added).next.store(next, Relaxed);
            node(added).previous.store(*anchor, Relaxed);
            node(next).previous.store(added, Relaxed);
            node(*anchor).next.store(added, Release);
        }
        fence(SeqCst);
    }

    /// # Safety
    /// `removed` was added, and is removed once.
    pub(super) unsafe fn remove(&self, removed: usize) {
        let _turn = lock(&self.first_anchor);
        // SAFETY: all three are on the list.
        unsafe {
            let (next, previous) = (node(removed).next.load(Relaxed), node(removed).previous.load(Relaxed));
            node(next).previous.store(previous, Relaxed);
            node(previous).next.store(next, Release);
        }
    }
}

/// Takes a node off whichever of glibc's lists it is on, if any.
///
/// # Safety
/// It and its neighbours are mapped.
pub(super) unsafe fn withdraw(address: usize, _: &OnlyThread) {
    // SAFETY: the caller's promise. No other thread can be at the list.
    unsafe {
        let (next, previous) = (node(address).next.load(Relaxed), node(address).previous.load(Relaxed));
        if [&node(next).previous, &node(previous).next].iter().all(|link| link.load(Relaxed) == address) {
            node(next).previous.store(previous, Relaxed);
            node(previous).next.store(next, Relaxed);
        }
    }
}

/// Returns once glibc cannot be looking at a node that was removed before the call. False if that is unknown.
///
/// Starting a thread puts it on the list, and so takes the lock.
pub(super) fn await_readers() -> bool {
    extern "C" fn nothing(_: *mut libc::c_void) -> *mut libc::c_void {
        ptr::null_mut()
    }
    let mut thread = 0;
    // SAFETY: a valid out-pointer, and the thread is joined once.
    unsafe {
        libc::pthread_create(&mut thread, ptr::null(), nothing, ptr::null_mut()) == 0
            && libc::pthread_join(thread, ptr::null_mut()) == 0
    }
}
