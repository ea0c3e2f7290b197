//! The frames of goroutines that are on a thread, and so cannot be paused.

use super::backtrace;
use super::data::Frame;
use crate::goroutine::SlotRef;
use crate::sched::{Machine, Scheduler, context};
use crate::shim::lock;
use crate::sys::sample::{self, Target};
use std::collections::HashMap;
use std::ptr;

/// A goroutine that blocks or computes on a thread.
pub(super) struct Occupant<'a> {
    pub goroutine: SlotRef,
    /// `None` if the thread is its own.
    pub machine: Option<&'a Machine>,
    /// It is in one of gmp's waits, whose inner frames are of no interest.
    pub waits_on_gmp: bool,
}

impl Occupant<'_> {
    fn thread(&self, scheduler: &Scheduler) -> Option<i32> {
        match self.machine {
            Some(machine) => machine.probe.load().map(|probe| probe.id()),
            None => lock(&scheduler.totals.real_thread_ids).get(&self.goroutine.slot().id()).copied(),
        }
    }

    fn is_there(&self, scheduler: &Scheduler) -> bool {
        match self.machine {
            Some(machine) => {
                machine.hot.current.load().is_some_and(|slot| ptr::eq(slot, self.goroutine.slot()))
            }
            None => self.thread(scheduler).is_some(),
        }
    }
}

/// The frames of each. One that leaves its thread meanwhile has none.
pub(super) fn frames(scheduler: &Scheduler, occupants: &[Occupant<'_>]) -> Vec<Vec<Frame>> {
    if occupants.is_empty() {
        return Vec::new();
    }
    let threads: Vec<_> = occupants.iter().map(|occupant| occupant.thread(scheduler)).collect();
    let checks: Vec<_> = (occupants.iter().zip(&threads))
        .map(|(occupant, thread)| move || thread.is_some() && occupant.is_there(scheduler))
        .collect();
    let targets = occupants.iter().zip(&threads).zip(&checks).map(|((occupant, thread), is_there)| Target {
        thread: thread.unwrap_or(0),
        goroutine: occupant.goroutine.slot().id(),
        is_there,
    });
    let stacks = sample::backtraces(&targets.collect::<Vec<_>>(), |address| {
        context::current().locate(address).map(|(id, stack)| (id, stack.end))
    });
    let (mut named, mut trimmed) = (HashMap::new(), HashMap::new());
    let frames = stacks.iter().zip(occupants).map(|(stack, occupant)| {
        let stack = match stack {
            Ok(stack) => stack,
            Err(why) => return vec![Frame { function: format!("<no backtrace: {why}>"), place: None }],
        };
        let name_and_trim = || {
            let frames =
                stack.iter().flat_map(|&call| named.entry(call).or_insert_with(|| name(call)).clone());
            backtrace::trim_sampled(frames.collect(), occupant.waits_on_gmp)
        };
        trimmed.entry((stack, occupant.waits_on_gmp)).or_insert_with(name_and_trim).clone()
    });
    frames.collect()
}

/// More than one frame if functions were inlined there.
fn name(call: usize) -> Vec<Frame> {
    let mut frames = Vec::new();
    sample::resolve(call, |function, place| frames.push(Frame { function, place }));
    if frames.is_empty() {
        frames.push(Frame { function: backtrace::UNKNOWN.into(), place: None });
    }
    frames
}
