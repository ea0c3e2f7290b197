//! Readiness against waiting. An atomic stands for the socket's buffer in the kernel.

use super::*;
use crate::parking::{Ticket, Wait, deadline_after};
use crate::protocol::readiness::{Event, Mode, Record};
use crate::shim::AtomicU32;
use crate::shim::Ordering::Relaxed;
use std::time::Instant;

const READABLE: Event = Event { directions: [true, false], exceptional: false, broadcast: false };

/// Claims the tickets that `visit` hands out, and wakes their waiters afterwards.
fn waking(visit: impl FnOnce(&mut dyn FnMut(Ticket, bool) -> bool)) {
    let mut woken = Vec::new();
    visit(&mut |ticket, others| ticket.claim(others.into()).map(|claim| woken.push(claim)).is_some());
}

/// The steps of `Readiness::wait`, and of a read around it. Gives up at `deadline`.
fn read_byte(record: &Record<Ticket>, buffered: &AtomicU32, deadline: Option<Instant>) -> bool {
    let mut must_wake_next = false;
    loop {
        let seen = record.count(0);
        if buffered.fetch_update(Relaxed, Relaxed, |bytes| bytes.checked_sub(1)).is_ok() {
            if must_wake_next {
                waking(|wake| record.wake_next(0, wake));
            }
            return true;
        }
        let wait = Wait::new();
        must_wake_next = false;
        if let Ok(key) = record.enlist(0, seen, Mode::Exclusive, wait.ticket()) {
            let Some(token) = wait.park(&"model", deadline) else {
                record.delist(0, key);
                return false;
            };
            must_wake_next = token == 1;
        }
    }
}

/// Two readers, and bytes that arrive in these amounts, with one event for each.
fn two_readers(arrivals: &'static [u32]) {
    Model::bounded(2).check(move || {
        let (record, buffered) = (keep(Record::new()), shared::<AtomicU32>());
        let readers = [(); 2].map(|()| spawn(move || assert!(read_byte(record, buffered, None))));
        for &bytes in arrivals {
            buffered.fetch_add(bytes, Relaxed);
            waking(|wake| record.signal(READABLE, wake));
        }
        readers.into_iter().for_each(|reader| reader.join().unwrap());
    });
}

#[test]
fn no_edge_is_lost_on_two_readers() {
    two_readers(&[1, 1]);
}

#[test]
fn one_event_reaches_two_readers() {
    two_readers(&[2]);
}

#[test]
fn a_reader_that_times_out_takes_no_event_with_it() {
    Model::bounded(2).check(|| {
        let (record, buffered) = (keep(Record::new()), shared::<AtomicU32>());
        let impatient = spawn(move || _ = read_byte(record, buffered, deadline_after(A_WHILE)));
        let patient = spawn(move || _ = read_byte(record, buffered, None));
        buffered.fetch_add(2, Relaxed);
        waking(|wake| record.signal(READABLE, wake));
        [impatient, patient].into_iter().for_each(|reader| reader.join().unwrap());
    });
}
