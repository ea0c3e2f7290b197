//! Choosing one of several operations.
//!
//! A select first tries its arms one at a time, each drawn at random from those not yet tried, so that every
//! ready arm is equally likely to be the first. The first draw may leave out arms that are known to be unready.
//! If none is ready it joins every arm's queue with one and the same ticket, and parks. Only one claim on that ticket
//! can succeed, so only one arm is chosen.
//!
//! Go locks all the channels at once, in address order. Here only one lock is ever held: each arm is checked
//! again as it joins its queue, and if it has become ready the select cancels its ticket, leaves the queues
//! and starts over. It acts on a channel only while in no queue, so it cannot match itself.
//!
//! Two results say something about several arms at one moment: giving up, and a biased select's choice of a later
//! arm. Both are checked against the arms' [`readiness`](crate::chan::readiness) counts.

use super::case::{Case, Chosen, wait};
use crate::chan::error::SendError;
use crate::chan::limit::WaitLimit;
use crate::chan::readiness::CountSum;
use crate::chan::sender::Sender;
use crate::chan::waiter::Promise;
use crate::tuning::SMALL_SELECT;
use gmp_core::parking;
use std::fmt;
use std::mem::ManuallyDrop;

/// Commits to one of `cases`, the first ready one if `biased`. `None` if the time runs out.
#[inline]
pub fn select(cases: &mut [Case<'_>], biased: bool, limit: WaitLimit) -> Option<Chosen> {
    run(cases, biased, limit, false, |case| case.attempt())
}

/// Finds one of `cases` that is ready, and commits to nothing.
pub(super) fn ready(cases: &mut [Case<'_>], biased: bool, limit: WaitLimit) -> Option<usize> {
    let chosen =
        run(cases, biased, limit, true, |case| case.endpoint().is_ready().then_some(Promise::NOTHING));
    chosen.map(|chosen| chosen.arm)
}

#[inline]
fn run(
    cases: &mut [Case<'_>],
    biased: bool,
    mut limit: WaitLimit,
    only_watch: bool,
    attempt: impl Fn(&Case<'_>) -> Option<Promise>,
) -> Option<Chosen> {
    let try_each = |cases: &mut [Case<'_>]| match biased {
        true => try_in_order(cases, &attempt),
        false => try_at_random(cases, &attempt),
    };
    let never_waits = matches!(limit, WaitLimit::Now);
    if !never_waits {
        parking::yield_point();
    }
    let mut time_is_up = never_waits;
    loop {
        let before = time_is_up.then(|| reading(cases));
        if let Some(chosen) = try_each(cases) {
            return Some(chosen);
        }
        if let Some(before) = before {
            let mut after = reading(cases);
            if after.had_reservation() {
                if let Some(extended) = extend(cases, limit) {
                    (limit, time_is_up) = (extended, false);
                    continue;
                }
                after = reading(cases); // the message may have come just now
            }
            if after.is_unchanged_since(before) {
                break;
            }
        } else if let Some(deadline) = limit.remaining() {
            if let Some(chosen) = wait(cases, only_watch, deadline) {
                return Some(chosen);
            }
        } else {
            time_is_up = true;
        }
    }
    if never_waits {
        parking::yield_point();
    }
    None
}

#[inline]
fn reading(cases: &[Case<'_>]) -> CountSum {
    cases.iter().fold(CountSum::default(), |sum, case| sum.and(case.reading()))
}

/// More time, if the message for a receive arm is on its way.
#[cold]
fn extend(cases: &[Case<'_>], limit: WaitLimit) -> Option<WaitLimit> {
    cases
        .iter()
        .filter(|case| case.reading().had_reservation())
        .find_map(|case| case.endpoint().extend(limit))
}

#[inline]
fn try_at_random(cases: &mut [Case<'_>], attempt: impl Fn(&Case<'_>) -> Option<Promise>) -> Option<Chosen> {
    let count = cases.len();
    let draw = |tried: usize| match count - tried {
        left @ 2.. => tried + parking::random(left as u32) as usize,
        _ => tried,
    };
    // A busy select ends with its first draw, which needs no shuffling.
    let first = draw_unquiet(cases).unwrap_or_else(|| draw(0));
    if let Some(promise) = attempt(cases.get(first)?) {
        return Some(Chosen { arm: first, promise });
    }
    cases.iter_mut().enumerate().for_each(|(arm, case)| case.order = arm);
    cases[first].order = 0;
    cases[0].order = first;
    (1..count).find_map(|tried| {
        let drawn = draw(tried);
        let arm = cases[drawn].order;
        cases[drawn].order = cases[tried].order;
        cases[tried].order = arm;
        attempt(&cases[arm]).map(|promise| Chosen { arm, promise })
    })
}

/// Draws among the arms that may be ready, if there are any and the select is small. Trying a quiet arm would cost a
/// mispredicted branch, and skipping it here costs none.
#[inline]
fn draw_unquiet(cases: &[Case<'_>]) -> Option<usize> {
    if !(2..=SMALL_SELECT).contains(&cases.len()) {
        return None;
    }
    let (mut arms, mut count) = ([0u8; SMALL_SELECT], 0);
    for (case, arm) in cases.iter().zip(0..) {
        arms[count % SMALL_SELECT] = arm;
        count += usize::from(!case.is_quiet());
    }
    (count > 0).then(|| arms[parking::random(count as u32) as usize].into())
}

/// Chooses an arm only if, after it was seen to be ready, all those before it were still unready.
#[inline]
fn try_in_order(cases: &mut [Case<'_>], attempt: impl Fn(&Case<'_>) -> Option<Promise>) -> Option<Chosen> {
    let (mut arm, mut passed) = (0, CountSum::default());
    loop {
        cases.get_mut(arm)?.order = arm;
        let (case, seen) = (&cases[arm], cases[arm].reading());
        if arm == 0 || seen.was_ready() || case.endpoint().is_ready() {
            let has_come_due = passed.is_timed() && is_any_due(&cases[..arm]);
            if has_come_due || !reading(&cases[..arm]).is_unchanged_since(passed) {
                (arm, passed) = (0, CountSum::default());
                continue;
            }
            if let Some(promise) = attempt(case) {
                return Some(Chosen { arm, promise });
            }
        }
        (arm, passed) = (arm + 1, passed.and(seen));
    }
}

/// Whether an arm that time drives is ready. Its count does not show that.
fn is_any_due(cases: &[Case<'_>]) -> bool {
    cases.iter().any(|case| case.reading().is_timed() && case.endpoint().is_ready())
}

/// A chosen send arm that awaits its value. Dropping it withdraws the send.
pub struct ChosenSend<'a, T> {
    sender: &'a Sender<T>,
    promise: Promise,
}

impl<'a, T> ChosenSend<'a, T> {
    /// `sender` is that of the chosen arm.
    #[inline]
    pub fn new(sender: &'a Sender<T>, chosen: Chosen) -> Self {
        Self { sender, promise: chosen.promise }
    }

    /// Completes the send.
    #[inline]
    pub fn send(self, message: T) -> Result<(), SendError<T>> {
        let mut slot = Some(message);
        ManuallyDrop::new(self).send_from(&mut slot);
        slot.map_or(Ok(()), |unsent| Err(SendError(unsent)))
    }

    #[inline(never)]
    fn send_from(&self, slot: &mut Option<T>) {
        self.sender.channel.lock().fulfil(self.promise, slot);
    }
}

impl<T> Drop for ChosenSend<'_, T> {
    fn drop(&mut self) {
        self.sender.channel.lock().withdraw(self.promise);
    }
}

impl<T> fmt::Debug for ChosenSend<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad("ChosenSend { .. }")
    }
}
