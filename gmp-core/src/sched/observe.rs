//! What the scheduler shows to traces and dumps.
//!
//! While no trace is being taken, each `note_*` hook is one relaxed load and a branch not taken.

use super::{Machine, Processor, Scheduler, context};
use crate::recorder::{Event, Label, Lane, Stop};
use crate::task::{NOBODY, Request, Runnable, Slot};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

impl Scheduler {
    #[inline(always)]
    pub(crate) fn is_traced(&self) -> bool {
        self.traced.load(Relaxed)
    }

    /// Starts to fill the lanes, beginning with the runs that are under way. False if it already does.
    pub(crate) fn start_recording(&self) -> bool {
        if self.traced.swap(true, SeqCst) {
            return false;
        }
        // A hook may have come late for the last trace.
        self.lanes().for_each(|(_, lane)| drop(lane.take()));
        for machine in self.machines.iter() {
            machine.lane.record(|| {
                let goroutine = Label::of(machine.hot.current.load()?);
                Some(Event::Run { goroutine, processor: self.processor_of(machine) })
            });
        }
        true
    }

    pub(crate) fn stop_recording(&self) {
        self.traced.store(false, SeqCst);
    }

    /// Every lane, with the index of its M. That of all other threads has `NOBODY`.
    pub(crate) fn lanes(&self) -> impl Iterator<Item = (u32, &Lane)> {
        self.machines.iter().map(|machine| (machine.index, &*machine.lane)).chain([(NOBODY, &*self.lane)])
    }

    /// The index of the P that `machine` has.
    pub(crate) fn processor_of(&self, machine: &Machine) -> Option<u32> {
        let owned = |processor: &Processor| processor.owner.load(Relaxed) == machine.index;
        self.processors.iter().position(|processor| owned(processor)).map(|index| index as u32)
    }

    /// The calling thread has spawned or woken `goroutine`.
    #[inline(always)]
    pub(super) fn note_ready(&self, goroutine: &Runnable) {
        if self.is_traced() {
            self.record_ready(goroutine.slot(), false);
        }
    }

    /// Timers or the poller have woken `batch`.
    #[inline(always)]
    pub(super) fn note_polled(&self, batch: &[Runnable]) {
        if self.is_traced() {
            batch.iter().for_each(|goroutine| self.record_ready(goroutine.slot(), true));
        }
    }

    #[inline(always)]
    pub(super) fn note_steal(&self, thief: &Processor, victim: &Processor) {
        if self.is_traced() {
            self.record(Event::Steal { thief: thief.index as u32, victim: victim.index as u32 });
        }
    }

    pub(super) fn note_preemption(&self, processor: &Processor, machine: &Machine) {
        if self.is_traced() {
            let goroutine = machine.hot.current.load().map_or(0, Slot::id);
            self.record(Event::Preempt { processor: processor.index as u32, goroutine });
        }
    }

    /// Before the P is released, so that this comes ahead of the next run on it.
    pub(super) fn note_handoff(&self, processor: &Processor, machine: &Machine, needed: bool) {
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
        own.map_or(&self.lane, |(_, machine)| &machine.lane).record(|| Some(event));
    }
}

impl Machine {
    #[cold]
    #[inline(never)]
    pub(super) fn record_run(&self, slot: &'static Slot, processor: Option<usize>) {
        let processor = processor.map(|index| index as u32);
        self.lane.record(|| Some(Event::Run { goroutine: Label::of(slot), processor }));
    }

    #[cold]
    #[inline(never)]
    pub(super) fn record_stop(&self, slot: &Slot, request: Request) {
        let stop = match request {
            Request::Yield => Stop::Yield,
            Request::Overrun => Stop::Overrun,
            Request::Park => Stop::Wait(slot.reason.load().unwrap_or(&"wait")),
            Request::Exit => Stop::Exit,
        };
        self.lane.record(|| Some(Event::Stop(stop)));
    }

    /// Whether its thread is known to be waiting in the kernel.
    pub(crate) fn is_asleep(&self) -> bool {
        self.probe.get().and_then(|probe| probe.is_asleep()).unwrap_or(false)
    }

    /// The runnable goroutines that wait for this very M.
    pub(crate) fn dependants(&self) -> Vec<&'static Slot> {
        self.inbox.bound()
    }
}
