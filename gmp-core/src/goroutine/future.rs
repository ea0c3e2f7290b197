//! A goroutine whose body is a future, and which has a fiber only during a poll.
//!
//! A poll starts as any new goroutine does, on a fiber from the P's cache. If the future is pending, the goroutine
//! begins a wait on the waker's [`ParkToken`], leaves its request in `Slot::between_polls`, and leaves its
//! fiber. Its M takes the fiber back, and only then parks it. From there on it is a goroutine that has not
//! started: whoever gets the right to run it finds it a fiber for the next poll, or else drops the future.

use super::caller::Caller;
use super::payload::{Operations, Panic, Payload, Space, contain};
use super::slot::{ParkToken, Reason, Slot, Ticket};
use crate::clock::NEVER;
use crate::fiber::Request;
use crate::protocol::park::UNCLAIMED;
use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

/// What a future waits for, in dumps and traces.
const FUTURE_REASON: Reason = &"future";

/// The means to wake one future.
pub(crate) struct Wakeups {
    pub token: Arc<ParkToken>,
    /// Grants `token`.
    pub waker: Waker,
}

/// Boxed, and never moved. The payload's space holds the pointer.
struct Task<F: Future> {
    future: Option<F>,
    result: Option<Result<F::Output, Panic>>,
    wakeups: Wakeups,
}

impl Payload {
    /// Stores `future` in a payload that holds nothing.
    pub(super) fn fill_with_future<F: Future>(&mut self, future: F, wakeups: Wakeups) {
        let task = Box::into_raw(Box::new(Task { future: Some(future), result: None, wakeups }));
        self.operations = Some(&Task::<F>::OPERATIONS);
        // SAFETY: the space has room for a pointer, and its alignment.
        unsafe { (&raw mut self.space).cast::<*mut Task<F>>().write(task) };
    }
}

impl<F: Future> Task<F> {
    const OPERATIONS: Operations = Operations {
        poll: Some(Self::poll),
        call: Self::run_or_fail,
        take_result: Self::take_result,
        drop_result: Self::drop_result,
    };

    unsafe fn locate(space: *mut Space) -> *mut Self {
        // SAFETY: `fill_with_future` stored it there.
        unsafe { space.cast::<*mut Self>().read() }
    }

    unsafe fn poll(space: *mut Space) -> Option<*const ()> {
        // SAFETY: invariant 3.
        let Self { future, result, wakeups } = unsafe { &mut *Self::locate(space) };
        // SAFETY: the future stays in its box until it is dropped there.
        let mut future = unsafe { Pin::new_unchecked(future) };
        // This poll sees whatever was announced before it.
        wakeups.token.try_take();
        let poll = catch_unwind(AssertUnwindSafe(|| {
            let pending = future.as_mut().as_pin_mut().expect("a future is not polled after its end");
            // A panic in its destructor is the future's own.
            pending.poll(&mut Context::from_waker(&wakeups.waker)).map(|output| (future.set(None), output).1)
        }));
        *result = Some(match poll {
            Ok(Poll::Pending) => return Some(Arc::as_ptr(&wakeups.token).cast()),
            Ok(Poll::Ready(output)) => Ok(output),
            Err(panic) => Err(panic),
        });
        None
    }

    unsafe fn run_or_fail(space: *mut Space, failure: Option<Panic>) -> Option<*const (dyn Any + Send)> {
        // SAFETY: invariant 3.
        let task = unsafe { &mut *Self::locate(space) };
        contain(|| task.future = None);
        if let Some(failure) = failure {
            task.result = Some(Err(failure));
        }
        task.result.as_ref()?.as_ref().err().map(|panic| &raw const **panic)
    }

    unsafe fn take_result(space: *mut Space, target: *mut ()) {
        // SAFETY: invariant 3. The target has the result's type, and the box is freed once.
        unsafe {
            let result = Box::from_raw(Self::locate(space)).result.expect("a finished future has a result");
            target.cast::<Result<F::Output, Panic>>().write(result);
        }
    }

    unsafe fn drop_result(space: *mut Space) {
        // SAFETY: invariant 3, and the box is freed once.
        drop(unsafe { Box::from_raw(Self::locate(space)) });
    }
}

impl Caller {
    /// Polls the future, if the body is one. Returns true if it is pending: the caller must then leave its fiber with
    /// [`Request::Pause`] at once.
    ///
    /// # Safety
    /// The caller is the goroutine, and has just been given its fiber.
    #[inline]
    pub(crate) unsafe fn pauses(self) -> bool {
        // SAFETY: invariant 3.
        let (operations, space) = unsafe { super::payload::open(self.slot().payload.get()) };
        // SAFETY: the caller's promise.
        operations.poll.is_some_and(|poll| unsafe { self.slot().poll_once(poll, space) })
    }
}

impl Slot {
    /// Whether it is a future that has been polled, and has no stack now.
    #[inline]
    pub(crate) fn is_between_polls(&self) -> bool {
        self.between_polls.load().is_some()
    }

    /// Whether its body is a future. The caller holds a reference to the slot.
    pub(crate) fn is_future(&self) -> bool {
        // SAFETY: invariant 1. Only filling the slot writes that field.
        self.runtime() != 0
            && unsafe { (*self.payload.get()).operations }.is_some_and(|table| table.poll.is_some())
    }

    unsafe fn poll_once(
        &'static self,
        poll: unsafe fn(*mut Space) -> Option<*const ()>,
        space: *mut Space,
    ) -> bool {
        self.between_polls.store(None);
        // SAFETY: invariant 3. The payload keeps the token for as long as the goroutine lives.
        let Some(token) = (unsafe { poll(space).map(|token| &*token.cast::<ParkToken>()) }) else {
            return false;
        };
        // They need not be `Send`, and the next poll may have other thread-locals.
        // SAFETY: invariant 6.
        unsafe { self.drop_locals() };
        self.reason.store(Some(FUTURE_REASON));
        self.deadline.store(NEVER, Relaxed);
        let ticket = Ticket::begin(self);
        let must_wait = token.enlist(ticket);
        if !must_wait {
            _ = ticket.claim(UNCLAIMED);
        }
        // One that was woken during its poll goes to the back of the queue, since that is how a future yields.
        self.between_polls.store(Some(if must_wait { Request::Park } else { Request::Yield }));
        true
    }
}
