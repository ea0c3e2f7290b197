//! When a busy P does its housekeeping.

use crate::clock::{self, Nanos};
use crate::tuning;

/// Fits the number of runs between rounds to how long they take.
#[derive(Default)]
pub(crate) struct Pace {
    runs: u32,
    stride: u32,
    /// The time at the last round.
    pub now: Nanos,
    /// Runs since the poller was last visited, and when that was.
    pub polled: (u32, Nanos),
    pub(crate) polled_others: Nanos,
    pub(crate) served_oldest: Nanos,
    pub(crate) balanced: Nanos,
}

impl Pace {
    /// Counts a run. True if a round is due.
    #[inline]
    pub(crate) fn tick(&mut self) -> bool {
        self.runs += 1;
        self.runs >= self.stride
    }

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
        self.now.saturating_sub(self.polled.1) >= tuning::POLL_MAX_INTERVAL
    }

    /// Starts a round. Returns the mean length of the runs since the last one, if they were fast-switching.
    pub(crate) fn advance(&mut self) -> Option<Nanos> {
        let now = clock::now();
        let mean = (now - self.now) / Nanos::from(self.runs.max(1));
        let fast_switching = mean < tuning::SHORT_RUN && self.runs > 2;
        // One short run says little about the next, so the stride grows by steps.
        let longest = (2 * self.stride.max(self.runs) + 1).min(tuning::HOUSEKEEPING_MAX_RUNS);
        self.stride = (tuning::HOUSEKEEPING_EVERY / mean.max(1)).clamp(1, longest.into()) as u32;
        self.polled.0 = self.polled.0.saturating_add(self.runs);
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
