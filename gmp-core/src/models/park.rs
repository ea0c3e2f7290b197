//! Park against unpark.

use super::*;
use crate::parking::{Wait, deadline_after};
use crate::protocol::park::UNCLAIMED;

#[test]
fn a_goroutine_against_its_waker_and_its_timer() {
    Model::EXHAUSTIVE.check(|| {
        let witnesses @ [message, frames] = shared();
        let (goroutine, ticket, join) = parking_goroutine(witnesses);
        let timer = spawn(move || wake(ticket, UNCLAIMED));
        let waker = spawn(move || {
            message.add(1);
            wake(ticket, 0)
        });
        commit(goroutine, frames);
        let (woken, timed_out) = (waker.join().unwrap(), timer.join().unwrap());
        assert_ne!(woken, timed_out);
        assert_eq!(join.into_result().unwrap(), if woken { (Some(0), 1) } else { (Some(UNCLAIMED), 0) });
    });
}

#[test]
fn a_thread_against_two_wakers() {
    Model::bounded(3).check(|| {
        let (wait, messages) = (Wait::new(), shared::<[Witness; 2]>());
        let ticket = wait.ticket();
        let wakers = [0, 1].map(|token| {
            spawn(move || {
                messages[token].add(1);
                ticket.claim(token as u32).is_some()
            })
        });
        let token = wait.park(&"model", None).expect("a token") as usize;
        assert_eq!(messages[token].get(), 1);
        assert_eq!(wakers.map(|waker| waker.join().unwrap()), [token == 0, token == 1]);
    });
}

#[test]
fn a_timeout_against_a_claim_that_may_come_too_late() {
    Model::EXHAUSTIVE.check(|| {
        let wait = Wait::new();
        let ticket = wait.ticket();
        let waker = spawn(move || ticket.claim(5).is_some());
        let first = wait.park(&"model", deadline_after(A_WHILE));
        let second = Wait::new().park(&"model", deadline_after(A_WHILE));
        assert_eq!((first, second), (waker.join().unwrap().then_some(5), None));
    });
}

#[test]
fn a_permit_is_never_lost_or_invented() {
    Model::bounded(3).check(|| {
        let (main, messages) = (crate::current(), shared::<[Witness; 2]>());
        let peer = std::sync::Arc::new(OnceLock::new());
        let introduction = std::sync::Arc::clone(&peer);
        let other = spawn(move || {
            introduction.get_or_init(crate::current);
            messages[0].add(1);
            main.unpark();
            crate::park();
            messages[1].add(1);
            main.unpark();
        });
        crate::park();
        assert_eq!(messages[0].get(), 1);
        peer.get().unwrap().unpark();
        crate::park();
        assert_eq!(messages[1].get(), 1);
        other.join().unwrap();
    });
}
