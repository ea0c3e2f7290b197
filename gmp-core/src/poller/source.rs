//! The readiness records that events are reported to, one for each descriptor.

use crate::goroutine::{Claim, Runnable, Ticket};
use crate::protocol::readiness::{Event, Record};
use crate::sys::poll::ThreadWaker;
use crate::util::table::Table;
use crossbeam_deque::Injector;
use crossbeam_utils::CachePadded;
use mio::Token;
use std::sync::{Arc, LazyLock};
use std::task::Waker;

/// Somebody who waits for a descriptor.
pub(crate) enum Waiter {
    Goroutine(Ticket),
    Thread(Arc<ThreadWaker>),
    /// A future, with a number that tells it from the descriptor's other futures.
    Task(u64, Waker),
}

impl Waiter {
    /// A waker is user code, so it is only added to `wakers`, for the caller to call outside its locks.
    pub(crate) fn wake(self, wakers: &mut Vec<Waker>) -> Option<Claim> {
        match self {
            Self::Goroutine(ticket) => return ticket.claim(0),
            Self::Thread(thread_waker) => thread_waker.ring(),
            Self::Task(_, waker) => wakers.push(waker),
        }
        None
    }
}

impl PartialEq for Waiter {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Goroutine(a), Self::Goroutine(b)) => a == b,
            (Self::Thread(a), Self::Thread(b)) => Arc::ptr_eq(a, b),
            (Self::Task(a, _), Self::Task(b, _)) => a == b,
            _ => false,
        }
    }
}

/// Records are never freed, so a late event always finds one.
static RECORDS: Table<CachePadded<Record<Waiter>>> = Table::new();
static FREE: LazyLock<Injector<(u32, u32)>> = LazyLock::new(Injector::new);

/// The use of one record, for one descriptor.
pub(crate) struct Source {
    pub record: &'static Record<Waiter>,
    pub generation: u32,
    index: u32,
}

impl Source {
    #[inline(never)]
    pub(crate) fn new() -> Self {
        static GROWING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let reused = std::iter::repeat_with(|| FREE.steal()).find(|steal| !steal.is_retry());
        let (index, generation) = reused.and_then(|steal| steal.success()).unwrap_or_else(|| {
            let _turn = GROWING.lock();
            RECORDS.push(Record::new().into());
            (RECORDS.len() as u32 - 1, 0)
        });
        Self { record: &RECORDS[index as usize], generation, index }
    }

    pub(super) fn token(&self) -> Token {
        Token((self.generation as usize) << 32 | self.index as usize)
    }
}

/// Counts `event` on the record that it was registered for, and collects the goroutines that it wakes.
pub(super) fn dispatch(event: &mio::event::Event, woken: &mut Vec<Runnable>, wakers: &mut Vec<Waker>) {
    let broken = event.is_error() || event.is_write_closed();
    let exceptional = broken || event.is_read_closed() || event.is_priority();
    let directions = [exceptional || event.is_readable(), broken || event.is_writable()];
    let Token(token) = event.token();
    RECORDS[token as u32 as usize].signal(
        (token >> 32) as u32,
        Event { directions, exceptional },
        |waiter| {
            woken.extend(waiter.wake(wakers).and_then(Claim::settle));
        },
    );
}

impl Drop for Source {
    fn drop(&mut self) {
        FREE.push((self.index, self.record.recycle()));
    }
}
