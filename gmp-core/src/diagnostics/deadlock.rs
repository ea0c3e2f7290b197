//! Proving that nothing can ever run again. The scavenger tries each time the process has gone quiet.
//!
//! A *standstill* is a look at the process in which
//!
//! 1. no goroutine or thread waits for I/O or with a deadline,
//! 2. every M is idle, or asleep in its goroutine's wait, and
//! 3. every goroutine waits.
//!
//! A look takes time, so it proves nothing alone. But each wait has a round of its own, and each
//! runtime counts its wake-ups, so two equal standstills mean that it all held throughout the time
//! between them. If the kernel counted no thread in that time beyond those that are accounted for,
//! nobody is left who could end a wait.
//!
//! Any other thread may still send, or may just end, and its end is not announced. So while such
//! threads are all that is in the way and the main thread waits, the proof is tried again at doubling
//! intervals. A server that waits for connections fails rule 1, and causes no wake-up at all.

use super::{dump, print};
use crate::clock::NEVER;
use crate::goroutine::{Kind, Reason, Slot, slab};
use crate::protocol::park::{Round, Seen};
use crate::sched::{IdleSnapshot, Scheduler, registry};
use crate::util::observer;
use crate::{intercept, io, sys};

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(250);

/// The scavenger's notes.
#[derive(Default)]
pub(crate) struct Watch {
    retry_after: Option<Duration>,
    /// A deadlock is for ever, so there is at most one.
    reported: bool,
}

impl Watch {
    /// How long the scavenger may sleep if nothing happens.
    pub(crate) fn patience(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Reports a deadlock if there is one. `fresh` means that there has been activity since the last call.
    pub(crate) fn check(&mut self, fresh: bool) {
        let waited = self.retry_after.take().filter(|_| !fresh);
        let Some(before) = Standstill::observe().filter(|_| !self.reported) else { return };
        let Some(threads) = sys::process::thread_count() else { return };
        if threads == before.threads() && Standstill::observe().as_ref() == Some(&before) {
            self.reported = true;
            let headline =
                "gmp: deadlock: every goroutine and thread is waiting, and nothing can wake any of them";
            print(&format!("{headline}\n\n{}", dump::whole_process()));
        } else if before.main_waits {
            self.retry_after = Some(waited.map_or(FIRST_RETRY, |waited| waited.saturating_mul(2)));
        }
    }
}

/// Whether the latest wait in `slot` needs no other thread to end it.
pub(crate) fn may_end_by_itself(slot: &Slot) -> bool {
    let for_io = reason_of(slot).is_some_and(|reason| {
        io::REASONS.iter().any(|io| ptr::eq(io, reason)) || intercept::may_end_from_outside(reason)
    });
    for_io || slot.deadline.load(Relaxed) != NEVER
}

/// What `slot` waits for. A guest's reactor that watches only its own means of being woken waits as on a futex: for
/// another thread, or for a signal handler.
pub(crate) fn reason_of(slot: &Slot) -> Option<Reason> {
    /// tokio's waker and its pipe for signals have the tokens below this. All its other tokens are addresses.
    const OWN_TOKENS: u64 = 2;
    let set = |host: &Scheduler| Some(host.lodging.find(slot.id())?.epoll_set.load(Relaxed));
    let is_idle_reactor = || {
        let tokens = registry::with(slot.runtime(), |host| set(host?)).and_then(sys::process::epoll_tokens);
        tokens.is_some_and(|tokens| tokens.iter().all(|&token| token < OWN_TOKENS))
    };
    let reason = slot.reason.load()?;
    Some(if *reason == "epoll_wait()" && is_idle_reactor() { &intercept::futex::REASON } else { reason })
}

#[derive(Default, PartialEq)]
struct Standstill {
    waits: Vec<(*const Slot, Round)>,
    waiting_threads: usize,
    /// Only decides whether to try again.
    main_waits: bool,
    runtimes: Vec<(u32, IdleSnapshot)>,
    observers: (usize, usize),
}

impl Standstill {
    fn observe() -> Option<Self> {
        let mut standstill = Self::default();
        let schedulers = registry::all();
        if schedulers.iter().any(|scheduler| scheduler.poller.has_waiting_task() || scheduler.has_timers()) {
            return None;
        }
        let is_blocked = |slot: &Slot| matches!(slot.park.look(), Seen::Blocked(_));
        let count_asleep = |scheduler: &std::sync::Arc<Scheduler>| {
            scheduler
                .machines
                .iter()
                .filter(|machine| machine.hot.current.load().is_some_and(is_blocked))
                .count()
        };
        let asleep: Vec<_> = schedulers.iter().map(count_asleep).collect();
        slab::all().try_for_each(|slot| standstill.admit(slot))?;
        // After the slots, so that a goroutine that came and went unseen shows as a wake-up.
        for (scheduler, asleep) in schedulers.iter().zip(asleep) {
            let rest = Some(scheduler.idle.snapshot()).filter(|rest| rest.idle + asleep == rest.threads)?;
            standstill.runtimes.push((scheduler.id, rest));
        }
        Some(Self { observers: observer::counts(), ..standstill })
    }

    /// `None` if whoever is in `slot` can go on.
    fn admit(&mut self, slot: &'static Slot) -> Option<()> {
        let round = match slot.park.look() {
            Seen::Parked(round) | Seen::Blocked(round) => round,
            Seen::Abandoned => return Some(()),
            // A plain thread that is awake shows in the count of threads.
            Seen::Awake => {
                let can_run = slot.runtime() != 0 && slot.try_retain().is_some();
                return (!can_run).then_some(());
            }
        };
        if may_end_by_itself(slot) {
            return None;
        }
        if slot.runtime() == 0 || slot.kind() == Kind::RealThread {
            self.waiting_threads += 1;
            self.main_waits |= slot.try_retain().is_some_and(|thread| thread.name() == Some("main"));
        }
        self.waits.push((slot, round));
        Some(())
    }

    /// How many threads it accounts for: Ms and sysmons, those that wait, observers, and the scavenger.
    fn threads(&self) -> usize {
        let in_runtimes: usize = self.runtimes.iter().map(|(_, rest)| rest.threads + 1).sum();
        in_runtimes + self.waiting_threads + (self.observers.1 - self.observers.0) + 1
    }
}
