//! gmp's scheduler and timers, in the shapes that this crate needs.

use gmp_core::Sleep;
use gmp_sync::sync::{CancelWaker, Context, ContextError};
use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::{Duration, Instant};

/// The clock that timers run on.
pub(crate) fn now() -> Instant {
    gmp_core::parking::now()
}

/// Waits for `future`, wherever the caller is.
///
/// Inside a poll of tokio's, its channels stop after 128 operations until that poll returns. A blocking call would wait
/// for that for ever.
pub(crate) fn block_on<F: Future>(future: F) -> F::Output {
    gmp_core::block_on(tokio::task::unconstrained(future))
}

/// A timer for a deadline that is postponed far more often than it is reached.
///
/// Postponing costs nothing: the timer goes off at its old time, and is only then set again.
#[derive(Default)]
pub(crate) struct LazyTimer(Option<(Instant, Sleep)>);

impl LazyTimer {
    /// Ready once `deadline` has passed. `None` is never.
    pub(crate) fn poll_until(&mut self, cx: &mut task::Context<'_>, deadline: Option<Instant>) -> Poll<()> {
        self.poll_until_or_wake(cx, deadline, Duration::MAX)
    }

    /// Whether it is set and has not gone off. It then wakes this task when it does.
    #[inline]
    pub(crate) fn is_waiting(&mut self, cx: &mut task::Context<'_>) -> bool {
        self.0.as_mut().is_some_and(|(_, sleep)| Pin::new(sleep).poll(cx).is_pending())
    }

    /// Like [`poll_until`](Self::poll_until), and wakes the task at least once in each `period`.
    pub(crate) fn poll_until_or_wake(
        &mut self,
        cx: &mut task::Context<'_>,
        deadline: Option<Instant>,
        period: Duration,
    ) -> Poll<()> {
        loop {
            if let Some((set_for, sleep)) = &mut self.0
                && deadline.is_none_or(|deadline| *set_for <= deadline)
                && Pin::new(sleep).poll(cx).is_pending()
            {
                return Poll::Pending;
            }
            let now = now();
            if deadline.is_some_and(|deadline| deadline <= now) {
                return Poll::Ready(());
            }
            self.0 =
                earliest(deadline, now.checked_add(period)).map(|at| (at, gmp_core::sleep_until_async(at)));
            if self.0.is_none() {
                return Poll::Pending;
            }
        }
    }
}

/// The earlier of two deadlines, where `None` is never.
pub(crate) fn earliest(first: Option<Instant>, second: Option<Instant>) -> Option<Instant> {
    first.into_iter().chain(second).min()
}

/// Lets a future wait for the end of a [`Context`].
pub(crate) struct ContextEnd {
    context: Context,
    listening: Option<(Waker, CancelWaker)>,
    timer: LazyTimer,
}

impl ContextEnd {
    pub(crate) fn new(context: Context) -> Self {
        Self { context, listening: None, timer: LazyTimer::default() }
    }

    pub(crate) fn context(&self) -> &Context {
        &self.context
    }

    /// Takes no lock while the waker stays the same, so any number of tasks can watch one context.
    #[inline]
    pub(crate) fn poll(&mut self, cx: &mut task::Context<'_>) -> Poll<ContextError> {
        if let Some(error) = self.context.err() {
            return Poll::Ready(error);
        }
        if !self.listening.as_ref().is_some_and(|(waker, _)| waker.will_wake(cx.waker())) {
            self.listening = Some((cx.waker().clone(), self.context.wake_on_cancel(cx.waker().clone())));
        }
        let Some(deadline) = self.context.deadline() else { return Poll::Pending };
        let expired = self.timer.poll_until(cx, Some(deadline));
        expired.map(|()| self.context.err().unwrap_or(ContextError::DeadlineExceeded))
    }
}

/// The output of `future`, or `None` if `limit` passes first.
pub(crate) async fn timeout<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let (mut future, mut sleep) = (std::pin::pin!(future), gmp_core::sleep_async(limit));
    std::future::poll_fn(|cx| match future.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => Pin::new(&mut sleep).poll(cx).map(|()| None),
    })
    .await
}

/// Locks a mutex whose data no panic can leave half changed.
pub(crate) fn lock<T: ?Sized>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
