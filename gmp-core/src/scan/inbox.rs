//! Where goroutines wait for the one M that may run them.

use crate::goroutine::{Runnable, Slot};
use crate::shim::{self, MutexGuard};
use crate::util::counter::Counter;
use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// The goroutines that only one M may run.
#[derive(Default)]
pub(crate) struct Inbox {
    has_mail: AtomicBool,
    /// The M has no P, or is napping with one, and must be told of mail. Pairs with `has_mail`: each
    /// side writes its own flag and then reads the other's.
    pub away: AtomicBool,
    mail: Mutex<Mail>,
}

#[derive(Default)]
struct Mail {
    /// With whether each was sent without a scan.
    goroutines: VecDeque<(Runnable, bool)>,
    /// The run in which sysmon last found the M stuck.
    stuck_in: Option<u64>,
}

impl Inbox {
    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.has_mail.load(SeqCst)
    }

    pub(crate) fn pop(&self) -> Option<Runnable> {
        let mut mail = self.lock();
        let first = mail.goroutines.pop_front();
        if mail.goroutines.is_empty() {
            self.has_mail.store(false, Relaxed);
        }
        first.map(|(goroutine, _)| goroutine)
    }

    /// Takes the unscanned goroutines out, and refuses more for as long as `run` lasts.
    pub(crate) fn evict(&self, run: u64, evicted: &mut Vec<Runnable>) {
        let mut mail = self.lock();
        if mail.stuck_in.replace(run) != Some(run) {
            for (goroutine, unscanned) in std::mem::take(&mut mail.goroutines) {
                if unscanned {
                    evicted.push(goroutine)
                } else {
                    mail.goroutines.push_back((goroutine, false))
                }
            }
            self.has_mail.store(!mail.goroutines.is_empty(), SeqCst);
        }
    }

    /// The goroutines that no other M could run.
    pub(crate) fn bound(&self) -> Vec<&'static Slot> {
        self.lock()
            .goroutines
            .iter()
            .filter(|(_, unscanned)| !unscanned)
            .map(|(bound, _)| bound.slot())
            .collect()
    }

    /// Queues a goroutine, and says whether the M must be woken for it. One that is `unscanned` is refused
    /// if the M is stuck in its current `run`.
    pub(super) fn push(&self, goroutine: Runnable, unscanned: bool, run: &Counter) -> Result<bool, Runnable> {
        let mut mail = self.lock();
        if unscanned && mail.stuck_in == Some(run.get()) {
            return Err(goroutine);
        }
        mail.goroutines.push_back((goroutine, unscanned));
        let first = !self.has_mail.swap(true, SeqCst);
        drop(mail);
        Ok(first && self.away.load(SeqCst))
    }

    fn lock(&self) -> MutexGuard<'_, Mail> {
        shim::lock(&self.mail)
    }
}
