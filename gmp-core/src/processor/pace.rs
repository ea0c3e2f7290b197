//! When a busy P does its housekeeping.

use crate::clock::{self, Nanos};
use crate::tuning;

/// Fits the number of runs between rounds to how long they take.
#[derive(Default)]
pub(crate) struct Pace {
    /// Since the last round.
    runs: u32,
    /// After how many runs the next round is due.
    stride: u32,
    /// The time at the last round.
    pub now: Nanos,
    runs_since_poll: u32,
    polled_at: Nanos,
    pub polled_others_at: Nanos,
    pub served_oldest_at: Nanos,
    pub balanced_at: Nanos,
}

impl Pace {
    /// Counts a run. True if a round is due.
    #[inline]
    pub(crate) fn tick(&mut self) -> bool {
        self.runs += 1;
        self.runs >= self.stride
    }

    /// Makes a round due before the next run.
    #[inline]
    pub(crate) fn expire(&mut self) {
        self.stride = 0;
    }

    /// After time in which the P ran nothing.
    pub(crate) fn restart(&mut self, now: Nanos) {
        (self.now, self.runs, self.stride) = (now, 0, self.stride.max(2));
    }

    /// Whether the poller has waited as long as it may, however few runs there have been.
    pub(crate) fn is_poll_overdue(&self) -> bool {
        self.now.saturating_sub(self.polled_at) >= tuning::POLL_MAX_INTERVAL
    }

    /// Whether a busy P should poll in this round.
    pub(crate) fn is_poll_due(&self) -> bool {
        self.is_poll_overdue()
            || self.runs_since_poll >= tuning::HOUSEKEEPING_MAX_RUNS
                && self.now - self.polled_at >= tuning::POLL_MIN_INTERVAL
    }

    pub(crate) fn note_poll(&mut self, now: Nanos) {
        (self.runs_since_poll, self.polled_at) = (0, now);
    }

    /// Starts a round. Returns the mean length of the runs since the last one, if they were fast-switching.
    pub(crate) fn advance(&mut self) -> Option<Nanos> {
        let now = clock::now();
        let mean = (now - self.now) / Nanos::from(self.runs.max(1));
        let fast_switching = mean < tuning::SHORT_RUN && self.runs > 2;
        // One short run says little about the next, so the stride grows by steps.
        let longest = (2 * self.stride.max(self.runs) + 1).min(tuning::HOUSEKEEPING_MAX_RUNS);
        self.stride = (tuning::HOUSEKEEPING_EVERY / mean.max(1)).clamp(1, longest.into()) as u32;
        self.runs_since_poll = self.runs_since_poll.saturating_add(self.runs);
        (self.now, self.runs) = (now, 0);
        fast_switching.then_some(mean)
    }
}

/// Whether `every` has passed since `last`, which is then moved to `now`.
pub(crate) fn is_due(last: &mut Nanos, every: Nanos, now: Nanos) -> bool {
    let due = now - *last >= every;
    *last = if due { now } else { *last };
    due
}
