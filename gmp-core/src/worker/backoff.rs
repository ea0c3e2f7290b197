//! Pausing a thief whose batches are not worth moving.
//!
//! The victim pays for as many cache misses as the thief. So if a batch kept the thief busy for no longer than moving it
//! took, the victim would have been faster alone. The thief then naps before it steals again.

use crate::clock::Nanos;
use crate::tuning;

#[derive(Default)]
pub(super) struct StealBackoff {
    /// The last batch has paid for its move if it lasts until then.
    pays_at: Option<Nanos>,
    nap: Nanos,
}

impl StealBackoff {
    pub(super) fn note_steal(&mut self, count: usize, now: Nanos) {
        self.pays_at = (count >= tuning::JUDGED_BATCH).then(|| now + count as Nanos * tuning::MOVE_COST);
    }

    /// For a P that has run dry: how long to nap before it steals again.
    pub(super) fn take_nap(&mut self, now: Nanos) -> Option<Nanos> {
        let has_paid = now >= self.pays_at.take()?;
        self.nap = if has_paid { 0 } else { (2 * self.nap).clamp(tuning::FIRST_NAP, tuning::LONGEST_NAP) };
        (!has_paid).then_some(self.nap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tuning::{FIRST_NAP, JUDGED_BATCH, LONGEST_NAP, MOVE_COST};

    #[test]
    fn naps_grow_while_batches_do_not_pay_and_end_when_one_does() {
        let mut backoff = StealBackoff::default();
        let mut nap_after = |count: usize, each: Nanos| {
            backoff.note_steal(count, 1);
            let nap = backoff.take_nap(1 + count as Nanos * each);
            assert_eq!(backoff.take_nap(1), None, "one nap for each batch");
            nap
        };
        assert_eq!(nap_after(100, MOVE_COST / 2), Some(FIRST_NAP));
        assert_eq!(nap_after(100, MOVE_COST / 2), Some(2 * FIRST_NAP));
        assert_eq!((0..20).filter_map(|_| nap_after(100, 0)).max(), Some(LONGEST_NAP));
        assert_eq!(nap_after(100, MOVE_COST), None);
        assert_eq!(nap_after(100, 0), Some(FIRST_NAP));
        assert_eq!(nap_after(JUDGED_BATCH - 1, 0), None);
    }
}
