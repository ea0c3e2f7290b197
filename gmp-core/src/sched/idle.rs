//! Pairing Ps with Ms, and waking them. One lock covers it all, and only slow paths take it.
//!
//! An M that runs out of work keeps its P, and sleeps in that P's shard of the poller until the P's next timer. So
//! nobody has to watch the sockets or timers of an idle P, and an event wakes the very thread that will run its goroutine.
//!
//! | a P that is | has an M | counts as idle | until |
//! |---|---|---|---|
//! | *dormant* | no, and no timer or socket | yes | there is work for it |
//! | busy | yes | no | it runs dry, or sysmon takes it |
//! | *asleep* | yes | yes | an event, a timer, or work for it |
//! | an *orphan* | no, since none could be had | no | an M comes free. Meanwhile sysmon serves its timers and sockets |
//!
//! A P beyond `procs` is *retired*: it never counts as idle, and passes on whatever its timers and sockets wake.
//!
//! An M without a P is in a call of its goroutine's, or waits for the goroutine that is pinned to it, or is a *spare*.

use super::machine::{Grant, Machine};
use super::processor::Local;
use crate::clock::NEVER;
use crate::goroutine::{NOBODY, Runnable, Ticket};
use crate::poller::Poller;
use crate::protocol::spinning::IdleCounts;
use crate::shim::{self, Mutex, MutexGuard};
use crate::sys::ThreadProbe;
use crate::util::mailbox::Mailbox;
use crate::util::table::Table;
use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::JoinHandle;

pub(crate) struct Idle {
    lists: CachePadded<Mutex<Lists>>,
    pub counts: CachePadded<IdleCounts>,
    /// Ps from this index on are retired. It changes under the lock.
    procs: AtomicUsize,
    /// Calls hold every thread that the runtime may have, but for those that have Ps.
    is_out_of_threads: AtomicBool,
    max_threads: usize,
    machines: Arc<Table<Box<Machine>>>,
    poller: Arc<Poller>,
    pub sysmon: CachePadded<SysmonLink>,
}

/// How other threads reach sysmon.
pub(crate) struct SysmonLink {
    /// The Ps for which it is to start a thread. So no goroutine's stack is used for that, no thread inherits what a
    /// goroutine has changed, and failure is handled in one place.
    pub(super) orders: Mailbox<Grant>,
    /// It looks so seldom that `blocking` should wake it.
    pub(super) backed_off: AtomicBool,
    /// When it last woke, or `NEVER` while it sleeps.
    pub(super) awake_since: AtomicU64,
    pub probe: AtomicCell<Option<ThreadProbe>>,
    pub thread: Mutex<Option<JoinHandle<()>>>,
}

#[derive(Default)]
pub(super) struct Lists {
    /// How many Ps there are, in any state.
    processors: usize,
    /// In order of index, so that the Ps with a shard of their own start first.
    dormant: VecDeque<Box<Local>>,
    /// With the index of the M. The next to be woken is at the back.
    asleep: Vec<(Box<Local>, u32)>,
    orphans: VecDeque<Box<Local>>,
    /// The next to be used is at the back.
    spares: Vec<u32>,
    /// The Ms that wait for their pinned goroutine. A turn can come before its M is counted.
    pinned: isize,
    /// The records whose threads have ended, or never started.
    pub unused: Vec<u32>,
    /// Ms that are alive or ordered.
    pub threads: usize,
    /// How many it may have beyond `max_threads`.
    extra_threads: usize,
    /// The system has refused a thread. Only sysmon tries again.
    pub refused: bool,
    /// The goroutines that want to make a blocking call, and wait for a thread to be left for the others.
    pub callers: VecDeque<Ticket>,
    /// How many times a P has stopped being idle.
    pub wakeups: u64,
    /// How many times an M has come back from a run that cost it its P.
    pub returns: u64,
    pub sysmon_asleep: bool,
}

/// How many of a runtime's Ms are idle. Two equal snapshots mean that no P became busy in between.
#[derive(PartialEq, Eq)]
pub(crate) struct IdleSnapshot {
    pub threads: usize,
    /// Those that wait to be given work.
    pub idle: usize,
    pub wakeups: u64,
}

/// The idle lock. Threads that are given work under it are woken once it has been released.
pub(super) struct IdleGuard<'a> {
    pub lists: MutexGuard<'a, Lists>,
    /// Declared after the guard, and so dropped after it.
    wakes: Wakes<'a>,
}

struct Wakes<'a> {
    idle: &'a Idle,
    /// An M, and the P that it sleeps with.
    machine: Option<(u32, Option<usize>)>,
    sysmon: bool,
}

impl Drop for Wakes<'_> {
    fn drop(&mut self) {
        if let Some((machine, processor)) = self.machine {
            self.idle.wake(machine, processor)
        }
        if self.sysmon {
            self.idle.sysmon.orders.wake();
        }
    }
}

impl Idle {
    pub(super) fn new(max_threads: usize, machines: Arc<Table<Box<Machine>>>, poller: Arc<Poller>) -> Self {
        let sysmon = SysmonLink {
            orders: Mailbox::new(),
            backed_off: AtomicBool::new(false),
            awake_since: AtomicU64::new(NEVER),
            probe: AtomicCell::new(None),
            thread: Mutex::new(None),
        };
        let (lists, counts, procs, is_out_of_threads) = Default::default();
        Self { lists, counts, procs, is_out_of_threads, max_threads, machines, poller, sysmon: sysmon.into() }
    }

    pub(super) fn lock(&self) -> IdleGuard<'_> {
        IdleGuard {
            lists: shim::lock(&self.lists),
            wakes: Wakes { idle: self, machine: None, sysmon: false },
        }
    }

    #[inline]
    pub(super) fn procs(&self) -> usize {
        self.procs.load(Relaxed)
    }

    #[inline]
    pub(super) fn is_out_of_threads(&self) -> bool {
        self.is_out_of_threads.load(Relaxed)
    }

    fn wake(&self, machine: u32, processor: Option<usize>) {
        match processor.and_then(|processor| self.poller.own_shard(processor)) {
            Some(shard) => shard.interrupt(),
            None => self.machines[machine as usize].wake(),
        }
    }

    pub(crate) fn snapshot(&self) -> IdleSnapshot {
        let lists = &self.lock().lists;
        let idle = (lists.asleep.len() + lists.spares.len()).saturating_add_signed(lists.pinned);
        IdleSnapshot { threads: lists.threads, idle, wakeups: lists.wakeups }
    }

    /// The Ms that sleep with their P.
    pub(crate) fn sleepers(&self) -> Vec<&Machine> {
        self.lock().lists.asleep.iter().map(|&(_, machine)| &*self.machines[machine as usize]).collect()
    }
}

impl SysmonLink {
    /// Has sysmon look now and often, if it had backed off.
    #[inline]
    pub(super) fn wake_if_backed_off(&self) {
        if self.backed_off.load(Relaxed) && self.backed_off.swap(false, Relaxed) {
            self.orders.wake();
        }
    }
}

impl Drop for IdleGuard<'_> {
    fn drop(&mut self) {
        let lists = &self.lists;
        let with_processors = lists.processors - lists.dormant.len() - lists.orphans.len();
        let is_out =
            !self.has_machine() && lists.threads > with_processors.saturating_add_signed(lists.pinned);
        if is_out != self.idle().is_out_of_threads() {
            self.idle().is_out_of_threads.store(is_out, Relaxed);
            self.wakes.sysmon |= !self.lists.callers.is_empty();
        }
    }
}

impl<'a> IdleGuard<'a> {
    fn idle(&self) -> &'a Idle {
        self.wakes.idle
    }

    fn is_retired(&self, local: &Local) -> bool {
        local.shared.index >= self.idle().procs()
    }

    /// Whether no P needs sysmon.
    pub(super) fn all_are_idle(&self) -> bool {
        self.lists.asleep.len() + self.lists.dormant.len() == self.lists.processors
    }

    pub(super) fn orphans(&self) -> Vec<usize> {
        self.lists.orphans.iter().map(|local| local.shared.index).collect()
    }

    /// Whether some P that is not retired has an M.
    pub(super) fn is_staffed(&self) -> bool {
        let unstaffed = self.lists.dormant.iter().chain(&self.lists.orphans);
        unstaffed.filter(|local| !self.is_retired(local)).count() < self.idle().procs()
    }

    pub(super) fn idle_processors(&mut self) -> impl Iterator<Item = &mut Box<Local>> {
        let lists = &mut *self.lists;
        lists.asleep.iter_mut().map(|(local, _)| local).chain(&mut lists.dormant).chain(&mut lists.orphans)
    }

    /// Changes the number of Ps. `new` makes those that have never been. The caller must `recheck_work` afterwards.
    pub(super) fn set_procs(&mut self, procs: usize, new: impl FnMut(usize) -> Box<Local>) {
        let count = |this: &Self| {
            let idle = this.lists.asleep.iter().map(|(local, _)| local).chain(&this.lists.dormant);
            idle.filter(|local| !this.is_retired(local)).count()
        };
        let (before, known) = (count(self), self.lists.processors);
        self.lists.dormant.extend((known..procs).map(new));
        self.lists.processors = known.max(procs);
        self.idle().procs.store(procs, Relaxed);
        (before..count(self)).for_each(|_| self.idle().counts.add_idle());
        (count(self)..before).for_each(|_| self.idle().counts.remove_idle());
        self.wake_retired();
    }

    /// Has the Ms of retired Ps see whether they are needed elsewhere.
    fn wake_retired(&mut self) {
        while let Some(retired) = self.lists.asleep.iter().position(|(local, _)| self.is_retired(local)) {
            self.wake_sleeper(retired, false);
        }
    }

    /// Starts the spinner that `IdleCounts::try_add_spinner` has counted.
    pub(super) fn start_spinner(&mut self) {
        if let Some(position) = self.lists.asleep.iter().rposition(|(local, _)| !self.is_retired(local)) {
            self.wake_sleeper(position, true);
        } else if self.has_machine()
            && let Some(local) = self.take_dormant()
        {
            self.start_machine(Grant { local, spinning: true, pinned: None });
        } else {
            // Under the lock, so that the next P or M to come free sees it, and looks for the work.
            self.idle().counts.stop_spinning();
        }
    }

    /// Wakes up to `most` of the Ps that are asleep.
    pub(super) fn wake_sleepers(&mut self, most: usize) {
        for position in (0..self.lists.asleep.len()).rev().take(most) {
            self.wake_sleeper(position, false);
        }
    }

    /// Wakes every M, and gives it nothing.
    pub(super) fn interrupt_all(&self) {
        self.idle().machines.iter().for_each(|machine| machine.wake());
        self.idle().poller.interrupt_all();
    }

    fn wake_sleeper(&mut self, position: usize, spinning: bool) {
        let (local, machine) = self.lists.asleep.remove(position);
        let processor = Some(local.shared.index);
        self.end_idleness(&local);
        self.grant(machine, processor, Grant { local, spinning, pinned: None });
    }

    pub(super) fn take_dormant(&mut self) -> Option<Box<Local>> {
        self.lists.dormant.front().filter(|local| !self.is_retired(local))?;
        self.lists.dormant.pop_front().inspect(|local| self.end_idleness(local))
    }

    fn end_idleness(&mut self, local: &Local) {
        if !self.is_retired(local) {
            self.idle().counts.remove_idle();
        }
        self.lists.wakeups += 1;
        self.wakes.sysmon |= std::mem::take(&mut self.lists.sysmon_asleep);
    }

    /// Lists a P that has no work, and that its M is about to sleep with. False if the M is of more use elsewhere. The
    /// caller must `recheck_work` afterwards.
    pub(super) fn put_to_sleep(&mut self, local: Box<Local>, machine: &Machine) -> bool {
        let has_duties =
            || self.idle().poller.own_shard(local.shared.index).is_some() || local.shared.timers.len() > 0;
        if self.is_retired(&local) && !has_duties() {
            self.make_dormant(local);
            return false;
        }
        if self.is_retired(&local) && self.first_useful_orphan().is_some() {
            local.shared.owner.store(NOBODY, Relaxed);
            self.lists.orphans.push_back(local);
            return false;
        }
        self.begin_idleness(&local);
        self.lists.asleep.push((local, machine.index));
        true
    }

    fn make_dormant(&mut self, mut local: Box<Local>) {
        self.begin_idleness(&local);
        local.is_started = false;
        let position = self.lists.dormant.partition_point(|other| other.shared.index < local.shared.index);
        self.lists.dormant.insert(position, local);
    }

    fn begin_idleness(&self, local: &Local) {
        local.shared.owner.store(NOBODY, Relaxed);
        if !self.is_retired(local) {
            self.idle().counts.add_idle();
        }
    }

    /// Gives an M the P that it sleeps with. `None` if somebody has granted it that already.
    pub(super) fn reclaim(&mut self, machine: &Machine) -> Option<Box<Local>> {
        let position = self.lists.asleep.iter().rposition(|&(_, sleeper)| sleeper == machine.index)?;
        let (local, _) = self.lists.asleep.remove(position);
        self.end_idleness(&local);
        Some(local)
    }

    /// Finds another M for a P that its own cannot go on with. The caller must `recheck_work` afterwards.
    pub(super) fn pass_on(&mut self, local: Box<Local>) {
        local.shared.owner.store(NOBODY, Relaxed);
        match local.is_started {
            true => self.lists.orphans.push_back(local),
            false => self.make_dormant(local),
        }
        self.staff_orphans();
    }

    pub(super) fn staff_orphans(&mut self) {
        while self.has_machine()
            && let Some(local) = self.adopt_orphan()
        {
            self.start_machine(Grant { local, spinning: false, pinned: None });
        }
        if self.first_useful_orphan().is_some() {
            self.wake_retired();
        }
    }

    pub(super) fn adopt_orphan(&mut self) -> Option<Box<Local>> {
        let position = self.first_useful_orphan().unwrap_or(0);
        self.lists.orphans.remove(position)
    }

    fn first_useful_orphan(&self) -> Option<usize> {
        self.lists.orphans.iter().position(|local| !self.is_retired(local))
    }

    /// Lists an M that has no P, and returns how many spares there are. `None` means that the runtime has more
    /// threads than it should, and this one is to end. The caller must `recheck_work` afterwards.
    pub(super) fn add_spare(&mut self, machine: &Machine) -> Option<usize> {
        let surplus = self.lists.threads.saturating_sub(self.idle().max_threads);
        self.lists.extra_threads = surplus.saturating_sub(1);
        (self.lists.threads <= self.most_threads()).then(|| {
            self.lists.spares.push(machine.index);
            self.lists.spares.len()
        })
    }

    /// Takes a spare off the list, if it is there and more than `kept` are.
    pub(super) fn dismiss_spare(&mut self, machine: &Machine, kept: usize) -> bool {
        let position = self.lists.spares.iter().position(|&spare| spare == machine.index);
        position
            .filter(|_| self.lists.spares.len() > kept)
            .map(|position| self.lists.spares.remove(position))
            .is_some()
    }

    /// Counts an M that waits for its pinned goroutine.
    pub(super) fn add_pinned(&mut self) {
        self.lists.pinned += 1;
        self.staff_orphans();
    }

    /// Gives a pinned goroutine and a P to the M that waits for them.
    pub(super) fn hand_over(&mut self, goroutine: Runnable, local: Box<Local>) {
        local.shared.owner.store(NOBODY, Relaxed);
        self.lists.pinned -= 1;
        let machine = goroutine.slot().last_machine.load(Relaxed);
        self.grant(machine, None, Grant { local, spinning: false, pinned: Some(goroutine) });
    }

    /// Lets the runtime have twice as many threads beyond `max_threads`, or its first.
    pub(super) fn raise_limit(&mut self) {
        self.lists.extra_threads = (2 * self.lists.threads.saturating_sub(self.idle().max_threads)).max(1);
        self.staff_orphans();
    }

    /// Pinned goroutines may have every thread, and still need one to give them their turn.
    fn most_threads(&self) -> usize {
        self.idle()
            .max_threads
            .saturating_add(self.lists.extra_threads)
            .max(1usize.saturating_add_signed(self.lists.pinned))
    }

    fn has_machine(&self) -> bool {
        !self.lists.spares.is_empty() || self.lists.threads < self.most_threads() && !self.lists.refused
    }

    fn start_machine(&mut self, grant: Grant) {
        match self.lists.spares.pop() {
            Some(machine) => self.grant(machine, None, grant),
            None => {
                self.lists.threads += 1;
                self.idle().sysmon.orders.post(grant);
                self.wakes.sysmon = true;
            }
        }
    }

    fn grant(&mut self, machine: u32, sleeps_with: Option<usize>, grant: Grant) {
        self.idle().machines[machine as usize].post(grant);
        if let Some((earlier, processor)) = self.wakes.machine.replace((machine, sleeps_with)) {
            self.idle().wake(earlier, processor);
        }
    }
}
