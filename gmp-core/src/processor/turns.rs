//! How a P shares its time between deferred goroutines and all the others.

use crate::clock::{MICRO, MILLI, Nanos};

/// The deferred ones' turn ends at the first pick after this.
const SHORTEST_TURN: Nanos = 500 * MICRO;
/// The others' turn lasts as long as that one did, up to this.
const LONGEST_TURN: Nanos = 10 * MILLI;

#[derive(Default)]
pub(crate) struct Turns {
    deferred_since: Option<Nanos>,
    others_until: Nanos,
}

impl Turns {
    /// Whether a deferred goroutine should go first.
    pub(crate) fn is_deferred_turn(&mut self, now: Nanos) -> bool {
        if let Some(since) = self.deferred_since.take_if(|since| now.saturating_sub(*since) >= SHORTEST_TURN)
        {
            self.others_until = now + (now - since).min(LONGEST_TURN);
        }
        self.deferred_since.is_some() || now >= self.others_until
    }

    /// A deferred goroutine is about to run.
    pub(crate) fn note_deferred(&mut self, now: Nanos) {
        self.deferred_since.get_or_insert(now);
    }
}
