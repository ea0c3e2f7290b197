//! When an M becomes the keeper of its shard, and when it stops. `sched::keeper` says what that is.

use super::state::Worker;
use crate::clock::Nanos;
use crate::processor::Local;
use crate::tuning;

impl Worker<'_> {
    pub(super) fn is_keeper(&self) -> bool {
        self.scheduler.kept_shard(self.machine).is_some()
    }

    /// For an M whose P has run dry.
    pub(super) fn end_busy_period(&mut self, local: &Local, now: Nanos) {
        self.release_if_long_busy(now);
        if std::mem::take(&mut self.busy_with_own_events) {
            self.short_periods += 1;
        }
        if self.short_periods >= tuning::KEEP_SHARD_AFTER {
            self.short_periods = 0;
            if !self.is_keeper() {
                self.scheduler.keep_shard(self.machine, local.shared.index);
            }
        }
    }

    pub(super) fn release_if_long_busy(&mut self, now: Nanos) {
        if now.saturating_sub(self.busy_since) > tuning::LONG_BUSY_PERIOD {
            (self.short_periods, self.busy_with_own_events) = (0, false);
            self.scheduler.release_shard(self.machine);
        }
    }
}
