//! When a busy P does its housekeeping.

use crate::clock::{self, Nanos};
use crate::tuning;

/// Fits the number of runs between two rounds to how long the runs take.
#[derive(Default)]
pub(super) struct Pace {
    /// Since the last round.
    runs: u32,
    /// After how many runs the next round is due.
    stride: u32,
    is_expired: bool,
    /// The time at the last round.
    pub now: Nanos,
    runs_since_poll: u32,
    polled_at: Nanos,
    evened_at: Nanos,
}

impl Pace {
    /// Counts a run. True if a round is due.
    #[inline]
    pub(super) fn tick(&mut self) -> bool {
        self.runs += 1;
        self.runs >= self.stride || self.is_expired
    }

    /// About how many goroutines the P runs between two rounds.
    pub(super) fn stride(&self) -> usize {
        self.stride.max(1) as usize
    }

    /// What the P has run since this time is taken to be in its cache.
    #[inline]
    pub(super) fn lately(&self) -> Nanos {
        self.now.saturating_sub(tuning::HOUSEKEEPING_EVERY)
    }

    /// Makes a round due before the next run.
    #[inline]
    pub(super) fn expire(&mut self) {
        self.is_expired = true;
    }

    /// After time in which the P ran nothing.
    pub(super) fn restart(&mut self, now: Nanos) {
        (self.now, self.runs, self.stride) = (now, 0, self.stride.max(2));
    }

    /// Starts a round. Returns how long the runs since the last one took on average.
    pub(super) fn advance(&mut self) -> Nanos {
        let now = clock::now();
        let mean = (now - self.now) / Nanos::from(self.runs.max(1));
        // One short run says little about the next, so the stride grows by steps.
        let longest = (2 * self.stride + 1).min(tuning::HOUSEKEEPING_MAX_RUNS);
        self.stride = (tuning::HOUSEKEEPING_EVERY / mean.max(1)).clamp(1, longest.into()) as u32;
        self.runs_since_poll = self.runs_since_poll.saturating_add(self.runs);
        (self.now, self.runs, self.is_expired) = (now, 0, false);
        mean
    }

    /// Whether the poller has waited as long as it may, however few runs there have been.
    pub(super) fn is_poll_overdue(&self) -> bool {
        self.now.saturating_sub(self.polled_at) >= tuning::NEGLECTED_AFTER
    }

    /// Whether a busy P should poll in this round. That is a system call, so it waits for many runs and two rounds' time.
    pub(super) fn is_poll_due(&self) -> bool {
        self.is_poll_overdue()
            || self.runs_since_poll >= tuning::HOUSEKEEPING_MAX_RUNS
                && self.now.saturating_sub(self.polled_at) >= 2 * tuning::HOUSEKEEPING_EVERY
    }

    pub(super) fn note_poll(&mut self) {
        (self.runs_since_poll, self.polled_at) = (0, self.now);
    }

    /// True in one round for each [`tuning::NEGLECTED_AFTER`].
    pub(super) fn take_fair_turn(&mut self) -> bool {
        let is_due = self.now - self.evened_at >= tuning::NEGLECTED_AFTER;
        self.evened_at = if is_due { self.now } else { self.evened_at };
        is_due
    }
}
