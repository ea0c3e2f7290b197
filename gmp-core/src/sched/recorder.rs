//! Where the scheduler notes what it does, while a trace is being taken.
//!
//! Each M appends to a [`EventBuffer`] of its own, whose lock only the trace's writer ever contends for.
//! Other threads share one buffer per runtime. An event is stamped under that lock, so a writer that
//! reads the clock and then empties every buffer has all events up to that reading.

use crate::clock::{self, Nanos};
use crate::goroutine::{Reason, Slot};
use crate::shim::{self, MutexGuard};
use std::panic::Location;
use std::sync::{Arc, Mutex};

/// The most that a buffer holds, names included. Beyond that, events are counted and dropped.
const BUFFER_BYTES: usize = 4 << 20;

/// What a trace says about a goroutine.
#[derive(Clone)]
pub(crate) struct Label {
    pub id: u64,
    pub site: Option<&'static Location<'static>>,
    pub name: Option<Arc<String>>,
}

impl Label {
    /// It does not allocate.
    pub(crate) fn of(slot: &'static Slot) -> Self {
        let name = slot.try_retain().and_then(|goroutine| goroutine.shared_name().cloned());
        Self { id: slot.id(), site: slot.site(), name }
    }
}

/// Why a run ended.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    Yield,
    Overrun,
    Wait(Reason),
    Exit,
}

/// The first three are about the buffer's own thread.
pub(crate) enum Event {
    Run {
        goroutine: Label,
        processor: Option<u32>,
    },
    Stop(Stop),
    /// `polled` means by a timer or by I/O, not by the code that runs on this thread.
    Ready {
        goroutine: u64,
        spawned: bool,
        polled: bool,
    },
    Steal {
        thief: u32,
        victim: u32,
    },
    Preempt {
        processor: u32,
        goroutine: u64,
    },
    /// sysmon has taken a P, because work was waiting or because the P may be `needed` later.
    Handoff {
        processor: u32,
        machine: u32,
        needed: bool,
    },
    /// This many events are missing from here on.
    Lost(u64),
}

#[derive(Default)]
pub(crate) struct EventBuffer(Mutex<Backlog>);

#[derive(Default)]
struct Backlog {
    events: Vec<(Nanos, Event)>,
    bytes: usize,
}

impl EventBuffer {
    /// Appends what `event` returns. That is called under the buffer's lock, unless the buffer is full.
    pub(crate) fn record(&self, event: impl FnOnce() -> Option<Event>) {
        let mut backlog = self.lock();
        if let Some((_, Event::Lost(count))) = backlog.events.last_mut() {
            *count += 1;
        } else if let Some(event) = event() {
            backlog.bytes += size_of::<(Nanos, Event)>();
            if let Event::Run { goroutine: Label { name: Some(name), .. }, .. } = &event {
                backlog.bytes += name.len();
            }
            let fits = backlog.bytes < BUFFER_BYTES;
            backlog.events.push((clock::now(), if fits { event } else { Event::Lost(1) }));
        }
    }

    /// Lets the next event be recorded without an allocation.
    pub(crate) fn make_room(&self) {
        self.lock().events.reserve(1);
    }

    /// Empties the buffer, and leaves room for one event. The events are in order of time.
    pub(crate) fn take(&self) -> Vec<(Nanos, Event)> {
        let empty = Backlog { events: Vec::with_capacity(1), bytes: 0 };
        std::mem::replace(&mut *self.lock(), empty).events
    }

    fn lock(&self) -> MutexGuard<'_, Backlog> {
        shim::lock(&self.0)
    }
}
