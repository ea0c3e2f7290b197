//! A goroutine's life: its launch, from any thread, and what it does on its fiber around its closure.

use super::scheduler::Scheduler;
use super::wake::{SchedulerHooks, count, refuse, schedule};
use super::{context, pin, real_thread, registry};
use crate::fiber::{FiberCache, Request};
use crate::goroutine::{Caller, Kind, Returned, Runnable};
use crate::shim::Unintercepted;
use crate::sys::control_block;
use crate::util::inherited;
use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// Counts and queues a new goroutine.
///
/// # Errors
/// If it needs a real thread and there is none, or its runtime is from before a fork. It has then ended, and its
/// `join` says so too.
#[inline(never)]
pub(crate) fn launch(goroutine: Runnable) -> io::Result<()> {
    let slot = goroutine.slot();
    if inherited::is(slot.runtime()) {
        refuse(goroutine, &inherited::error());
        return Err(inherited::error());
    }
    slot.mask.store(Some(context::current().mask_for_child()));
    count(slot, |machine| &machine.hot.spawned, |totals| &totals.spawned);
    if slot.kind() == Kind::RealThread
        && let Some(scheduler) = registry::with(slot.runtime(), |scheduler| scheduler.map(Scheduler::share))
    {
        return real_thread::start(scheduler, goroutine).map_err(|(goroutine, error)| {
            refuse(goroutine, &error);
            error
        });
    }
    schedule(goroutine); // which abandons it if its runtime has been dropped
    Ok(())
}

/// Makes each P's cache of fibers.
pub(crate) fn fiber_caches(scheduler: &Scheduler) -> FiberCache {
    // SAFETY: only `worker::run` resumes a fiber, and it passes its `Host`.
    unsafe { FiberCache::new(Arc::clone(&scheduler.fibers), live, scheduler.control_blocks.is_ok()) }
}

/// The body of every fiber: one goroutine from its start to its end, or one poll of a future.
///
/// # Safety
/// `host` is the `Host` of an M that has just bound its current goroutine to this fiber.
unsafe fn live(host: NonNull<()>) -> Request {
    let context = context::current();
    // SAFETY: the caller's promise. The steps are in the order that each of them demands, and the block is renewed
    // only when nothing will use its thread-locals again.
    unsafe {
        let caller = context.begin(host);
        if caller.pauses() {
            context.stop_switching();
            context.end();
            return Request::Pause;
        }
        let is_fresh = caller.slot().kind() == Kind::Fresh;
        let returned = run_closure(caller);
        end_as_thread(caller);
        context.stop_switching();
        if !is_fresh {
            context
                .machine(&Unintercepted::enter())
                .inspect(|machine| machine.hot.is_leaving.store(true, Relaxed));
        }
        returned.finish::<SchedulerHooks>();
        context.set_goroutine(None);
        let is_renewed = is_fresh && !caller.has_retired_fiber();
        caller.release();
        if is_renewed {
            control_block::run_destructors(); // a joiner's waker or the allocator may have set up more
        }
        context.end();
        if is_renewed {
            control_block::renew();
        }
    }
    Request::Exit
}

/// Does for a goroutine what the C library and the kernel do as a thread ends.
///
/// # Safety
/// `caller` is on its fiber, and nothing refers to its thread-locals any more.
#[inline(always)]
pub(crate) unsafe fn end_as_thread(caller: Caller) {
    if caller.slot().kind() == Kind::Fresh && !caller.has_retired_fiber() {
        // SAFETY: the caller's promise.
        unsafe { control_block::run_destructors() };
        caller.drop_locals();
    }
    if caller.slot().is_pinned.load(Relaxed) {
        pin::bury_thread();
    }
}

/// Nothing has called `std::thread::current` on a fresh fiber before this.
///
/// # Safety
/// As for [`Caller::call`].
#[inline(always)]
unsafe fn run_closure(caller: Caller) -> Returned {
    caller.prepare_std_thread();
    // SAFETY: the caller's promise.
    unsafe { caller.call::<SchedulerHooks>() }
}
