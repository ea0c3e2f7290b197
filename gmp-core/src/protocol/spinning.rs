//! The spinning protocol: when new work must wake an idle P.
//!
//! Waking a thread for every ready goroutine would cost a system call each, and mostly wake it for
//! nothing. Never waking one would leave work beside an idle CPU. So a P is woken only if none is
//! *spinning*, that is, already looking for work. That is safe as long as a spinner cannot stop
//! without seeing the work that relied on it:
//!
//! ```text
//! producer                            a P that goes idle, or a spinner that stops
//!   queue the goroutine                 update the counts
//!   fence                               fence
//!   if idle > 0 and spinning == 0:      look at every queue; if one has work, do as
//!     start a spinner                 a producer does
//! ```
//!
//! The fences pair up: either the producer sees the new counts, or the other side sees the goroutine.
//! A spinner that found work follows the right-hand column too, so a burst wakes Ps one after another.
//!
//! Both counts share a word, which producers only read unless they have to wake somebody.

use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{AtomicU64, fence};

const SPINNER: u64 = 1 << 32;

#[derive(Default)]
pub(crate) struct IdleCounts(AtomicU64);

impl IdleCounts {
    /// The producer's side, after it has queued work. If true, a spinner has been counted, and the
    /// caller must start one or call [`stop_spinning`](Self::stop_spinning).
    #[inline]
    pub(crate) fn try_add_spinner(&self) -> bool {
        fence(SeqCst);
        self.try_add_spinner_after_swap()
    }

    /// Like [`try_add_spinner`](Self::try_add_spinner), where a `SeqCst` swap queued the work and serves as the fence.
    #[inline]
    pub(crate) fn try_add_spinner_after_swap(&self) -> bool {
        let wanted = |word| (1..SPINNER).contains(&word).then_some(word + SPINNER);
        self.0.fetch_update(SeqCst, SeqCst, wanted).is_ok()
    }

    /// A P that has run dry asks to spin. It is refused only if somebody else is spinning.
    pub(crate) fn start_spinning(&self, at_most: usize) -> bool {
        let allowed = |word| (word / SPINNER < at_most.max(1) as u64).then_some(word + SPINNER);
        self.0.fetch_update(SeqCst, SeqCst, allowed).is_ok()
    }

    /// The caller must then look at every queue, if [`is_unattended`](Self::is_unattended).
    pub(crate) fn stop_spinning(&self) {
        self.0.fetch_sub(SPINNER, SeqCst);
        fence(SeqCst);
    }

    /// The caller must then look at every queue, if [`is_unattended`](Self::is_unattended).
    pub(crate) fn add_idle(&self) {
        self.0.fetch_add(1, SeqCst);
        fence(SeqCst);
    }

    pub(crate) fn remove_idle(&self) {
        self.0.fetch_sub(1, SeqCst);
    }

    /// Whether a P is idle and none is spinning.
    pub(crate) fn is_unattended(&self) -> bool {
        (1..SPINNER).contains(&self.0.load(SeqCst))
    }

    pub(crate) fn idle(&self) -> usize {
        (self.0.load(Relaxed) % SPINNER) as usize
    }

    pub(crate) fn spinning(&self) -> usize {
        (self.0.load(Relaxed) / SPINNER) as usize
    }
}
