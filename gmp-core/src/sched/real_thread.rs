//! Virtual threads that are real ones, where control blocks cannot be had.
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

use super::context;
use super::state::Scheduler;
use super::wake::SchedulerHost;
use crate::clock::Nanos;
use crate::goroutine::{Claim, HookRef, Host, Kind, Runnable, Slot, SlotRef, Ticket, slab};
use crate::protocol::park::Seen;
use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{Mutex, Unintercepted, fence, lock};
use crate::sys::{self, ThreadProbe};
use crate::util::observer;
use std::any::Any;
use std::cell::Cell;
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
        let why = scheduler.control_blocks.get().and_then(|found| found.err()).unwrap_or_default();
        io::Error::new(
            error.kind(),
            format!("each virtual thread is a real thread, since {why}, and {error}"),
        )
    };
    if count.fetch_update(Relaxed, Relaxed, |count| (count < limit as u64).then_some(count + 1)).is_err() {
        let full = format!("there are {limit} already, which is the runtime's max_threads");
        return Err((goroutine, refuse(io::Error::new(io::ErrorKind::WouldBlock, full))));
    }
    let builder = thread::Builder::new().stack_size(goroutine.slot().stack_size() + STACK_MARGIN);
    // The thread waits here for the goroutine and for its own handle.
    let parcel = Arc::new(Mutex::new(None));
    let (mut filling, shared) = (lock(&parcel), Arc::clone(&parcel));
    let unpack = move || lock(&shared).take().expect("the spawner has filled it");
    let counted = scheduler.count_other_thread();
    let body = move || {
        let _counted = counted;
        main(unpack());
    };
    match builder.spawn(body) {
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

fn main((goroutine, scheduler, handle): (Runnable, Arc<Scheduler>, JoinHandle<()>)) {
    sys::signal_stack::unblock_faults();
    let context = context::current();
    let (id, stack) = (goroutine.slot().id(), context.thread_stack());
    lock(&scheduler.totals.real_thread_ids).insert(id, ThreadProbe::current().id());
    HANDLE.set(Some(handle));
    let run = || {
        context.on_real_thread.set(true);
        context.goroutine.set(Some(goroutine.slot()));
        Unintercepted::include_this_thread(super::fake_time::current().is_some());
        let ended = goroutine.run_here::<RealThreadHost>(stack.start);
        Unintercepted::include_this_thread(false);
        context.goroutine.set(None);
        context.on_real_thread.set(false);
        drop(ended);
        context.scheduler().map(|scheduler| lock(&scheduler.totals.real_thread_ids).remove(&id));
    };
    context.serve(scheduler, None, run);
    HANDLE.take();
}

/// Frees the thread's place before the joiner can ask for another.
struct RealThreadHost;

impl Host for RealThreadHost {
    fn report_panic(goroutine: &SlotRef, scope: Option<usize>, panic: &(dyn Any + Send)) {
        SchedulerHost::report_panic(goroutine, scope, panic);
    }

    fn count_finished(slot: &Slot) {
        context::current().scheduler().map(|scheduler| scheduler.totals.real_threads.fetch_sub(1, Relaxed));
        SchedulerHost::count_finished(slot);
    }

    fn wake(claim: Claim) {
        SchedulerHost::wake(claim);
    }
}

/// Like [`Ticket::block_thread`], but never returns if the goroutine is abandoned.
pub(super) fn block(ticket: Ticket, deadline: Nanos) {
    if !ticket.slot.park.block(ticket.round) {
        return;
    }
    fence(SeqCst);
    if context::current().is_stopped_real_thread() {
        ticket.abandon_blocked::<SchedulerHost>();
    }
    ticket.sleep(deadline);
    if ticket.slot.park.look() == Seen::Abandoned {
        halt();
    }
}

/// At a yield point: abandons the caller if it is a real thread whose runtime has stopped.
#[inline(never)]
pub(super) fn halt_if_stopped() {
    if let Some(context) = context::existing().filter(|context| context.is_stopped_real_thread()) {
        let ticket = Ticket::begin(context.waiter());
        // The slot may still have the hook of a goroutine that used it earlier.
        ticket.with_hook(HookRef::NONE, || block(ticket, crate::clock::NEVER));
    }
}

fn halt() -> ! {
    std::mem::forget(HANDLE.take());
    if !sys::thread::CAN_VANISH {
        observer::count_for_ever();
    }
    context::current().leave_and_vanish()
}

impl Scheduler {
    /// For a runtime that is stopping.
    pub(super) fn abandon_real_threads(&self) {
        if !matches!(self.control_blocks.get(), Some(Err(_))) {
            return;
        }
        fence(SeqCst);
        for slot in slab::all() {
            // In this order: a slot is not reused while its wait lasts.
            if let Seen::Blocked(round) = slot.park.look()
                && (slot.runtime(), slot.kind()) == (self.id, Kind::RealThread)
            {
                Ticket { slot, round }.abandon_blocked::<SchedulerHost>();
            }
        }
    }
}
