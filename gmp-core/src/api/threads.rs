//! Keeping a goroutine on one thread.

use super::goroutine;
use crate::goroutine::Slot;
use crate::lending;
use crate::scan::scrub::out_of_line;
use crate::sched::{Scheduler, context};
use crate::settings::DEFAULT_STACK;
use std::sync::atomic::Ordering::Relaxed;
use std::{panic, thread};

/// Runs `f` without letting the goroutine change kernel threads, so that a lean one may wait while it uses a
/// thread-local or a thread-bound value.
///
/// Other goroutines share the thread while this one waits, and lean ones share its thread-locals, so this does not
/// make a crate such as `scoped-tls` safe on them. And this one cannot run while another
/// blocks, computes or unwinds there. So code inside `blocking`, or a destructor during a panic, must not
/// wait for what a pinned goroutine has yet to do: release a lock or a permit (a `Semaphore` gives
/// permits to waiters before they run), take a lock that it has queued for, or send a message.
///
/// ```
/// gmp::spawn(|| {
///     gmp::pinned(|| {
///         let thread = std::thread::current().id();
///         gmp::sleep(std::time::Duration::from_millis(1));
///         assert_eq!(std::thread::current().id(), thread);
///     })
/// }).join().unwrap();
/// ```
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    /// With what it added to the count: nothing, if that was full.
    struct Pin(&'static Slot, u8);
    impl Drop for Pin {
        fn drop(&mut self) {
            self.0.pins.store(self.0.pins.load(Relaxed).saturating_sub(self.1), Relaxed);
            context::current().borrowers.add(-1);
        }
    }
    context::current().borrowers.add(1);
    let slot = context::current().waiter();
    let pins = slot.pins.load(Relaxed);
    let _pin = Pin(slot, u8::from(pins < u8::MAX));
    slot.pins.store(pins.saturating_add(1), Relaxed);
    out_of_line(f)
}

/// Runs `f` on a fresh OS thread of its own, with the caller's id, locals and runtime, while the
/// caller parks. It is for code that changes or depends on its thread's state. The thread ends with `f`.
///
/// The caller's `goroutine_local!` values go to that thread and back, `Send` or not, so they must hold nothing that is
/// bound to a thread.
///
/// ```
/// let id = gmp::current().id();
/// assert!(gmp::lock_os_thread(|| gmp::current().id() == id));
/// ```
///
/// # Panics
/// If `f` does, or the system refuses a thread.
#[track_caller]
pub fn lock_os_thread<T: Send>(f: impl FnOnce() -> T + Send) -> T {
    match lending::run_on_thread(|| prepare_thread(f)) {
        Ok(result) => result.unwrap_or_else(|panic| panic::resume_unwind(panic)),
        Err(error) => panic!("gmp: lock_os_thread cannot start a thread: {error}"),
    }
}

/// A thread that calls `f` in the caller's name, and what counts it as one of the runtime's.
fn prepare_thread<T: Send>(
    f: impl FnOnce() -> T + Send,
) -> (thread::Builder, impl FnOnce() -> T + Send, impl Send) {
    let (caller, scheduler) = (goroutine::current(), context::current().scheduler().map(Scheduler::share));
    let stack_size = if goroutine::in_goroutine() { caller.0.slot().stack_size() } else { DEFAULT_STACK };
    let counted = scheduler.as_ref().map(|scheduler| scheduler.count_other_thread());
    let body = move || {
        crate::sys::signal_stack::unblock_faults();
        let context = context::current();
        context.act_for(caller.0);
        match scheduler {
            Some(scheduler) => context.serve(scheduler, None, f),
            None => f(),
        }
    };
    (thread::Builder::new().name("gmp-locked".into()).stack_size(stack_size.max(1 << 20)), body, counted)
}
