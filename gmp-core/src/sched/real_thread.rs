//! Goroutines that are real threads, where control blocks cannot be had.
//!
//! Such a goroutine has a slot and a runtime like any other, but runs on a thread of its own from start to end,
//! with no P. Its waits block that thread, and the runtime's poller watches its descriptors.
//!
//! When the runtime stops, it is abandoned at its next yield point, and its thread ends with its frames
//! and thread-locals left in place:
//!
//! ```text
//! the goroutine                       `Scheduler::stop`
//!   mark the wait as blocked            stopping = true
//!   fence                               fence
//!   if stopping: abandon the wait       abandon every blocked wait
//! ```
//!
//! At least one side sees the other, and one compare-and-swap decides which of them tells the joiner.

use super::quiescence::OtherThread;
use super::scheduler::Scheduler;
use super::wake::SchedulerHooks;
use super::{context, signals};
use crate::clock::Nanos;
use crate::goroutine::{HookRef, Kind, Returned, Runnable, SlotRef, Ticket, slab};
use crate::protocol::park::Seen;
use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{Mutex, Unintercepted, fence, lock};
use crate::sys::signals::Mask;
use crate::sys::thread::ExitHook;
use crate::sys::{self, ThreadProbe};
use crate::util::{observer, own_thread};
use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// For thread-locals and the frames outside the goroutine's.
const STACK_MARGIN: usize = 16 << 10;

thread_local! {
    /// The thread's own handle, for `halt` to forget.
    static HANDLE: Cell<Option<JoinHandle<()>>> = const { Cell::new(None) };
}

/// Starts the goroutine's thread. On failure the goroutine comes back.
pub(super) fn start(scheduler: Arc<Scheduler>, goroutine: Runnable) -> Result<(), (Runnable, io::Error)> {
    let (count, limit) = (&scheduler.totals.real_threads, scheduler.settings.max_threads);
    let refuse = |error: io::Error| {
        let why = scheduler.control_blocks.err().unwrap_or_default();
        io::Error::new(error.kind(), format!("each goroutine is a real thread, since {why}, and {error}"))
    };
    if count.fetch_update(Relaxed, Relaxed, |count| (count < limit as u64).then_some(count + 1)).is_err() {
        let full = format!("there are {limit} already, which is the runtime's max_threads");
        return Err((goroutine, refuse(io::Error::new(io::ErrorKind::WouldBlock, full))));
    }
    let mut builder = thread::Builder::new().stack_size(goroutine.slot().stack_size() + STACK_MARGIN);
    if let Some(name) = goroutine.slot().try_retain().as_ref().and_then(SlotRef::name) {
        builder = builder.name(name.replace('\0', "\u{fffd}"));
    }
    // The thread waits here for the goroutine and for its own handle.
    let parcel = Arc::new(Mutex::new(None));
    let (mut filling, shared) = (lock(&parcel), Arc::clone(&parcel));
    let unpack = move || lock(&shared).take().expect("the spawner has filled it");
    let counted = OtherThread::count(&scheduler);
    let mask = Some(Mask::current()).filter(|&mask| mask != Mask::FULL).unwrap_or_else(signals::resting);
    let body = move || {
        mask.restore();
        main(unpack(), counted);
    };
    // A goroutine's changes to its thread stay out of its own runtime, but reach one that it builds.
    let is_own = context::scheduler().is_some_and(|own| own.id == scheduler.id);
    let start = if is_own { own_thread::start_thread } else { own_thread::start_heir };
    match start(builder, body) {
        Ok(handle) => {
            *filling = Some((goroutine, Arc::clone(&scheduler), handle));
            Ok(())
        }
        Err(error) => {
            count.fetch_sub(1, Relaxed);
            Err((
                goroutine,
                refuse(io::Error::new(error.kind(), format!("the system refused another: {error}"))),
            ))
        }
    }
}

fn main((goroutine, scheduler, handle): (Runnable, Arc<Scheduler>, JoinHandle<()>), counted: OtherThread) {
    sys::signals::unblock_faults();
    let (context, slot) = (context::current(), goroutine.slot());
    let stack = context::with_host(|host| host.stack());
    lock(&scheduler.totals.real_thread_ids).insert(slot.id(), ThreadProbe::current().id());
    HANDLE.set(Some(handle));
    Unintercepted::include_caller(slot.is_virtual() && scheduler.fake_clock().is_some());
    context.attach(scheduler);
    context.on_real_thread.set(true);
    // SAFETY: this thread runs as that goroutine, until `end` says otherwise.
    unsafe { context.set_goroutine(Some(slot)) };
    context.caller().publish_std_thread();
    let (returned, reference) = goroutine.call_here::<SchedulerHooks>(stack.start);
    let ending = Ending {
        returned,
        reference,
        handle: HANDLE.take(),
        _counted: counted,
        rounds_left: ROUNDS_BEFORE_END,
    };
    // SAFETY: `end` takes just such a box.
    unsafe { END.set(Box::into_raw(Box::new(ending)).cast()) };
}

/// A goroutine can be joined only after the destructors of its thread-locals, which run after its thread's own
/// function. So it finishes in the destructor of a pthread key, which sets itself anew until the others have run.
static END: ExitHook = ExitHook::new(end);
/// POSIX promises four rounds, and the last is left to sanitizers and to what finishing sets up.
const ROUNDS_BEFORE_END: u32 = 2;

struct Ending {
    returned: Returned,
    reference: SlotRef,
    handle: Option<JoinHandle<()>>,
    _counted: OtherThread,
    rounds_left: u32,
}

unsafe extern "C" fn end(ending: *mut c_void) {
    // SAFETY: `main` has made the box, and each round gets it once.
    let mut ending = unsafe { Box::from_raw(ending.cast::<Ending>()) };
    if ending.rounds_left > 0 {
        ending.rounds_left -= 1;
        // SAFETY: as in `main`.
        return unsafe { END.set(Box::into_raw(ending).cast()) };
    }
    let (context, Ending { returned, reference, handle, _counted, .. }) = (context::current(), *ending);
    context.caller().drop_locals();
    Unintercepted::include_caller(false);
    context.on_real_thread.set(false);
    // The thread's place is free before the joiner can ask for another.
    if let Some(scheduler) = context.scheduler() {
        lock(&scheduler.totals.real_thread_ids).remove(&reference.slot().id());
        scheduler.totals.real_threads.fetch_sub(1, Relaxed);
    }
    Mask::FULL.restore(); // a thread that has been joined takes no signal
    returned.finish::<SchedulerHooks>();
    // SAFETY: it is a plain thread again.
    unsafe { context.set_goroutine(None) };
    drop((reference, handle));
    context.detach();
}

/// Like [`Ticket::block_thread`], but never returns if the goroutine is abandoned.
pub(super) fn block(ticket: Ticket, deadline: Nanos) {
    if !ticket.block() {
        return;
    }
    fence(SeqCst);
    if context::current().is_stopped_real_thread() {
        ticket.abandon_blocked::<SchedulerHooks>();
    }
    ticket.sleep(deadline);
    if ticket.slot.park.look() == Seen::Abandoned {
        halt();
    }
}

/// At a yield point: abandons the caller if it is a real thread whose runtime has stopped.
#[inline(never)]
pub(super) fn halt_if_stopped() {
    let context = context::current();
    if context.is_stopped_real_thread() {
        let ticket = Ticket::begin(context.waiter());
        // The slot may still have the hook of a goroutine that used it earlier.
        ticket.with_hook(HookRef::NONE, || block(ticket, crate::clock::NEVER));
    }
}

fn halt() -> ! {
    _ = HANDLE.try_with(|handle| std::mem::forget(handle.take()));
    if !sys::thread::CAN_VANISH {
        observer::count_for_ever();
    }
    context::current().detach();
    sys::thread::vanish()
}

/// For a runtime that is stopping.
pub(super) fn abandon_all(scheduler: &Scheduler) {
    if scheduler.control_blocks.is_ok() {
        return;
    }
    fence(SeqCst);
    for slot in slab::all() {
        // In this order: a slot is not reused while its wait lasts.
        if let Seen::Blocked(round) = slot.park.look()
            && (slot.runtime(), slot.kind()) == (scheduler.id, Kind::RealThread)
        {
            Ticket { slot, round }.abandon_blocked::<SchedulerHooks>();
        }
    }
}
