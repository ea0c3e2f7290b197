//! Queueing the goroutines that timers or the poller have woken together.

use super::context;
use super::state::Scheduler;
use super::wake::schedule;
use crate::goroutine::{Priority, Runnable};
use crate::processor::Local;

impl Scheduler {
    /// Queues the goroutines that this P's own M has woken, between two runs.
    pub(crate) fn push_batch(&self, local: &mut Local, batch: &mut Vec<Runnable>) {
        self.forward_to_other_runtimes(batch);
        self.note_polled(batch);
        sample_latencies(batch);
        // If this P will have just one goroutine to run, no other P need be woken.
        let surplus = batch.len() > usize::from(!local.has_work());
        for goroutine in batch.drain(..) {
            match goroutine.slot().priority() {
                Priority::Normal => local.push_cold(goroutine),
                _ => self.inject_near(local, goroutine),
            }
        }
        local.warm();
        if surplus {
            self.announce_work();
        }
    }

    pub(crate) fn inject_batch(&self, batch: &mut Vec<Runnable>) {
        self.forward_to_other_runtimes(batch);
        self.note_polled(batch);
        sample_latencies(batch);
        if !batch.is_empty() {
            batch.drain(..).for_each(|goroutine| self.push_shared(goroutine));
            self.announce_work();
        }
    }

    /// An event on a shared descriptor also wakes the goroutines of other runtimes.
    fn forward_to_other_runtimes(&self, batch: &mut Vec<Runnable>) {
        batch.extract_if(.., |goroutine| goroutine.slot().runtime() != self.id).for_each(schedule);
    }
}

fn sample_latencies(batch: &[Runnable]) {
    let context = context::current();
    if context.machine().is_none() && !batch.is_empty() {
        context.sampler.renew(crate::clock::now()); // an M does so in its housekeeping
    }
    batch.iter().for_each(|goroutine| context.sample_latency(goroutine.slot()));
}
