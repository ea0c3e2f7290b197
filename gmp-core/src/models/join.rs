//! Join against finish and detach. The model's slab fails a slot that is freed twice.

use super::*;
use crate::goroutine::{Joiner, slab};
use crate::parking::Wait;
use crate::shim::model::thread::Bell;
use std::sync::Arc;
use std::task::{Wake, Waker};

/// A result that counts its drops.
struct Outcome(&'static Witness);

impl Drop for Outcome {
    fn drop(&mut self) {
        self.0.add(1);
    }
}

/// Gives `handle` the right to the result of a goroutine that finishes meanwhile.
fn against_finish(handle: fn(Join<Outcome>)) {
    Model::bounded(3).check(move || {
        let drops = shared::<Witness>();
        let (goroutine, join) = goroutine(move |_| Outcome(drops));
        let slot = goroutine.slot();
        let machine = spawn(move || run_to_end(goroutine));
        handle(join);
        machine.join().unwrap();
        assert_eq!(drops.get(), 1);
        assert!(slab::is_free(slot));
    });
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}

fn poll(join: &mut Join<Outcome>) -> Option<Arc<Bell>> {
    let bell = Arc::<Bell>::default();
    join.enlist(Joiner::Polling(Waker::from(Arc::clone(&bell)))).then_some(bell)
}

#[test]
fn join_against_finish() {
    against_finish(|mut join| {
        let wait = Wait::new();
        if !join.is_finished() && join.enlist(Joiner::Waiting(wait.ticket().0)) {
            wait.park(&"model", None);
        }
        assert!(join.into_result().is_ok());
    });
    against_finish(|join| {
        while !join.is_finished() {
            crate::shim::yield_thread();
        }
        assert!(join.into_result().is_ok());
    });
}

#[test]
fn a_new_waker_against_finish() {
    against_finish(|mut join| {
        poll(&mut join);
        poll(&mut join).inspect(|bell| bell.wait());
        assert!(join.into_result().is_ok());
    });
}

#[test]
fn detach_against_finish() {
    against_finish(drop);
    against_finish(|mut join| drop(poll(&mut join)));
}

#[test]
fn a_dump_against_the_last_reference() {
    against_finish(|join| {
        let slot = join.goroutine().slot();
        let dump = spawn(move || slot.try_retain().is_some_and(|goroutine| goroutine.name().is_some()));
        drop(join);
        assert!(!dump.join().unwrap());
    });
}
