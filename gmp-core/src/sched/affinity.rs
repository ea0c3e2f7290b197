//! Which goroutines may change threads.
//!
//! Any M may find any goroutine in a run queue. If it last ran on another M, its *home*, it goes to
//! that M's inbox instead of running here when it is pinned, when migration is off, or when its live
//! frames or saved registers hold an address in its home's thread-local memory. The compiler may have
//! cached such an address, and using it from another thread would be a data race.
//!
//! A goroutine that resumes at home pays one comparison. A deep one is costly to scan, so it is mostly
//! *excused*: sent home unscanned. If its home turns out to be stuck, sysmon puts it back in the
//! global queue, and then it is scanned after all.
//!
//! The scan cannot tell a cached address from a *stale* one, which a finished call has left in what is
//! now a hole in a live frame. A stale hit costs parallelism, or is a deadlock if the home thread is
//! waiting for that goroutine. So the runtime leaves no such address itself (see `per_thread`), scrubs
//! the dead stack after calls that are likely to, and scrubs stacks between goroutines.

use super::Scheduler;
use super::machine::Machine;
use super::processor::Local;
use crate::sys::tls;
use crate::task::{Runnable, Slot};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

/// A goroutine is scanned once in as many attempts as it has multiples of this on its stack.
const SCAN_PER_ATTEMPT: usize = 32 << 10;

/// The goroutines that only one M may run.
#[derive(Default)]
pub(super) struct Inbox {
    has_mail: AtomicBool,
    /// The M has no P, or is napping with one, and must be told of mail. Pairs with `has_mail`: each
    /// side writes its own flag and then reads the other's.
    pub away: AtomicBool,
    mail: Mutex<Mail>,
}

#[derive(Default)]
struct Mail {
    /// With whether each was merely excused.
    goroutines: VecDeque<(Runnable, bool)>,
    /// The run in which sysmon last found the M stuck.
    stuck_in: Option<u64>,
}

impl Inbox {
    #[inline]
    pub(super) fn has_mail(&self) -> bool {
        self.has_mail.load(SeqCst)
    }

    pub(super) fn pop(&self) -> Option<Runnable> {
        let mut mail = self.lock();
        let first = mail.goroutines.pop_front();
        if mail.goroutines.is_empty() {
            self.has_mail.store(false, Relaxed);
        }
        first.map(|(goroutine, _)| goroutine)
    }

    /// Takes the excused goroutines out, and refuses more for as long as `run` lasts.
    pub(super) fn evict(&self, run: u64, evicted: &mut Vec<Runnable>) {
        let mut mail = self.lock();
        if mail.stuck_in.replace(run) != Some(run) {
            for (goroutine, excused) in std::mem::take(&mut mail.goroutines) {
                if excused { evicted.push(goroutine) } else { mail.goroutines.push_back((goroutine, false)) }
            }
            self.has_mail.store(!mail.goroutines.is_empty(), SeqCst);
        }
    }

    /// The goroutines that no other M could run.
    pub(super) fn bound(&self) -> Vec<&'static Slot> {
        self.lock().goroutines.iter().filter(|(_, excused)| !excused).map(|(bound, _)| bound.slot()).collect()
    }

    fn lock(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Where one M's thread-local memory is.
pub(super) struct ThreadLocals {
    main: Range<usize>,
    has_others: AtomicBool,
    others: RwLock<Vec<Range<usize>>>,
}

impl Machine {
    /// Records the calling thread's layout, before any goroutine that could point into it moves on.
    #[cold]
    pub(super) fn survey_thread_locals(&self, first_frame: usize) -> tls::Stamp {
        let Some(layout) = tls::layout(first_frame) else { return tls::Stamp::default() };
        let known = self.thread_locals.get_or_init(|| ThreadLocals {
            main: layout.main,
            has_others: AtomicBool::new(false),
            others: RwLock::default(),
        });
        known.has_others.store(!layout.others.is_empty(), Relaxed);
        *known.others.write().unwrap_or_else(PoisonError::into_inner) = layout.others;
        layout.stamp
    }

    /// Whether `goroutine` may hold the address of one of this M's thread-locals.
    pub(crate) fn is_referenced_by(&self, goroutine: &Runnable) -> bool {
        let Some(known) = self.thread_locals.get() else { return true };
        let (start, len) = (known.main.start, known.main.len());
        if goroutine.any_word(|word| word.wrapping_sub(start) < len) {
            return true;
        }
        known.has_others.load(Relaxed) && {
            let others = known.others.read().unwrap_or_else(PoisonError::into_inner);
            goroutine.any_word(|word| others.iter().any(|block| block.contains(&word)))
        }
    }
}

impl Scheduler {
    /// Lets a started goroutine move to `machine`, or else sends it home.
    #[inline(never)]
    pub(super) fn migrate(&self, goroutine: Runnable, machine: &Machine) -> Option<Runnable> {
        let slot = goroutine.slot();
        let home = &self.machines[slot.home.load(Relaxed) as usize];
        if slot.pins.load(Relaxed) > 0 || !self.settings.migrate || !goroutine.is_on_known_stacks() {
            return self.send_home(goroutine, home, false);
        }
        let mut goroutine = goroutine;
        let excused = slot.excused.load(Relaxed);
        if usize::from(excused) < (goroutine.depth() / SCAN_PER_ATTEMPT).min(u8::MAX.into()) {
            slot.excused.store(excused + 1, Relaxed);
            goroutine = self.send_home(goroutine, home, true)?;
        }
        slot.excused.store(0, Relaxed);
        let held = home.is_referenced_by(&goroutine);
        slot.held.store(held, Relaxed);
        if held {
            if !self.has_held_back.load(Relaxed) {
                self.has_held_back.store(true, Relaxed);
            }
            machine.hot.held_back.add(1);
            return self.send_home(goroutine, home, false);
        }
        machine.hot.migrations.add(1);
        Some(goroutine)
    }

    /// Whether to scrub the stack of a goroutine that has ended on this P. That takes some 30 ns, which
    /// only a brisk P would notice. It is spared until the scan has found something.
    #[inline]
    pub(super) fn should_scrub(&self, local: Option<&Local>) -> bool {
        cfg!(debug_assertions)
            || self.has_held_back.load(Relaxed)
            || local.is_none_or(|local| !local.shared.brisk.load(Relaxed))
    }

    /// Returns an excused goroutine whose home is stuck.
    fn send_home(&self, goroutine: Runnable, home: &Machine, excused: bool) -> Option<Runnable> {
        let mut mail = home.inbox.lock();
        if excused && mail.stuck_in == Some(home.hot.run.get()) {
            return Some(goroutine);
        }
        mail.goroutines.push_back((goroutine, excused));
        let first = !home.inbox.has_mail.swap(true, SeqCst);
        drop(mail);
        if first && home.inbox.away.load(SeqCst) {
            self.summon(home);
        }
        None
    }
}
