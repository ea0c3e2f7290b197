//! Keeping a goroutine on one kernel thread.

use super::{goroutine, lending};
use crate::sched::quiescence::OtherThread;
use crate::sched::{self, Scheduler, context};
use crate::settings::DEFAULT_STACK;
use std::{panic, thread};

/// Runs `f` on the kernel thread that the goroutine is on now. No other goroutine runs on that thread meanwhile, even
/// while `f` waits. It is Go's `LockOSThread`, for code that relies on what the kernel keeps for a thread.
///
/// Each wait inside `f` passes the P to another thread and back, and so costs as much as a real thread's wait.
///
/// ```
/// let kernel_thread = || std::fs::read_link("/proc/thread-self").ok();
/// gmp::spawn(move || {
///     gmp::pinned(|| {
///         let before = kernel_thread();
///         gmp::sleep(std::time::Duration::from_millis(1));
///         assert_eq!(kernel_thread(), before);
///     })
/// }).join().unwrap();
/// ```
pub fn pinned<T>(f: impl FnOnce() -> T) -> T {
    sched::pinned(f)
}

/// Runs `f` on a fresh OS thread of its own, with the caller's id and runtime, while the caller parks. It is for code
/// that changes its thread's state. The thread ends with `f`.
///
/// `f` has that thread's thread-locals. It shares the caller's `goroutine_local!` values whose types are `Send`, and
/// has the others afresh. `gmp::park` there takes the caller's token, while `std::thread::park` takes that thread's.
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
    struct Detach;
    impl Drop for Detach {
        fn drop(&mut self) {
            context::current().detach();
        }
    }
    let (caller, scheduler) = (goroutine::current(), context::scheduler().map(Scheduler::share));
    let stack_size = if goroutine::in_goroutine() { caller.0.slot().stack_size() } else { DEFAULT_STACK };
    let counted = scheduler.as_deref().map(OtherThread::count);
    let body = move || {
        crate::sys::signals::unblock_faults();
        context::with_host(|host| host.act_for(caller.0));
        let _detach = scheduler.map(|scheduler| context::current().attach(scheduler)).map(|()| Detach);
        f()
    };
    (thread::Builder::new().name("gmp-locked".into()).stack_size(stack_size.max(1 << 20)), body, counted)
}
