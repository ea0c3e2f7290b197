//! How a P shares its time between deferred goroutines and all the others.

use crate::clock::Nanos;
use crate::tuning;

#[derive(Default)]
pub(crate) struct Turns {
    deferred_since: Option<Nanos>,
    others_until: Nanos,
}

impl Turns {
    /// Whether a deferred goroutine should go first.
    pub(crate) fn is_deferred_turn(&mut self, now: Nanos) -> bool {
        if let Some(since) =
            self.deferred_since.take_if(|since| now.saturating_sub(*since) >= tuning::DEFERRED_MIN_TURN)
        {
            self.others_until = now + (now - since).min(tuning::OTHERS_MAX_TURN);
        }
        self.deferred_since.is_some() || now >= self.others_until
    }

    /// A deferred goroutine is about to run.
    pub(crate) fn note_deferred(&mut self, now: Nanos) {
        self.deferred_since.get_or_insert(now);
    }
}
