//! How other threads reach sysmon.

use crate::machine::Grant;
use crate::sys::ThreadProbe;
use crate::util::mailbox::Mailbox;
use crossbeam_utils::atomic::AtomicCell;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

pub(crate) enum Order {
    StartThread(Option<Grant>),
}

pub(crate) struct SysmonLink {
    pub orders: Mailbox<Order>,
    /// It looks so seldom that `blocking` should wake it.
    pub backed_off: AtomicBool,
    pub probe: AtomicCell<Option<ThreadProbe>>,
    pub thread: Mutex<Option<JoinHandle<()>>>,
}

impl SysmonLink {
    pub(crate) fn new() -> Self {
        Self {
            orders: Mailbox::new(),
            backed_off: AtomicBool::new(false),
            probe: AtomicCell::new(None),
            thread: Mutex::new(None),
        }
    }

    /// Has sysmon look now and often, if it had backed off.
    #[inline]
    pub(crate) fn wake_if_backed_off(&self) {
        if self.backed_off.load(Relaxed) && self.backed_off.swap(false, Relaxed) {
            self.orders.wake();
        }
    }
}
