//! The run queues that all Ps share, and the order in which a P serves them.
//!
//! | queue | holds | a P serves it |
//! |---|---|---|
//! | `woken`, `spawned` | `Normal` goroutines that a thread without a P has queued, or that a P had no room for | in housekeeping, and when it runs dry |
//! | `by_priority` | the goroutines of each other priority | by rank |
//! | `preempted` | those of each priority that have used up a time slice | by rank |
//! | `displaced` | `Normal` ones that were stopped before that, as after a call that cost them their P | in turn with its own queues |
//!
//! Each priority has two *ranks*: its preempted goroutines, and above those the rest. So a quick goroutine never waits
//! behind a crowd that computes. A rank that has been passed over for long gets a turn, so none starves. While only
//! the first row is in use, a pick pays a single test of a word that does not change.
//!
//! The last two rows are *interrupted* goroutines, which may hold any lock, even the allocator's. So their queues do
//! not allocate, and the [lifeguard](super::lifeguard) can take from them. It cannot take one from an M's hand, so an M
//! does nothing that could wait for the allocator between taking such a goroutine and resuming it.

use super::processor::Local;
use crate::goroutine::{End, List, Priority, Runnable};
use crate::tuning;
use crossbeam_deque::{Injector, Steal};
use crossbeam_utils::CachePadded;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::thread::Thread;

const NORMAL: usize = 2 * Priority::Normal as usize + 1;

/// The lowest bit of `Queues::ranked` says that a priority has been used. The rest count interrupted goroutines.
const HAS_PRIORITIES: usize = 1;
const INTERRUPTED: usize = 2;

#[derive(Default)]
pub(super) struct Queues {
    ranked: CachePadded<AtomicUsize>,
    pub woken: Injector<Runnable>,
    pub spawned: Injector<Runnable>,
    /// `Normal`'s stays empty.
    by_priority: [Injector<Runnable>; Priority::LEVELS],
    preempted: [List; Priority::LEVELS],
    displaced: List,
    /// How many interrupted goroutines the Ps have taken.
    pub resumed: AtomicU64,
    pub lifeguard: OnceLock<Thread>,
}

/// Repeats a steal that lost a race: that does not mean that the queue is empty.
pub(super) fn pop(queue: &Injector<Runnable>) -> Option<Runnable> {
    loop {
        match queue.steal() {
            Steal::Retry => std::hint::spin_loop(),
            settled => return settled.success(),
        }
    }
}

impl Queues {
    /// Whether a pick must go by rank.
    #[inline(always)]
    pub(super) fn is_ranked(&self) -> bool {
        self.ranked.load(Relaxed) != 0
    }

    pub(super) fn interrupted(&self) -> usize {
        self.ranked.load(SeqCst) / INTERRUPTED
    }

    pub(super) fn has_normal_work(&self) -> bool {
        !self.woken.is_empty() || !self.spawned.is_empty()
    }

    pub(super) fn has_work(&self) -> bool {
        self.has_normal_work()
            || self.is_ranked()
                && (self.interrupted() > 0 || self.by_priority.iter().any(|queue| !queue.is_empty()))
    }

    /// Whether a goroutine above `priority` waits in `by_priority`.
    pub(super) fn has_work_above(&self, priority: Priority) -> bool {
        self.is_ranked() && self.by_priority[priority as usize + 1..].iter().any(|queue| !queue.is_empty())
    }

    pub(super) fn len(&self) -> usize {
        self.injectors().map(Injector::len).sum::<usize>() + self.interrupted()
    }

    fn injectors(&self) -> impl Iterator<Item = &Injector<Runnable>> {
        [&self.woken, &self.spawned].into_iter().chain(&self.by_priority)
    }

    pub(super) fn push(&self, goroutine: Runnable) {
        match goroutine.slot().priority() {
            Priority::Normal if goroutine.is_new() => self.spawned.push(goroutine),
            Priority::Normal => self.woken.push(goroutine),
            priority => {
                if self.ranked.load(Relaxed) & HAS_PRIORITIES == 0 {
                    self.ranked.fetch_or(HAS_PRIORITIES, SeqCst);
                }
                self.by_priority[priority as usize].push(goroutine);
            }
        }
    }

    /// It does not allocate.
    pub(super) fn push_interrupted(&self, goroutine: Runnable, has_overrun: bool, end: End) {
        let priority = goroutine.slot().priority();
        let is_first = self.ranked.fetch_add(INTERRUPTED, SeqCst) < INTERRUPTED;
        match has_overrun || priority != Priority::Normal {
            true => self.preempted[priority as usize].push(end, goroutine),
            false => self.displaced.push(end, goroutine),
        }
        self.lifeguard.get().filter(|_| is_first).map(Thread::unpark);
    }

    fn pop_from(&self, list: &List, end: End) -> Option<Runnable> {
        list.pop(end).inspect(|_| _ = self.ranked.fetch_sub(INTERRUPTED, SeqCst))
    }

    /// Takes an interrupted goroutine, from a different list for each `turn`. It does not allocate.
    pub(super) fn pop_interrupted(&self, end: End, turn: usize) -> Option<Runnable> {
        let lists = || self.preempted.iter().chain([&self.displaced]).filter(|list| list.len() > 0);
        lists()
            .cycle()
            .skip(turn % lists().count().max(1))
            .take(Priority::LEVELS + 1)
            .find_map(|list| self.pop_from(list, end))
    }

    /// Takes the interrupted goroutines that stopped at a yield point. The others stay counted throughout, and none is
    /// in hand while this allocates, since the lifeguard may need any of them.
    pub(super) fn take_abandonable(&self, taken: &mut Vec<Runnable>) {
        for list in self.preempted.iter().chain([&self.displaced]) {
            for _ in 0..list.len() {
                taken.reserve(1);
                match list.pop(End::Front) {
                    Some(anywhere) if anywhere.slot().is_interrupted.load(Relaxed) => {
                        list.push(End::Back, anywhere)
                    }
                    found => taken.extend(found.inspect(|_| _ = self.ranked.fetch_sub(INTERRUPTED, SeqCst))),
                }
            }
        }
    }

    /// Takes any goroutine that is not interrupted.
    pub(super) fn pop_any(&self) -> Option<Runnable> {
        self.injectors().find_map(pop)
    }

    /// The goroutine to run, or `None` if it is the turn of the P's own queues. `before_interrupted` is called before
    /// an interrupted one is taken.
    #[cold]
    pub(super) fn pick_by_rank(
        &self,
        local: &mut Local,
        others_have_work: impl Fn() -> bool,
        mut before_interrupted: impl FnMut(&Local),
    ) -> Option<Runnable> {
        loop {
            let mut waiting: [bool; 2 * Priority::LEVELS] = std::array::from_fn(|rank| match rank % 2 {
                0 => self.preempted[rank / 2].len() > 0,
                _ => !self.by_priority[rank / 2].is_empty(),
            });
            let (has_own, has_displaced) =
                (local.has_work() || self.has_normal_work(), self.displaced.len() > 0);
            // `Low` waits for the `Normal` goroutines of every P.
            waiting[NORMAL] = has_own || has_displaced || (waiting[0] || waiting[1]) && others_have_work();
            let list = match choose_rank(waiting, local)? {
                NORMAL => {
                    local.ranking.is_displaced_turn ^= true;
                    (has_displaced && (local.ranking.is_displaced_turn || !has_own))
                        .then_some(&self.displaced)?
                }
                rank if rank % 2 == 0 => &self.preempted[rank / 2],
                rank => match pop(&self.by_priority[rank / 2]) {
                    None => continue,
                    found => return found,
                },
            };
            before_interrupted(local);
            if let Some(goroutine) = self.pop_from(list, End::Front) {
                self.resumed.fetch_add(1, Relaxed);
                return Some(goroutine);
            }
        }
    }
}

/// The highest rank that is `waiting`, unless a lower one is due a turn.
fn choose_rank(waiting: [bool; 2 * Priority::LEVELS], local: &mut Local) -> Option<usize> {
    let (now, ranking) = (local.pace.now, &mut local.ranking);
    let top = waiting.iter().rposition(|&waiting| waiting)?;
    let (top_preempted, mut chosen) = (top & !1, top);
    for (rank, (passes, since)) in ranking.aging.iter_mut().enumerate() {
        if !waiting[rank] {
            *passes = 0;
        } else if rank < top {
            *since = if *passes == 0 { now } else { *since };
            *passes = passes.saturating_add(1);
            // A preempted goroutine is likely to run for long, so only time earns it a turn.
            let is_due =
                now - *since > tuning::RANK_MAX_WAIT || rank % 2 == 1 && *passes > tuning::RANK_MAX_PASSES;
            chosen = if is_due { chosen.min(rank) } else { chosen };
        }
    }
    // Their turn is a span of time, since some may have been about to wait.
    if chosen == top_preempted && chosen != top {
        ranking.preempted_until = now + tuning::RANK_MAX_WAIT / 4;
    } else if chosen == top && waiting[top_preempted] && now < ranking.preempted_until {
        chosen = top_preempted;
    }
    ranking.aging[chosen].0 = 0;
    Some(chosen)
}
