//! An M: one of the runtime's threads, as other threads see it.

use super::Tally;
use super::affinity::{Inbox, ThreadLocals};
use super::processor::Local;
use crate::mailbox::Mailbox;
use crate::protocol::lease::Lease;
use crate::recorder::Lane;
use crate::sys::ThreadProbe;
use crate::task::Slot;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock};
use std::thread::JoinHandle;

/// A P on its way to an M.
pub(super) struct Grant {
    pub local: Box<Local>,
    /// It has been counted as spinning.
    pub spinning: bool,
}

pub(crate) struct Machine {
    pub index: u32,
    pub hot: CachePadded<Hot>,
    pub(super) inbox: CachePadded<Inbox>,
    pub(super) lane: CachePadded<Lane>,
    pub(super) thread_locals: OnceLock<ThreadLocals>,
    pub(super) grants: Mailbox<Grant>,
    /// It is the idle M that sleeps in the poller. Written under the idle lock.
    pub(super) polling: AtomicBool,
    pub(super) probe: OnceLock<ThreadProbe>,
    pub(super) thread: Mutex<Option<JoinHandle<()>>>,
    /// Its thread leaves its thread-locals to an abandoned goroutine.
    pub(super) vanishes: AtomicCell<bool>,
    /// Its thread is about to end, and can be joined.
    pub(super) exited: AtomicBool,
}

/// What the M itself touches at every switch.
pub(crate) struct Hot {
    pub(super) lease: Lease<Box<Local>>,
    /// Changes whenever a goroutine starts to run here, and when the M loses its P.
    pub(super) run: Tally,
    /// The latest run that has been told to yield.
    pub(super) alerted: AtomicU64,
    /// sysmon asks for housekeeping before the next run.
    pub(super) nudged: AtomicBool,
    /// Counts both the starts and the ends of `blocking` calls, so it is odd during one.
    pub(super) announcements: Tally,
    pub current: AtomicCell<Option<&'static Slot>>,
    pub spawned: Tally,
    pub finished: Tally,
    pub migrations: Tally,
    pub held_back: Tally,
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Dropping the handle would detach the thread, and glibc may then reuse the memory of one that has ended.
        if self.vanishes.load() {
            std::mem::forget(std::mem::take(&mut self.thread));
        }
    }
}

impl Machine {
    pub(super) fn new(index: u32) -> Box<Self> {
        let hot = Hot {
            lease: Lease::new(),
            run: Tally::default(),
            alerted: AtomicU64::new(0),
            nudged: AtomicBool::new(false),
            announcements: Tally::default(),
            current: AtomicCell::new(None),
            spawned: Tally::default(),
            finished: Tally::default(),
            migrations: Tally::default(),
            held_back: Tally::default(),
        };
        Box::new(Self {
            index,
            hot: hot.into(),
            inbox: CachePadded::default(),
            lane: CachePadded::default(),
            thread_locals: OnceLock::new(),
            grants: Mailbox::new(),
            polling: AtomicBool::new(false),
            probe: OnceLock::new(),
            thread: Mutex::new(None),
            vanishes: AtomicCell::new(false),
            exited: AtomicBool::new(false),
        })
    }

    /// Tells the goroutine of `run` to yield at its next chance. A later one is not affected.
    pub(super) fn alert(&self, run: u64) {
        self.hot.alerted.fetch_max(run, Relaxed);
    }

    #[inline]
    pub(super) fn is_alerted(&self) -> bool {
        self.hot.alerted.load(Relaxed) >= self.hot.run.get()
    }

    /// Whether its goroutine is inside `blocking`.
    pub(crate) fn is_announced(&self) -> bool {
        self.hot.announcements.get() % 2 == 1
    }
}
