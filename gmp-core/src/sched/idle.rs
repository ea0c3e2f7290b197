//! Idle Ps and idle Ms, and pairing them up. One lock covers both, and only slow paths take it.
//!
//! An M without a P is in one of four places:
//!
//! | place | it sleeps | until |
//! |---|---|---|
//! | `sleepers` | in its mailbox, or as a [keeper](super::keeper) | it is granted a P, is made the poller, or is asked to end |
//! | `poller` | in the poller | it is granted a P, or an event or timer wakes a goroutine |
//! | `wanting` | in its mailbox | a P comes free for the goroutines in its inbox |
//! | none | in user code | its goroutine reaches a yield point |
//!
//! While an M is wanting, no P is idle. While no P is idle, nobody needs to be the poller: the Ps poll
//! for themselves, and sysmon for those that are stuck.

use super::state::{IdleLists, Scheduler};
use super::sysmon_link::Order;
use crate::clock::NEVER;
use crate::goroutine::NOBODY;
use crate::machine::{Grant, Machine, ThreadState};
use crate::processor::Local;
use crate::shim::{self, MutexGuard};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// How many of a runtime's Ms are idle. Two equal snapshots mean that no P became busy in between.
#[derive(PartialEq, Eq)]
pub(crate) struct IdleSnapshot {
    pub threads: usize,
    /// Those that wait to be given work.
    pub idle: usize,
    pub wakeups: u64,
}

/// The idle lock. Threads that are given work under it are woken once it has been released.
pub(crate) struct IdleGuard<'a> {
    scheduler: &'a Scheduler,
    pub lists: MutexGuard<'a, IdleLists>,
    /// Declared after the guard, and so dropped after it.
    wakes: PendingWakes<'a>,
}

struct PendingWakes<'a> {
    scheduler: &'a Scheduler,
    machine: Option<&'a Machine>,
    poller: bool,
    sysmon: bool,
}

impl Drop for PendingWakes<'_> {
    fn drop(&mut self) {
        if let Some(machine) = self.machine {
            self.scheduler.wake_machine(machine);
        }
        if self.poller {
            self.scheduler.poller.interrupt();
        }
        if self.sysmon {
            self.scheduler.sysmon.orders.wake();
        }
    }
}

impl Scheduler {
    pub(crate) fn lock_idle(&self) -> IdleGuard<'_> {
        let lists = shim::lock(&self.idle);
        IdleGuard {
            scheduler: self,
            lists,
            wakes: PendingWakes { scheduler: self, machine: None, poller: false, sysmon: false },
        }
    }

    /// Ends the M's current or next sleep, unless that is the poller's.
    pub(crate) fn wake_machine(&self, machine: &Machine) {
        machine.grants.wake();
        self.poller.wake(&machine.shard_sleeper);
    }

    /// Starts the spinner that `IdleCounts::try_add_spinner` has counted.
    #[cold]
    #[inline(never)]
    pub(crate) fn start_spinner(&self) {
        let mut idle = self.lock_idle();
        if idle.has_machine()
            && let Some(local) = idle.take_processor_for_next_machine()
        {
            idle.start_machine(Grant { local, spinning: true });
        } else {
            // Under the lock, so that the next P or M to come free sees it, and looks for the work.
            self.idle_counts.stop_spinning();
            // With no thread to run them, idle Ps leave their goroutines to the busy ones.
            idle.lists.processors.iter_mut().for_each(|local| self.move_to_global(local));
        }
    }

    fn move_to_global(&self, local: &mut Local) {
        if local.has_work() {
            std::iter::from_fn(|| local.pop()).for_each(|goroutine| self.global.push(goroutine));
            std::sync::atomic::fence(SeqCst); // the spinning protocol's
        }
    }

    /// Wakes an M that has a goroutine in its inbox, and finds it a P.
    pub(crate) fn wake_for_inbox(&self, machine: &Machine) {
        self.lock_idle().wake_for_inbox(machine.index);
    }

    pub(crate) fn idle_snapshot(&self) -> IdleSnapshot {
        let idle = self.lock_idle();
        let waiting = idle.lists.sleepers.len() + usize::from(idle.idle_poller().is_some());
        IdleSnapshot { threads: idle.lists.threads, idle: waiting, wakeups: idle.lists.wakeups }
    }

    /// Has the stacks that Ps have cached released: idle Ps' now, busy ones' at their next housekeeping.
    pub(crate) fn recall_stacks(&self) {
        self.processors.iter().for_each(|processor| processor.stacks_recalled.store(true, Relaxed));
        self.lock_idle().lists.processors.iter_mut().for_each(|local| local.surrender_stacks());
        self.processors.iter().for_each(|processor| processor.timers.shrink());
    }

    /// How many Ms there are.
    pub(crate) fn threads(&self) -> usize {
        self.lock_idle().lists.threads
    }
}

impl<'a> IdleGuard<'a> {
    pub(crate) fn take_processor(&mut self) -> Option<Box<Local>> {
        self.take_processor_at(self.lists.processors.len().checked_sub(1)?)
    }

    /// The P that this M had last, if that is idle: the goroutines of its timers and sockets last ran there.
    pub(crate) fn take_processor_for(&mut self, machine: u32) -> Option<Box<Local>> {
        match self.lists.processors.iter().rposition(|local| local.last_owner == machine) {
            Some(position) => self.take_processor_at(position),
            None => self.take_processor(),
        }
    }

    /// A keeper that got another P would have to let go of its shard.
    fn take_processor_for_next_machine(&mut self) -> Option<Box<Local>> {
        match self.lists.sleepers.last().filter(|&&machine| self.is_keeper(machine)) {
            Some(&keeper) => self.take_processor_for(keeper),
            None => self.take_processor(),
        }
    }

    fn is_keeper(&self, machine: u32) -> bool {
        self.scheduler.kept_shard(&self.scheduler.machines[machine as usize]).is_some()
    }

    /// Gives an idle P back to the M that had it last. False if that is busy, or is the `caller`.
    pub(crate) fn return_to_last_owner(&mut self, processor: usize, caller: &Machine) -> bool {
        let position = self.lists.processors.iter().position(|local| local.shared.index == processor);
        let Some(position) = position else { return false };
        let machine = self.lists.processors[position].last_owner;
        if machine == caller.index {
            return false;
        }
        if !self.remove_sleeper(machine) && self.idle_poller() != Some(machine) {
            return false;
        }
        let local = self.take_processor_at(position).expect("the position of an idle P");
        self.grant(machine, Grant { local, spinning: false });
        true
    }

    /// Takes an M off the list of sleepers. False if it is not there.
    pub(crate) fn remove_sleeper(&mut self, machine: u32) -> bool {
        let position = self.lists.sleepers.iter().rposition(|&sleeper| sleeper == machine);
        position.map(|position| self.lists.sleepers.remove(position)).is_some()
    }

    fn take_processor_at(&mut self, position: usize) -> Option<Box<Local>> {
        let local = self.lists.processors.remove(position)?;
        self.scheduler.idle_counts.remove_idle();
        self.lists.busy += 1;
        self.lists.wakeups += 1;
        self.wakes.sysmon |= std::mem::take(&mut self.lists.sysmon_asleep);
        Some(local)
    }

    /// The caller must `recheck_work` afterwards.
    pub(crate) fn put_processor(&mut self, mut local: Box<Local>, reuse_last: bool) {
        let scheduler = self.scheduler;
        local.shared.owner.store(NOBODY, Relaxed);
        let wake_time = local.shared.timers.wake_time();
        self.lists.busy -= 1;
        if local.shared.index >= scheduler.procs() {
            scheduler.move_to_global(&mut local);
            local.surrender_stacks();
            self.lists.retired.push_back(local);
        } else if let Some(machine) = self.lists.wanting.pop_front() {
            scheduler.processor_wanted.store(!self.lists.wanting.is_empty(), Relaxed);
            self.lists.busy += 1;
            return self.grant(machine, Grant { local, spinning: false });
        } else {
            if reuse_last {
                self.lists.processors.push_front(local)
            } else {
                self.lists.processors.push_back(local)
            }
            scheduler.idle_counts.add_idle();
        }
        // Without a poller, the next one sets the alarm as it starts.
        if wake_time != NEVER && self.lists.poller.is_some() {
            scheduler.poller.advance_alarm(wake_time);
        }
    }

    /// Lists an M that has no P. The caller must `recheck_work` afterwards.
    pub(crate) fn add_idle_machine(&mut self, machine: &Machine) {
        let is_keeper = self.is_keeper(machine.index);
        self.lists.poller_ordered &= is_keeper;
        // A keeper is the last to be called away.
        let position = if is_keeper { 0 } else { self.lists.sleepers.len() };
        self.lists.sleepers.insert(position, machine.index);
        machine.inbox.away.store(true, SeqCst);
        if machine.inbox.has_mail() {
            self.wake_for_inbox(machine.index);
        } else if is_keeper {
            self.ensure_poller(true);
        } else if self.lists.poller.is_none() && !self.lists.processors.is_empty() {
            self.lists.sleepers.pop();
            self.appoint_poller(machine);
        } else {
            self.wakes.poller |= self.scheduler.wants_quiescence();
        }
    }

    /// The sleepers but for the `spare` ones that would be used first.
    pub(crate) fn surplus_sleepers(&self, spare: usize) -> &[u32] {
        &self.lists.sleepers[..self.lists.sleepers.len().saturating_sub(spare)]
    }

    /// Asks a sleeper to end, unless it has been given work since its `run`.
    pub(crate) fn ask_to_end(&mut self, machine: &'a Machine, run: u64) {
        if machine.hot.run_id.get() == run && self.remove_sleeper(machine.index) {
            // This fails for one that has left because its runtime has stopped.
            _ = machine.state.compare_exchange(ThreadState::Running, ThreadState::AskedToEnd);
            self.wake(machine);
        }
    }

    fn appoint_poller(&mut self, machine: &Machine) {
        self.lists.poller = Some(machine.index);
        self.scheduler.has_poller.store(true, Relaxed);
        machine.polling.store(true, SeqCst);
    }

    /// The poller steps down.
    pub(crate) fn vacate_poller(&mut self, machine: &Machine) {
        machine.polling.store(false, SeqCst);
        self.lists.poller = None;
        self.scheduler.has_poller.store(false, Relaxed);
    }

    /// For an M that has woken up with a P, and so stops being the poller if it was. Another M takes over if idle
    /// Ps have timers, or if there are sockets and this one may be gone for long.
    pub(crate) fn replace_poller(&mut self, machine: &Machine, gone_for_long: bool) {
        if self.lists.poller == Some(machine.index) {
            self.vacate_poller(machine);
        }
        self.ensure_poller(gone_for_long);
    }

    /// Makes sure that somebody waits for the events and timers that an idle P could serve.
    pub(crate) fn ensure_poller(&mut self, for_events: bool) {
        let scheduler = self.scheduler;
        if self.lists.poller.is_some()
            || self.lists.processors.is_empty()
            || scheduler.idle_counts.spinning() > 0
        {
            return;
        }
        let has_events = scheduler.poller.needs_sleeper() || scheduler.wants_quiescence();
        if !(for_events && has_events) && scheduler.unattended_wake_time() == NEVER {
            return;
        }
        let thread_can_come = self.lists.poller_ordered || self.may_add_thread();
        let is_spared = |&index: &u32| thread_can_come && self.is_keeper(index);
        if let Some(position) = self.lists.sleepers.iter().rposition(|index| !is_spared(index)) {
            let index = self.lists.sleepers.remove(position);
            let machine = &scheduler.machines[index as usize];
            self.appoint_poller(machine);
            self.wake(machine);
        } else if !self.lists.poller_ordered && self.may_add_thread() {
            self.lists.poller_ordered = true;
            self.order_thread(None);
        }
    }

    fn wake_for_inbox(&mut self, index: u32) {
        let machine = &self.scheduler.machines[index as usize];
        if !self.remove_sleeper(index) && !machine.polling.load(Relaxed) {
            return self.wake(machine); // it is napping with a P, or is on its way
        }
        match self.take_processor_for(index) {
            Some(local) => self.grant(index, Grant { local, spinning: false }),
            None => {
                self.lists.wanting.push_back(index);
                self.scheduler.processor_wanted.store(true, Relaxed);
                self.wakes.poller |= machine.polling.swap(false, SeqCst);
            }
        }
    }

    fn idle_poller(&self) -> Option<u32> {
        self.lists.poller.filter(|&index| self.scheduler.machines[index as usize].polling.load(Relaxed))
    }

    fn may_add_thread(&self) -> bool {
        self.lists.threads < self.scheduler.settings.max_threads && !self.lists.refused
    }

    fn has_machine(&self) -> bool {
        !self.lists.sleepers.is_empty() || self.idle_poller().is_some() || self.may_add_thread()
    }

    fn start_machine(&mut self, grant: Grant) {
        match self.lists.sleepers.pop().or_else(|| self.idle_poller()) {
            Some(machine) => self.grant(machine, grant),
            None => self.order_thread(Some(grant)),
        }
    }

    /// sysmon makes all threads: no goroutine's stack is used for it, and failure is handled in one place.
    fn order_thread(&mut self, grant: Option<Grant>) {
        self.lists.threads += 1;
        self.scheduler.sysmon.orders.post(Order::StartThread(grant));
        self.wakes.sysmon = true;
    }

    fn grant(&mut self, index: u32, grant: Grant) {
        let machine = &self.scheduler.machines[index as usize];
        machine.grants.post(grant);
        self.wakes.poller |= machine.polling.swap(false, SeqCst);
        self.wake(machine);
    }

    fn wake(&mut self, machine: &'a Machine) {
        if let Some(earlier) = self.wakes.machine.replace(machine) {
            self.scheduler.wake_machine(earlier);
        }
    }
}
