//! The descriptors of one shard, by the token that their events carry.
//!
//! The kernel may still hold events for a descriptor that has gone, and its place in the table may have been
//! reused. So a token is a place and a serial number, and an event whose number does not match is dropped.

use super::waiter::{Record, Waiter};
use crate::goroutine::{Claim, Runnable};
use crate::protocol::readiness::Event;
use crate::shim::{Mutex, lock};
use crate::sys::arch;
use mio::Token;
use slab::Slab;
use std::sync::Arc;
use std::task::Waker;

/// A table with room for more than this shrinks when it is mostly empty.
const KEPT: usize = 1024;

#[derive(Default)]
pub(super) struct Members(Mutex<Table>);

#[derive(Default)]
struct Table {
    records: Slab<(u32, Arc<Record>)>,
    serial: u32,
    /// The most records that there have been since it last shrank.
    peak: usize,
}

/// A descriptor's place in one runtime's poller. Its events are ignored once this is dropped.
pub(crate) struct Membership {
    pub(super) shard: usize,
    pub(super) token: Token,
    members: Arc<Members>,
}

impl Members {
    pub(super) fn insert(self: &Arc<Self>, shard: usize, record: &Arc<Record>) -> Membership {
        let table = &mut *lock(&self.0);
        table.serial = table.serial.wrapping_add(1);
        let place = table.records.insert((table.serial, Arc::clone(record)));
        table.peak = table.peak.max(table.records.len());
        Membership { shard, token: Token((table.serial as usize) << 32 | place), members: Arc::clone(self) }
    }

    /// Counts each event on its record, and collects those that it wakes.
    pub(super) fn dispatch(&self, events: &mio::Events, woken: &mut Vec<Runnable>, wakers: &mut Vec<Waker>) {
        let table = lock(&self.0);
        let record_of = |event: &mio::event::Event| {
            let Token(token) = event.token();
            let (serial, record) = table.records.get(token as u32 as usize)?;
            (*serial == (token >> 32) as u32).then_some(record)
        };
        // Each record's lock would wait for its cache miss in turn.
        events.iter().filter_map(record_of).for_each(|record| arch::prefetch(Arc::as_ptr(record).addr(), 2));
        for event in events {
            let Some(record) = record_of(event) else { continue };
            let broken = event.is_error() || event.is_write_closed();
            let exceptional = broken || event.is_read_closed() || event.is_priority();
            let directions = [exceptional || event.is_readable(), broken || event.is_writable()];
            record.signal(Event { directions, exceptional, broadcast: false }, |waiter, others_wait| {
                waiter.wake(others_wait, |claim| woken.extend(Claim::into_runnable(claim)), wakers)
            });
        }
    }

    pub(super) fn has_waiting_task(&self) -> bool {
        let is_task = |waiter: &Waiter| matches!(waiter, Waiter::Task(_));
        lock(&self.0).records.iter().any(|(_, (_, record))| record.any_shared(is_task))
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut table = lock(&self.members.0);
        let member = table.records.remove(self.token.0 as u32 as usize);
        let left = table.records.len();
        if table.records.capacity() > KEPT && (left <= table.peak / 4 || left == 0) {
            table.records.shrink_to_fit();
            table.peak = left;
        }
        // The record may hold wakers, which are not dropped under a lock.
        drop(table);
        drop(member);
    }
}
