//! Idle Ps and idle Ms, and pairing them up. One lock covers both, and only slow paths take it.
//!
//! An M without a P is in one of four places:
//!
//! | place | it sleeps | until |
//! |---|---|---|
//! | `sleepers` | in its mailbox | it is granted a P, or made the poller |
//! | `poller` | in the poller | it is granted a P, or an event or timer wakes a goroutine |
//! | `wanting` | in its mailbox | a P comes free for the goroutines in its inbox |
//! | none | in user code | its goroutine reaches a yield point |
//!
//! While an M is wanting, no P is idle. While no P is idle, nobody needs to be the poller: the Ps poll
//! for themselves, and sysmon for those that are stuck.

use super::Scheduler;
use super::machine::{Grant, Machine};
use super::processor::Local;
use super::sysmon::Order;
use crate::clock::NEVER;
use crate::task::NOBODY;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{MutexGuard, PoisonError};

#[derive(Default)]
pub(super) struct Idle {
    /// The next to be used is at the back.
    pub processors: VecDeque<Box<Local>>,
    /// Ps beyond `procs`. Their timers still fire.
    pub retired: VecDeque<Box<Local>>,
    /// How many Ps are neither.
    pub busy: usize,
    /// How often a P has become busy.
    pub wakeups: u64,
    sleepers: Vec<u32>,
    /// Only that M clears this, so that two never wait for the poller at once.
    poller: Option<u32>,
    wanting: VecDeque<u32>,
    /// Ms that are alive or ordered.
    pub threads: usize,
    /// The system has refused a thread. Only sysmon tries again.
    pub refused: bool,
    /// An M has been ordered just to poll, and has not arrived.
    pub poller_ordered: bool,
    pub sysmon_asleep: bool,
}

/// How far a runtime's Ms are at rest.
#[derive(PartialEq, Eq)]
pub(crate) struct Rest {
    pub threads: usize,
    /// Those that wait to be given work.
    pub idle: usize,
    wakeups: u64,
}

/// The idle lock. Threads that were woken under it are rung as it is released.
pub(super) struct Lobby<'a> {
    scheduler: &'a Scheduler,
    pub idle: MutexGuard<'a, Idle>,
    /// Declared after the guard, and so dropped after it.
    bells: Bells<'a>,
}

struct Bells<'a> {
    scheduler: &'a Scheduler,
    machine: Option<&'a Machine>,
    poller: bool,
    sysmon: bool,
}

impl Drop for Bells<'_> {
    fn drop(&mut self) {
        if let Some(machine) = self.machine {
            machine.grants.ring();
        }
        if self.poller {
            self.scheduler.poller.interrupt();
        }
        if self.sysmon {
            self.scheduler.sysmon.orders.ring();
        }
    }
}

impl Scheduler {
    pub(super) fn lobby(&self) -> Lobby<'_> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        Lobby {
            scheduler: self,
            idle,
            bells: Bells { scheduler: self, machine: None, poller: false, sysmon: false },
        }
    }

    /// Starts the spinner that `Seekers::recruit` has counted.
    #[cold]
    #[inline(never)]
    pub(super) fn start_spinner(&self) {
        let mut lobby = self.lobby();
        if lobby.has_machine()
            && let Some(local) = lobby.take_processor()
        {
            lobby.employ(Grant { local, spinning: true });
        } else {
            // Under the lock, so that the next P or M to come free sees it, and looks for the work.
            self.seekers.stop_spinning();
            // With no thread to run them, idle Ps leave their goroutines to the busy ones.
            lobby.idle.processors.iter_mut().for_each(|local| self.evacuate(local));
        }
    }

    fn evacuate(&self, local: &mut Local) {
        if local.has_work() {
            std::iter::from_fn(|| local.pop()).for_each(|goroutine| self.global.push(goroutine));
            std::sync::atomic::fence(SeqCst); // the spinning protocol's
        }
    }

    /// Gets an M that has mail going.
    pub(super) fn summon(&self, machine: &Machine) {
        self.lobby().summon(machine.index);
    }

    /// Gives up a P. Unless `reluctantly`, it is the first to be used again.
    pub(super) fn release(&self, local: Box<Local>, reluctantly: bool) {
        self.lobby().put_processor(local, reluctantly);
        self.recheck_work();
    }

    pub(crate) fn rest(&self) -> Rest {
        let lobby = self.lobby();
        let idle = lobby.idle.sleepers.len() + usize::from(lobby.idle_poller().is_some());
        Rest { threads: lobby.idle.threads, idle, wakeups: lobby.idle.wakeups }
    }

    /// How many Ms there are.
    pub(crate) fn threads(&self) -> usize {
        self.lobby().idle.threads
    }
}

impl<'a> Lobby<'a> {
    pub(super) fn take_processor(&mut self) -> Option<Box<Local>> {
        self.take_processor_at(self.idle.processors.len().checked_sub(1)?)
    }

    /// The P that this M had last, if that is idle: the goroutines of its timers and sockets last ran there.
    pub(super) fn take_processor_for(&mut self, machine: u32) -> Option<Box<Local>> {
        match self.idle.processors.iter().rposition(|local| local.last_owner == machine) {
            Some(position) => self.take_processor_at(position),
            None => self.take_processor(),
        }
    }

    /// Gives an idle P back to the M that had it last. False if that is busy, or is the `caller`.
    pub(super) fn reunite(&mut self, processor: usize, caller: &Machine) -> bool {
        let position = self.idle.processors.iter().position(|local| local.shared.index == processor);
        let Some(position) = position else { return false };
        let machine = self.idle.processors[position].last_owner;
        if machine == caller.index {
            return false;
        }
        if !self.call_sleeper(machine) && self.idle_poller() != Some(machine) {
            return false;
        }
        let local = self.take_processor_at(position).expect("the position of an idle P");
        self.grant(machine, Grant { local, spinning: false });
        true
    }

    /// Takes an M off the list of sleepers. False if it is not there.
    fn call_sleeper(&mut self, machine: u32) -> bool {
        let position = self.idle.sleepers.iter().rposition(|&sleeper| sleeper == machine);
        position.map(|position| self.idle.sleepers.remove(position)).is_some()
    }

    fn take_processor_at(&mut self, position: usize) -> Option<Box<Local>> {
        let local = self.idle.processors.remove(position)?;
        self.scheduler.seekers.remove_idle();
        self.idle.busy += 1;
        self.idle.wakeups += 1;
        self.bells.sysmon |= std::mem::take(&mut self.idle.sysmon_asleep);
        Some(local)
    }

    /// The caller must `recheck_work` afterwards.
    pub(super) fn put_processor(&mut self, mut local: Box<Local>, reluctantly: bool) {
        let scheduler = self.scheduler;
        local.shared.owner.store(NOBODY, Relaxed);
        let wake_time = local.shared.timers.wake_time();
        self.idle.busy -= 1;
        if local.shared.index >= scheduler.procs() {
            scheduler.evacuate(&mut local);
            local.surrender_stacks();
            self.idle.retired.push_back(local);
        } else if let Some(machine) = self.idle.wanting.pop_front() {
            scheduler.processor_wanted.store(!self.idle.wanting.is_empty(), Relaxed);
            self.idle.busy += 1;
            return self.grant(machine, Grant { local, spinning: false });
        } else {
            if reluctantly {
                self.idle.processors.push_front(local)
            } else {
                self.idle.processors.push_back(local)
            }
            scheduler.seekers.add_idle();
        }
        // Without a poller, the next one sets the alarm as it starts.
        if wake_time != NEVER && self.idle.poller.is_some() {
            scheduler.poller.advance_alarm(wake_time);
        }
    }

    /// Lists an M that has no P. The caller must `recheck_work` afterwards.
    pub(super) fn check_in(&mut self, machine: &Machine) {
        self.idle.poller_ordered = false;
        self.idle.sleepers.push(machine.index);
        machine.inbox.away.store(true, SeqCst);
        if machine.inbox.has_mail() {
            self.summon(machine.index);
        } else if self.idle.poller.is_none() && !self.idle.processors.is_empty() {
            self.idle.sleepers.pop();
            self.appoint_poller(machine);
        }
    }

    fn appoint_poller(&mut self, machine: &Machine) {
        self.idle.poller = Some(machine.index);
        self.scheduler.has_poller.store(true, Relaxed);
        machine.polling.store(true, SeqCst);
    }

    /// The poller steps down.
    pub(super) fn vacate_poller(&mut self, machine: &Machine) {
        machine.polling.store(false, SeqCst);
        self.idle.poller = None;
        self.scheduler.has_poller.store(false, Relaxed);
    }

    /// For an M that has woken up with a P: ends its term as the poller, if it had one, and sees to
    /// it that idle Ps' timers are still watched, and their events too if it may be gone for long.
    pub(super) fn succeed(&mut self, machine: &Machine, gone_for_long: bool) {
        if self.idle.poller == Some(machine.index) {
            self.vacate_poller(machine);
        }
        self.ensure_poller(gone_for_long);
    }

    /// Makes sure that somebody waits for the events and timers that an idle P could serve.
    pub(super) fn ensure_poller(&mut self, for_events: bool) {
        let scheduler = self.scheduler;
        if self.idle.poller.is_some() || self.idle.processors.is_empty() || scheduler.seekers.spinning() > 0 {
            return;
        }
        if !(for_events && scheduler.poller.is_in_use()) && scheduler.unattended_wake_time() == NEVER {
            return;
        }
        if let Some(index) = self.idle.sleepers.pop() {
            let machine = &scheduler.machines[index as usize];
            self.appoint_poller(machine);
            self.ring(machine);
        } else if !self.idle.poller_ordered && self.may_add_thread() {
            self.idle.poller_ordered = true;
            self.order_thread(None);
        }
    }

    fn summon(&mut self, index: u32) {
        let machine = &self.scheduler.machines[index as usize];
        if !self.call_sleeper(index) && !machine.polling.load(Relaxed) {
            return self.ring(machine); // it is napping with a P, or is on its way
        }
        match self.take_processor_for(index) {
            Some(local) => self.grant(index, Grant { local, spinning: false }),
            None => {
                self.idle.wanting.push_back(index);
                self.scheduler.processor_wanted.store(true, Relaxed);
                self.bells.poller |= machine.polling.swap(false, SeqCst);
            }
        }
    }

    fn idle_poller(&self) -> Option<u32> {
        self.idle.poller.filter(|&index| self.scheduler.machines[index as usize].polling.load(Relaxed))
    }

    fn may_add_thread(&self) -> bool {
        self.idle.threads < self.scheduler.settings.max_threads && !self.idle.refused
    }

    fn has_machine(&self) -> bool {
        !self.idle.sleepers.is_empty() || self.idle_poller().is_some() || self.may_add_thread()
    }

    fn employ(&mut self, grant: Grant) {
        match self.idle.sleepers.pop().or_else(|| self.idle_poller()) {
            Some(machine) => self.grant(machine, grant),
            None => self.order_thread(Some(grant)),
        }
    }

    /// sysmon makes all threads: no goroutine's stack is used for it, and failure is handled in one place.
    fn order_thread(&mut self, grant: Option<Grant>) {
        self.idle.threads += 1;
        self.scheduler.sysmon.orders.post(Order::StartThread(grant));
        self.bells.sysmon = true;
    }

    fn grant(&mut self, index: u32, grant: Grant) {
        let machine = &self.scheduler.machines[index as usize];
        machine.grants.post(grant);
        self.bells.poller |= machine.polling.swap(false, SeqCst);
        self.ring(machine);
    }

    fn ring(&mut self, machine: &'a Machine) {
        if let Some(earlier) = self.bells.machine.replace(machine) {
            earlier.grants.ring();
        }
    }
}
