//! Keeping a goroutine on its kernel thread, and others off it: for a while, or for good.

use super::blocking::announced;
use super::context;
use super::machine::Machine;
use crate::fiber::Request;
use crate::goroutine::{HookRef, Slot};
use crate::shim::Unintercepted;
use crate::util::{observer, own_thread};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How often to look whether a thread has ended, of which the kernel tells only a joiner.
const LOOK_EVERY: Duration = Duration::from_micros(50);

/// Lends the calling goroutine and its M.
fn with_machine<T>(visit: impl FnOnce(&Slot, &Machine) -> T) -> Option<T> {
    let (context, stays) = (context::current(), Unintercepted::enter());
    Some(visit(context.goroutine()?, context.machine(&stays)?))
}

/// Runs `body` with the calling goroutine pinned to its M.
pub(crate) fn pinned<T>(body: impl FnOnce() -> T) -> T {
    struct Unpin;
    impl Drop for Unpin {
        fn drop(&mut self) {
            unpin();
        }
    }
    pin();
    let _unpin = Unpin;
    body()
}

/// Pins the calling goroutine to its M, until as many calls of [`unpin`].
pub(crate) fn pin() {
    let _stays = Unintercepted::enter();
    // Nobody could hand a rescuer its goroutine's next turn.
    while with_machine(|_, machine| machine.is_rescuer()) == Some(true)
        && context::current().try_suspend(Request::Yield, HookRef::NONE)
    {}
    count_pins(|pins| pins + 1);
}

pub(crate) fn unpin() {
    count_pins(|pins| pins.saturating_sub(1));
}

fn count_pins(change: impl FnOnce(usize) -> usize) {
    with_machine(|slot, machine| {
        let pins = &context::current().pins;
        pins.set(change(pins.get()));
        let stays = pins.get() > 0 || machine.hot.is_tainted.load(Relaxed);
        slot.is_pinned.store(stays && !machine.is_rescuer(), Relaxed);
    });
}

/// Gives the calling goroutine its kernel thread for good. That thread ends with it, or with a future's poll.
pub(crate) fn keep_thread() {
    if context::scheduler().is_some() && context::current().in_goroutine() {
        own_thread::before_change(|starter| observer::spawn("gmp-starter", starter));
    }
    pinned(|| with_machine(|_, machine| machine.hot.is_tainted.store(true, Relaxed)));
}

pub(crate) fn has_kept_thread() -> bool {
    with_machine(|_, machine| machine.hot.is_tainted.load(Relaxed)) == Some(true)
}

/// For a pinned goroutine that is ending. If a pin is left, it stands for a mutex that the kernel releases as the
/// thread ends. So the goroutine moves to another thread and waits for that, before anybody can join it.
#[cold]
#[inline(never)]
pub(super) fn bury_thread() {
    let abandon = |slot: &Slot, machine: &Machine| {
        let thread = machine.probe.load().filter(|_| context::current().pins.take() > 0)?;
        machine.hot.is_tainted.store(true, Relaxed);
        machine.hot.is_awaited.store(true, Relaxed);
        slot.is_pinned.store(false, Relaxed);
        Some(thread)
    };
    let _stays = Unintercepted::enter();
    if let Some(thread) = with_machine(abandon).flatten()
        && context::current().try_suspend(Request::Yield, HookRef::NONE)
    {
        while thread.cpu_time().is_some() {
            announced(|| std::thread::sleep(LOOK_EVERY));
        }
    }
}
