//! The shrinker, and a stopping runtime, against resume.

use super::*;
use crate::goroutine::Inspection;
use crate::protocol::park::Seen;

fn shrink(slot: &'static Slot, frames: &Witness) {
    if let Seen::Parked(round) = slot.park.look()
        && let Some(mut inspection) = Inspection::begin(slot, round)
    {
        frames.add(1);
        inspection.shrink();
        inspection.run_inside(&mut || ());
        inspection.end().map(run_to_end);
    }
}

#[test]
fn the_shrinker_against_park_and_resume() {
    Model::EXHAUSTIVE.check(|| {
        let witnesses @ [message, frames] = shared();
        let (goroutine, ticket, join) = parking_goroutine(witnesses);
        let shrinker = spawn(move || shrink(ticket.slot, frames));
        let waker = spawn(move || {
            message.add(1);
            assert!(wake(ticket, 0));
        });
        commit(goroutine, frames);
        [shrinker, waker].into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(join.into_result().unwrap(), (Some(0), 1));
    });
}

#[test]
fn an_abandoned_goroutine_takes_no_message() {
    Model::EXHAUSTIVE.check(|| {
        let witnesses @ [_, frames] = shared();
        let (goroutine, ticket, join) = parking_goroutine(witnesses);
        assert!(goroutine.commit().is_none());
        let shrinker = spawn(move || shrink(ticket.slot, frames));
        let waker = spawn(move || wake(ticket, 0));
        if let Some(seized) = Runnable::seize(ticket.slot, ticket.round) {
            seized.abandon::<NoScheduler>(String::new());
        }
        shrinker.join().unwrap();
        assert_eq!(waker.join().unwrap(), join.into_result().is_ok());
    });
}
