//! Finding the next goroutine for a P, from top to bottom:
//!
//! 1. Every few runs, *housekeeping* lets in what a busy P would otherwise starve.
//! 2. The ranks above and below the P's own goroutines, if any are in use, and the P's own queues.
//! 3. Due timers, the shared queues and the P's sockets.
//! 4. Other Ps. For this the M must count as spinning (see `protocol::spinning`).
//!
//! Steps 3 and 4 are repeated for a moment while other Ps are busy, and then the P goes to sleep.

use super::state::Worker;
use crate::clock::{self, MICRO, Nanos};
use crate::goroutine::Runnable;
use crate::protocol::ring;
use crate::sched::processor::{Local, Processor};
use crate::sched::queues;
use crate::sched::recorder::Event;
use crate::tuning;
use std::iter::from_fn;
use std::sync::atomic::Ordering::Relaxed;

/// The most goroutines that a P takes at once from another queue.
const BATCH: usize = ring::CAPACITY.div_ceil(8);

#[derive(PartialEq, PartialOrd)]
enum Theft {
    NothingToTake,
    /// There is work, but its own P keeps up with it.
    OwnerKeepsUp,
    Taken,
}

impl Worker<'_> {
    /// `None` means that the P should go to sleep.
    pub(super) fn find(&mut self, local: &mut Local) -> Option<Runnable> {
        if local.pace.tick() || self.machine.hot.housekeeping_due.load(Relaxed) {
            self.housekeeping(local);
        }
        if self.is_retired(local) {
            return None;
        }
        self.pick_near(local).or_else(|| self.search(local))
    }

    fn housekeeping(&mut self, local: &mut Local) {
        self.machine.hot.housekeeping_due.store(false, Relaxed);
        local.shared.hot.mean_run.store(local.pace.advance(), Relaxed);
        local.sampler.renew(local.pace.now);
        if local.shared.fibers_recalled.load(Relaxed) {
            local.surrender_fibers();
        }
        let (is_poll_due, is_fair_turn) = (local.pace.is_poll_due(), local.pace.take_fair_turn());
        self.collect(local, is_poll_due, is_fair_turn);
        if is_fair_turn {
            // With long runs every round is such a turn, and the newest must not starve either.
            local.is_oldest_due = local.spawn_queue.len() > 0 && self.host.random(2) == 0;
            self.even_out(local);
        }
        // Goroutines that wake each other through `next` keep the P until one of them comes round again, or for a few
        // milliseconds. So a line of waiters for a lock is served in one go, and not one for each round of the queue.
        if std::mem::take(&mut local.served_queue) || !local.has_backlog() {
            (local.served_at, local.has_come_round) = (local.pace.now, false);
        } else if (local.has_come_round
            || local.pace.now.saturating_sub(local.served_at) >= tuning::RANK_MAX_WAIT / 4)
            && let Some(goroutine) = local.shared.hot.next.take()
        {
            self.scheduler.push_back(local, goroutine);
        }
    }

    fn pick_near(&mut self, local: &mut Local) -> Option<Runnable> {
        self.scheduler.queues.is_ranked().then(|| self.pick_by_rank(local)).flatten().or_else(|| local.pop())
    }

    #[cold]
    fn pick_by_rank(&mut self, local: &mut Local) -> Option<Runnable> {
        let (scheduler, mut is_settled) = (self.scheduler, false);
        let others_have_work = || scheduler.processors.iter().any(|other| other.queued() > 0);
        let settle = |local: &Local| (self.settle(local), is_settled = true).0;
        let goroutine = scheduler.queues.pick_by_rank(local, others_have_work, settle)?;
        if !is_settled {
            self.settle(local);
        }
        Some(goroutine)
    }

    /// For an M that is about to run a goroutine from outside its P's queues. Afterwards nothing on the way to that run
    /// can wait for the allocator.
    pub(super) fn settle(&mut self, local: &Local) {
        self.stop_spinning();
        if local.has_work() {
            self.scheduler.announce_work(); // what this P would otherwise have run now waits
        }
        self.machine.events.make_room();
    }

    fn search(&mut self, local: &mut Local) -> Option<Runnable> {
        let (scheduler, mut now) = (self.scheduler, clock::now());
        let mut give_up = now + tuning::SPIN;
        loop {
            local.pace.restart(now);
            let is_alone = self.others_running() == 0 || scheduler.cpus.load() == 1;
            // A P that is about to sleep in its shard finds the events there.
            let polls = !is_alone || local.pace.is_poll_overdue() && scheduler.has_work();
            self.collect(local, polls, false);
            if let Some(goroutine) = self.pick_near(local) {
                return Some(goroutine);
            }
            if self.is_retired(local) || scheduler.is_stopping() || !self.start_spinning() {
                return None;
            }
            match self.steal(local) {
                Theft::Taken => match self.pick_near(local) {
                    None => {}
                    found => return found,
                },
                // A napping thief still counts as spinning, so the owner's wake-ups need no system call.
                Theft::OwnerKeepsUp => {
                    self.nap(local, clock::now() + tuning::NAP);
                    give_up = now;
                }
                Theft::NothingToTake if is_alone || now >= give_up => return None,
                Theft::NothingToTake => spin_until(now + MICRO / 2),
            }
            now = clock::now();
        }
    }

    /// Queues the work that needs no stealing. Of the shared queues it takes about as much as the P runs in a round,
    /// so that slow goroutines do not pile up ahead of the P's own.
    fn collect(&mut self, local: &mut Local, polls: bool, is_fair_turn: bool) {
        let (scheduler, now) = (self.scheduler, local.pace.now);
        local.shared.timers.fire(now, &mut self.woken);
        if polls {
            local.pace.note_poll();
            scheduler.poller.poll_own(local.shared.index, now, &mut self.woken);
        }
        self.queue_woken(Some(local));
        if !scheduler.queues.has_normal_work() || self.is_retired(local) {
            return;
        }
        let (shared, stride) = (&scheduler.queues, local.pace.stride().min(BATCH));
        let share = |len: usize| (len / scheduler.procs() + 1).min(stride);
        let room = ring::CAPACITY - local.queue.len();
        for goroutine in from_fn(|| queues::pop(&shared.woken)).take(share(shared.woken.len()).min(room)) {
            if let Some(no_room) = local.queue.push(goroutine, ring::CAPACITY) {
                shared.push(no_room)
            }
        }
        if local.spawn_queue.len() == 0 || is_fair_turn {
            self.woken.extend(from_fn(|| queues::pop(&shared.spawned)).take(share(shared.spawned.len())));
            // That queue runs its newest first, and these are to start in order.
            for goroutine in self.woken.drain(..).rev() {
                if let Some(no_room) = local.spawn_queue.push(goroutine, ring::CAPACITY) {
                    shared.push(no_room)
                }
            }
        }
        if local.shared.queued() > 1 || shared.is_ranked() {
            scheduler.announce_work(); // those that moved were in no queue for a moment
        }
    }

    /// How many other Ps are running goroutines.
    fn others_running(&self) -> usize {
        let counts = &self.scheduler.idle.counts;
        self.scheduler.procs().saturating_sub(counts.idle() + counts.spinning() + usize::from(!self.spinning))
    }

    fn start_spinning(&mut self) -> bool {
        if !self.spinning && self.scheduler.processors.len() > 1 {
            let at_most = self.others_running().min(self.scheduler.cpus.load()) / 2;
            self.spinning = self.scheduler.idle.counts.start_spinning(at_most);
        }
        self.spinning
    }

    /// Visits the other Ps, from a random start, until it has taken something.
    fn steal(&mut self, local: &mut Local) -> Theft {
        let processors = &self.scheduler.processors;
        let (start, mut best) = (self.host.random(processors.len() as u32) as usize, Theft::NothingToTake);
        for victim in (start..processors.len()).chain(0..start).map(|index| &processors[index]) {
            if victim.index == local.shared.index || victim.queued() == 0 {
                continue;
            }
            if !self.chaos && keeps_up(victim) {
                best = Theft::OwnerKeepsUp;
            } else if self.take(victim, local, victim.queued().div_ceil(2)) {
                return Theft::Taken;
            }
        }
        best
    }

    /// Moves up to `most` of the victim's oldest goroutines to this P. False if there were none.
    fn take(&self, victim: &Processor, local: &mut Local, most: usize) -> bool {
        let most = most.min(BATCH);
        let mut taken = local.spawn_queue.steal(&victim.spawn_queue, most);
        taken += local.queue.steal(&victim.queue, most - taken);
        if taken == 0
            && let Some(goroutine) = victim.hot.next.take()
        {
            if let Some(no_room) = local.push(goroutine) {
                self.scheduler.inject(no_room)
            }
            taken = 1;
        }
        if taken > 0 {
            local.shared.hot.steals.add(1);
            let (thief, victim) = (local.shared.index as u32, victim.index as u32);
            self.scheduler.note(Some(self.machine), || Event::Steal { thief, victim });
        }
        taken > 0
    }

    /// Evens this P's load out with another's. No P steals while all
    /// are busy, so a goroutine's share of time would otherwise depend on the queue that it happened to land in.
    fn even_out(&self, local: &mut Local) {
        let (scheduler, processors) = (self.scheduler, &self.scheduler.processors);
        let other = &processors[self.host.random(processors.len() as u32) as usize];
        let (ours, theirs) = (local.shared.queued(), other.queued());
        if theirs > ours + ours / 8 + 1
            && !self.is_retired(local)
            && self.take(other, local, (theirs - ours) / 2)
        {
            scheduler.announce_work();
        }
    }
}

/// The one rule of stealing. Moving a goroutine to another CPU costs cache misses on both sides, and many more if it
/// keeps talking to those that it has left. So a thief watches its victim for a moment, and leaves alone a queue that
/// will be worked off within [`tuning::STEAL_PATIENCE`] at the pace that it sees. It need not watch a queue of several
/// if the victim's last runs were too long for that.
fn keeps_up(victim: &Processor) -> bool {
    let (runs, queued, start) = (victim.hot.runs.get(), victim.queued() as u64, clock::now());
    // The first switch ends a run of unknown length, and so says nothing about the pace.
    let needed = 1 + (queued * tuning::STEAL_WATCH).div_ceil(tuning::STEAL_PATIENCE);
    let is_slow = || {
        victim.queued() > 1 && victim.hot.mean_run.load(Relaxed) > tuning::STEAL_WATCH / (needed - 1).max(1)
    };
    // Each look takes a cache line away from the victim.
    let looks = (1..=4).take_while(|_| victim.owner().is_some() && !is_slow());
    looks
        .map(|look| spin_until(start + look * tuning::STEAL_WATCH / 4))
        .any(|()| victim.hot.runs.get() - runs >= needed)
}

fn spin_until(end: Nanos) {
    while clock::now() < end {
        std::hint::spin_loop();
    }
}
