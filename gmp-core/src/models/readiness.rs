//! Readiness against waiting. An atomic stands for the socket's buffer in the kernel.

use super::*;
use crate::parking::{Ticket, Wait, deadline_after};
use crate::protocol::readiness::{Event, Record};
use crate::shim::AtomicU32;
use crate::shim::Ordering::Relaxed;
use std::time::Instant;

const READABLE: Event = Event { directions: [true, false], exceptional: false };

fn signal(record: &Record<Ticket>, generation: u32) {
    let mut woken = Vec::new();
    record.signal(generation, READABLE, |ticket| woken.push(ticket.claim(0)));
}

/// The steps of `Readiness::wait`.
fn wait(record: &Record<Ticket>, seen: u64, deadline: Option<Instant>) -> bool {
    let wait = Wait::new();
    let ticket = wait.ticket();
    let signalled = !record.enlist(0, seen, ticket) || wait.park(&"model", deadline).is_some();
    if !signalled {
        record.delist(0, &ticket);
    }
    signalled
}

fn read_byte(record: &Record<Ticket>, buffered: &AtomicU32) {
    loop {
        let seen = record.count(0);
        if buffered.fetch_update(Relaxed, Relaxed, |bytes| bytes.checked_sub(1)).is_ok() {
            return;
        }
        wait(record, seen, None);
    }
}

#[test]
fn no_edge_is_lost_on_two_readers() {
    Model::bounded(2).check(|| {
        let (record, buffered) = (keep(Record::new()), shared::<AtomicU32>());
        let readers = [(); 2].map(|()| spawn(move || read_byte(record, buffered)));
        for _ in 0..2 {
            buffered.fetch_add(1, Relaxed);
            signal(record, 0);
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn an_event_for_a_closed_descriptor_does_not_reach_the_next() {
    Model::EXHAUSTIVE.check(|| {
        let record = keep(Record::new());
        let poller = spawn(move || signal(record, 0));
        let generation = record.recycle();
        let seen = record.count(0);
        assert!(!wait(record, seen, deadline_after(A_WHILE)), "a stale event ended the wait");
        poller.join().unwrap();
        let poller = spawn(move || signal(record, generation));
        assert!(wait(record, seen, None));
        poller.join().unwrap();
    });
}
