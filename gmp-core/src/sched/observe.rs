//! What the scheduler shows to traces and dumps.
//!
//! While no trace is being taken, each `note_*` hook is one relaxed load and a branch not taken.

use super::context;
use super::state::Scheduler;
use crate::goroutine::{NOBODY, Runnable, Slot};
use crate::machine::Machine;
use crate::machine::recorder::{Event, EventBuffer, Label};
use crate::processor::Processor;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

impl Scheduler {
    #[inline(always)]
    pub(crate) fn is_traced(&self) -> bool {
        self.traced.load(Relaxed)
    }

    /// Starts to fill the buffers, beginning with the runs that are under way. False if it already does.
    pub(crate) fn start_recording(&self) -> bool {
        if self.traced.swap(true, SeqCst) {
            return false;
        }
        // A hook may have come late for the last trace.
        self.event_buffers().for_each(|(_, buffer)| drop(buffer.take()));
        for machine in self.machines.iter() {
            machine.events.record(|| {
                let goroutine = Label::of(machine.hot.current.load()?);
                Some(Event::Run { goroutine, processor: self.processor_of(machine) })
            });
        }
        true
    }

    pub(crate) fn stop_recording(&self) {
        self.traced.store(false, SeqCst);
    }

    /// Every buffer, with the index of its M. That of all other threads has `NOBODY`.
    pub(crate) fn event_buffers(&self) -> impl Iterator<Item = (u32, &EventBuffer)> {
        self.machines.iter().map(|machine| (machine.index, &*machine.events)).chain([(NOBODY, &*self.events)])
    }

    /// The index of the P that `machine` has.
    pub(crate) fn processor_of(&self, machine: &Machine) -> Option<u32> {
        let owned = |processor: &Processor| processor.owner.load(Relaxed) == machine.index;
        self.processors.iter().position(|processor| owned(processor)).map(|index| index as u32)
    }

    /// The calling thread has spawned or woken `goroutine`.
    #[inline(always)]
    pub(crate) fn note_ready(&self, goroutine: &Runnable) {
        if self.is_traced() {
            self.record_ready(goroutine.slot(), false);
        }
    }

    /// Timers or the poller have woken `batch`.
    #[inline(always)]
    pub(crate) fn note_polled(&self, batch: &[Runnable]) {
        if self.is_traced() {
            batch.iter().for_each(|goroutine| self.record_ready(goroutine.slot(), true));
        }
    }

    #[inline(always)]
    pub(crate) fn note_steal(&self, thief: &Processor, victim: &Processor) {
        if self.is_traced() {
            self.record(Event::Steal { thief: thief.index as u32, victim: victim.index as u32 });
        }
    }

    pub(crate) fn note_preemption(&self, processor: &Processor, machine: &Machine) {
        if self.is_traced() {
            let goroutine = machine.hot.current.load().map_or(0, Slot::id);
            self.record(Event::Preempt { processor: processor.index as u32, goroutine });
        }
    }

    /// Before the P is released, so that this comes ahead of the next run on it.
    pub(crate) fn note_handoff(&self, processor: &Processor, machine: &Machine, needed: bool) {
        if self.is_traced() {
            self.record(Event::Handoff { processor: processor.index as u32, machine: machine.index, needed });
        }
    }

    #[cold]
    #[inline(never)]
    fn record_ready(&self, slot: &Slot, polled: bool) {
        self.record(Event::Ready {
            goroutine: slot.id(),
            spawned: slot.home.load(Relaxed) == NOBODY,
            polled,
        });
    }

    #[cold]
    #[inline(never)]
    fn record(&self, event: Event) {
        let own = context::existing().and_then(|context| context.machine_of(self.id));
        own.map_or(&self.events, |(_, machine)| &machine.events).record(|| Some(event));
    }
}
