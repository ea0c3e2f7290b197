//! What each call may return when calls happen one at a time, and the search for such an order.

use std::collections::{HashSet, VecDeque};

/// The last channel is a rendezvous.
pub const CAPACITIES: [usize; 4] = [1, 2, 1, 0];
pub const PERMITS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arm {
    Send(usize, u32),
    Recv(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    Mutex,
    Read,
    Write,
    Permits(usize),
}

/// A call and its result.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Sent(usize, u32),
    Received(usize, u32),
    Disconnected(Arm),
    GaveUp(Vec<Arm>),
    Closed(usize),
    Acquired(Hold),
    Refused(Hold),
    Released(Hold),
}

#[derive(Clone, Debug)]
pub struct Call {
    pub event: Event,
    /// Readings of one counter that all callers advance.
    pub began: u32,
    pub ended: u32,
    /// The channels in which it may have held room, as a select's send arm does until it has its value.
    pub reserves: Vec<usize>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    buffers: [VecDeque<u32>; 4],
    closed: [bool; 4],
    mutex: bool,
    writer: bool,
    readers: usize,
    permits: usize,
}

impl State {
    fn admits(&self, hold: Hold) -> bool {
        match hold {
            Hold::Mutex => !self.mutex,
            Hold::Read => !self.writer,
            Hold::Write => !self.writer && self.readers == 0,
            Hold::Permits(n) => self.permits + n <= PERMITS,
        }
    }

    fn change(&mut self, hold: Hold, acquired: bool) {
        let add = |count: usize, n| if acquired { count + n } else { count - n };
        match hold {
            Hold::Mutex => self.mutex = acquired,
            Hold::Write => self.writer = acquired,
            Hold::Read => self.readers = add(self.readers, 1),
            Hold::Permits(n) => self.permits = add(self.permits, n),
        }
    }

    /// The state after `call`, if that could have its result now.
    fn after(&self, call: &Call, history: &[Call]) -> Option<Self> {
        let concurrent = || {
            history.iter().filter(|other| {
                other.began != call.began && other.began < call.ended && call.began < other.ended
            })
        };
        let is_stuck = |arm: &Arm| match *arm {
            Arm::Recv(at) => !self.closed[at] && self.buffers[at].is_empty(),
            Arm::Send(at, _) => {
                let reserved = concurrent().filter(|other| other.reserves.contains(&at)).count();
                !self.closed[at] && self.buffers[at].len() + reserved >= CAPACITIES[at]
            }
        };
        // A fair lock also refuses so as not to overtake a waiter, or while it is being passed on to one.
        let may_have_waiter = |hold| {
            concurrent().any(|other| match (hold, &other.event) {
                (Hold::Permits(_), Event::Acquired(Hold::Permits(_))) => true,
                (Hold::Read | Hold::Write, Event::Acquired(theirs) | Event::Released(theirs)) => {
                    matches!(theirs, Hold::Read | Hold::Write)
                }
                _ => false,
            })
        };
        let mut next = self.clone();
        let possible = match call.event {
            Event::Sent(at, message) => {
                next.buffers[at].push_back(message);
                !self.closed[at] && self.buffers[at].len() < CAPACITIES[at]
            }
            Event::Received(at, message) => next.buffers[at].pop_front() == Some(message),
            Event::Disconnected(Arm::Send(at, _)) => self.closed[at],
            Event::Disconnected(Arm::Recv(at)) => self.closed[at] && self.buffers[at].is_empty(),
            Event::GaveUp(ref arms) => arms.iter().all(is_stuck),
            Event::Closed(at) => {
                next.closed[at] = true;
                true
            }
            Event::Acquired(hold) => {
                next.change(hold, true);
                self.admits(hold)
            }
            Event::Refused(hold) => !self.admits(hold) || may_have_waiter(hold),
            Event::Released(hold) => {
                next.change(hold, false);
                true
            }
        };
        possible.then_some(next)
    }
}

/// Whether the calls can be put in an order that keeps each after those that ended before it began, and in which
/// each has its result. The two sides of a rendezvous take one step together.
pub fn is_linearizable(history: &[Call]) -> bool {
    let (mut seen, mut stack) = (HashSet::new(), vec![(0u64, State::default())]);
    while let Some((done, state)) = stack.pop() {
        let pending = || (0..history.len()).filter(|index| done >> index & 1 == 0);
        let Some(first_end) = pending().map(|index| history[index].ended).min() else { return true };
        let eligible = || pending().filter(|&index| history[index].began < first_end);
        for index in eligible() {
            let step = match history[index].event {
                Event::Sent(at, message) if CAPACITIES[at] == 0 => eligible()
                    .find(|&peer| history[peer].event == Event::Received(at, message) && !state.closed[at])
                    .map(|peer| (done | 1 << index | 1 << peer, state.clone())),
                _ => state.after(&history[index], history).map(|next| (done | 1 << index, next)),
            };
            stack.extend(step.filter(|step| seen.insert(step.clone())));
        }
    }
    false
}
