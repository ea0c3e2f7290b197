//! Looking at every goroutine of a runtime, and grouping those that are alike.
//!
//! Nothing is stopped, so a goroutine that spins or blocks is no obstacle. Each parked goroutine is
//! kept from resuming only while its own stack is read.

use super::backtrace::{self, Code};
use super::data::{CycleStep, Frame, LockWait};
use super::inspect::Paused;
use super::locks::{Locks, ObservedWait};
use super::threads::{self, Occupant};
use crate::clock::{self, NEVER, Nanos};
use crate::goroutine::{Inspection, Kind, NOBODY, Priority, Reason, Slot, slab};
use crate::protocol::park::Seen;
use crate::sched::{Scheduler, context};
use std::backtrace::Backtrace;
use std::collections::HashMap;
use std::panic::Location;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    Unstarted,
    Runnable,
    Running {
        processor: Option<u32>,
    },
    /// Inside `blocking`, or else just asleep in the kernel.
    InCall {
        announced: bool,
        /// The intercepted call, if it is one.
        call: Option<Reason>,
    },
    Parked {
        reason: Reason,
        timed: bool,
    },
    /// It waits on gmp as a plain thread does.
    Blocked {
        reason: Reason,
        timed: bool,
    },
}

/// What the goroutines of a group have in common, besides their frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Traits {
    pub state: State,
    pub site: Option<&'static Location<'static>>,
    pub priority: Priority,
    /// The M that it is pinned to.
    pub pinned_to: Option<u32>,
}

#[derive(Clone, Debug)]
pub(super) struct Member {
    pub id: u64,
    pub name: Option<Box<str>>,
    /// How long it has waited, if it waits.
    pub waited: Option<Nanos>,
    /// The M whose thread it occupies.
    pub machine: Option<u32>,
    pub lock: Option<Box<LockWait>>,
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub traits: Traits,
    pub frames: Arc<[Frame]>,
    /// In order of id.
    pub members: Vec<Member>,
}

struct Census<'a> {
    scheduler: &'a Scheduler,
    code: Code,
    /// What the goroutine on each M is doing, by the address of its slot.
    occupants: HashMap<*const Slot, (u32, State)>,
    /// By traits and the fingerprint of the stack.
    piles: HashMap<(Traits, u64), (Option<Backtrace>, Vec<Member>)>,
    /// Those whose frames must be read from their thread.
    on_threads: Vec<((Traits, Member), Occupant<'a>)>,
    lock_waits: Vec<ObservedWait>,
    caller: Option<&'static Slot>,
}

/// The live goroutines of `scheduler`, the largest group first, and the cycles of locks that any of them waits on.
pub(super) fn take(scheduler: &Scheduler) -> (Vec<Group>, Vec<Vec<CycleStep>>) {
    let mut census = Census::begin(scheduler);
    let is_idle = |slot: &Slot| scheduler.lodging.find(slot.id()).is_some_and(|it| it.is_idle.load(Relaxed));
    slab::all()
        .filter(|slot| slot.runtime() == scheduler.id && !is_idle(slot))
        .for_each(|slot| census.add(slot));
    let locks = Locks::explore(census.lock_waits);
    let mut merged: HashMap<(Traits, Vec<Frame>), Vec<Member>> = HashMap::new();
    let (members, occupants): (Vec<_>, Vec<_>) = census.on_threads.into_iter().unzip();
    for ((traits, member), frames) in members.into_iter().zip(threads::frames(scheduler, &occupants)) {
        merged.entry((traits, frames)).or_default().push(member);
    }
    for ((traits, _), (backtrace, members)) in census.piles {
        let frames = backtrace.as_ref().map(backtrace::frames).unwrap_or_default();
        merged.entry((traits, frames)).or_default().extend(members);
    }
    let group = |((traits, frames), mut members): ((Traits, Vec<Frame>), Vec<Member>)| {
        members.sort_unstable_by_key(|member| member.id);
        members.iter_mut().for_each(|member| member.lock = locks.wait_of(member.id).map(Box::new));
        Group { traits, frames: frames.into(), members }
    };
    let mut groups: Vec<_> = merged.into_iter().map(group).collect();
    groups.sort_unstable_by_key(|group| (std::cmp::Reverse(group.members.len()), group.members[0].id));
    (groups, locks.cycles())
}

/// The plain threads that are waiting on gmp, and for what.
pub(super) fn waiting_threads() -> Vec<(Member, Reason)> {
    let blocked = |slot: &&Slot| slot.runtime() == 0 && matches!(slot.park.look(), Seen::Blocked(_));
    let threads: Vec<_> = slab::all().filter(blocked).filter_map(Slot::try_retain).collect();
    let locks = Locks::explore(threads.iter().filter_map(ObservedWait::look).collect());
    let threads = threads.iter().map(|thread| {
        let (slot, name) = (thread.slot(), thread.name().map(Box::from));
        let (id, lock) = (slot.id(), locks.wait_of(slot.id()).map(Box::new));
        (Member { id, name, waited: Some(waited(slot)), machine: None, lock }, wait_of(slot).0)
    });
    threads.collect()
}

fn waited(slot: &Slot) -> Nanos {
    clock::now().saturating_sub(slot.parked_at.load(Relaxed))
}

/// What its latest wait is for, and whether that has a deadline.
fn wait_of(slot: &Slot) -> (Reason, bool) {
    (slot.reason.load().unwrap_or(&"wait"), slot.deadline.load(Relaxed) != NEVER)
}

impl<'a> Census<'a> {
    fn begin(scheduler: &'a Scheduler) -> Self {
        let mut occupants = HashMap::new();
        let caller = context::current().existing_waiter();
        for machine in scheduler.machines.iter() {
            let Some(slot) = machine.hot.current.load() else { continue };
            let announced = machine.is_announced() && !caller.is_some_and(|caller| ptr::eq(caller, slot));
            let state = match announced || machine.is_asleep() {
                true => State::InCall { announced, call: machine.hot.call.load() },
                false => State::Running { processor: scheduler.processor_of(machine) },
            };
            occupants.insert(ptr::from_ref(slot), (machine.index, state));
        }
        let (piles, on_threads, lock_waits) = Default::default();
        Self { scheduler, code: Code::locate(), occupants, piles, on_threads, lock_waits, caller }
    }

    fn add(&mut self, slot: &'static Slot) {
        // The slot may have been reused since the caller looked at it.
        let Some(goroutine) = slot.try_retain().filter(|_| slot.runtime() == self.scheduler.id) else {
            return;
        };
        let mut paused = Paused::begin(slot);
        let seen = paused.seen;
        let ((reason, timed), home) = (wait_of(slot), slot.last_machine.load(Relaxed));
        let (state, machine) = match (seen, self.occupants.get(&ptr::from_ref(slot))) {
            (Seen::Abandoned, _) => return,
            (Seen::Blocked(_), _) if slot.kind() == Kind::RealThread => {
                (State::Parked { reason, timed }, None)
            }
            (_, _) if slot.kind() == Kind::RealThread => (State::Running { processor: None }, None),
            (Seen::Parked(_), _) => (State::Parked { reason, timed }, None),
            (Seen::Blocked(_), _) => (
                State::Blocked { reason, timed },
                Some(home).filter(|&home| (home as usize) < self.scheduler.machines.len()),
            ),
            (Seen::Awake, Some(&(machine, state))) => (state, Some(machine)),
            (Seen::Awake, None) if home == NOBODY && !slot.is_between_polls() => (State::Unstarted, None),
            (Seen::Awake, None) => (State::Runnable, None),
        };
        let stack = paused.inspection.as_ref().map(Inspection::goroutine);
        let pinned_to = slot.is_pinned.load(Relaxed).then_some(home);
        let traits = Traits { state, site: slot.site(), priority: slot.priority(), pinned_to };
        let fingerprint = stack.map_or(0, |stack| self.code.fingerprint(stack));
        let waited = (seen != Seen::Awake).then(|| waited(slot));
        self.lock_waits.extend(ObservedWait::of(&goroutine, &paused));
        let member =
            Member { id: slot.id(), name: goroutine.name().map(Box::from), waited, machine, lock: None };
        let is_caller = self.caller.is_some_and(|caller| ptr::eq(caller, slot));
        if (machine.is_some() || slot.kind() == Kind::RealThread) && !is_caller {
            let machine = machine.map(|index| &*self.scheduler.machines[index as usize]);
            let occupant = Occupant { goroutine, machine, waits_on_gmp: seen != Seen::Awake };
            return self.on_threads.push(((traits, member), occupant));
        }
        let new_pile = || (paused.inspection.as_mut().and_then(backtrace::capture), Vec::new());
        self.piles.entry((traits, fingerprint)).or_insert_with(new_pile).1.push(member);
    }
}
