//! Remembering goroutines' panics in a test program, until they are joined.
//!
//! A `#[gmp::test]` fails for those that never are. A plain `#[test]` has a different need: the harness shows a failed
//! test only what its own threads have printed, and the Ms may be another test's. So when a plain thread joins a
//! goroutine that has panicked, it prints the message again, along with those of the panics that the goroutine had
//! joined in its turn, which are likely the cause.

use super::context;
use crate::goroutine::{self, SlotRef};
use crate::shim::Ordering::SeqCst;
use crate::shim::{Mutex, lock};
use crate::sys::fork::OnlyThread;
use crate::util::test_harness;
use std::any::Any;

/// Outside a `#[gmp::test]`, nobody collects those that are never joined. So only the latest are kept.
const KEPT: usize = 256;

struct Panic {
    runtime: u32,
    is_in_test: bool,
    goroutine: u64,
    /// The address of its scope's `Children`.
    scope: Option<usize>,
    /// The goroutine that has joined it, or has joined that one, and so on.
    joined_by: Option<u64>,
    report: String,
}

static PANICS: Mutex<Vec<Panic>> = Mutex::new(Vec::new());

pub(crate) fn enter_child(only_thread: &OnlyThread) {
    only_thread.reset(&PANICS, Mutex::new(Vec::new()));
}

/// The goroutines whose panic has been recorded before their end.
static RECORDED: Mutex<Vec<u64>> = Mutex::new(Vec::new());

fn is_in_test() -> bool {
    context::scheduler().is_some_and(|scheduler| scheduler.test.is_some())
}

/// For the member of a group, which has given `panic` to the group and is about to end with a stand-in. The group's
/// address is then as good as a scope's.
#[cold]
#[inline(never)]
pub fn panic_handed_to_group(group: usize, panic: &(dyn Any + Send)) {
    if is_in_test() {
        let member = context::current().identity().retain();
        let report = format!("{} panicked: {}", member.describe(), goroutine::panic_message(panic));
        record(&member, Some(group), &report);
        lock(&RECORDED).push(member.slot().id());
    }
}

/// For a wait between a panic and its record, which may outlast the test.
#[cold]
#[inline(never)]
pub(crate) fn while_unwinding<T>(wait: impl FnOnce() -> T) -> T {
    if !is_in_test() {
        return wait();
    }
    let waiter = context::current().identity().retain();
    record(&waiter, None, &format!("{} has panicked, and waits as it unwinds", waiter.describe()));
    let result = wait();
    let mut panics = lock(&PANICS);
    panics.iter().rposition(|panic| panic.goroutine == waiter.slot().id()).map(|own| panics.remove(own));
    result
}

/// For the goroutine that has panicked.
pub(super) fn record(goroutine: &SlotRef, scope: Option<usize>, report: &str) {
    // The test is over, and the end of the guest's tasks may be what has made this one fail.
    if context::scheduler().is_some_and(|it| it.lodging.guest.get().is_some() && it.owners.load(SeqCst) == 0)
    {
        return;
    }
    let is_in_test = is_in_test();
    if is_in_test && lock(&RECORDED).extract_if(.., |id| *id == goroutine.slot().id()).count() > 0 {
        return;
    }
    if !(is_in_test || test_harness::is_likely() && test_harness::captures_output()) {
        return;
    }
    let (runtime, goroutine, report) = (goroutine.slot().runtime(), goroutine.slot().id(), report.to_owned());
    let mut panics = lock(&PANICS);
    if panics.len() >= KEPT {
        panics.iter().position(|panic| !panic.is_in_test).map(|oldest| panics.remove(oldest));
    }
    panics.push(Panic { runtime, is_in_test, goroutine, scope, joined_by: None, report });
}

/// The caller has been given the failure of this goroutine.
#[cold]
#[inline(never)]
pub(crate) fn joined(goroutine: u64) {
    take_over(|panic| panic.goroutine == goroutine);
}

/// The caller's scope or group is about to panic, for the sake of its children that did or for its own.
#[cold]
#[inline(never)]
pub fn scope_failed(scope: usize) {
    take_over(|panic| panic.scope == Some(scope) && panic.joined_by.is_none());
}

fn take_over(is_joined: impl Fn(&Panic) -> bool) {
    let context = context::current();
    let joiner = context.in_goroutine().then(|| context.identity().slot().id());
    let mut panics = lock(&PANICS);
    let joined: Vec<_> =
        panics.iter().filter(|panic| is_joined(panic)).map(|panic| panic.goroutine).collect();
    let passes_on = |panic: &mut Panic| joined.contains(&panic.joined_by.unwrap_or(panic.goroutine));
    // A `#[gmp::test]` shows its goroutines' output anyway.
    let ends_here = |panic: &mut Panic| passes_on(panic) && (joiner.is_none() || panic.is_in_test);
    let ended: Vec<_> = panics.extract_if(.., ends_here).collect();
    panics
        .iter_mut()
        .for_each(|panic| panic.joined_by = if passes_on(panic) { joiner } else { panic.joined_by });
    drop(panics);
    for panic in ended.iter().filter(|panic| !panic.is_in_test) {
        eprintln!("gmp: before this join, {}", panic.report);
    }
}

/// Takes the reports of the panics in a test's runtime that nobody has joined.
pub(crate) fn take_unjoined(runtime: u32) -> Vec<String> {
    lock(&PANICS).extract_if(.., |panic| panic.runtime == runtime).map(|panic| panic.report).collect()
}
