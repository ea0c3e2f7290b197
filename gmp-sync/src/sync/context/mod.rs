//! Cancellation, deadlines and request-scoped values.

mod error;
mod on_cancel;
mod tree;
mod values;

pub use error::ContextError;
pub use on_cancel::{CancelWaker, OnCancel};

use crate::chan::{self, Receiver};
use gmp_core::parking::{self, Wait};
use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};
use std::task::Waker;
use std::time::{Duration, Instant};
use tree::{ContextNode, Deadline, EndListener};
use values::Values;

/// Tells work when to stop, and carries values along with it: Go's `context.Context`.
///
/// Contexts form a tree that starts at [`Context::background`]. One ends when it is cancelled, when its
/// deadline passes, or when its parent ends, whichever comes first. Clones are cheap, and are the same context.
///
/// A context belongs to no runtime and holds no timer. It leaves its parent when it is cancelled or no longer
/// used, so forgetting to cancel one leaks nothing.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::sync::{Context, ContextError};
///
/// let (ctx, cancel) = Context::background().with_cancel();
/// let worker = gmp::spawn(move || {
///     _ = ctx.done().recv();
///     ctx.err()
/// });
/// cancel.cancel();
/// assert_eq!(worker.join().unwrap(), Some(ContextError::Canceled));
/// ```
#[derive(Clone)]
pub struct Context {
    /// `None` for a context that can never end.
    ending: Option<Arc<Cancellable>>,
    values: Values,
}

/// The channel is kept outside the node because it owns the node.
struct Cancellable {
    node: Arc<ContextNode>,
    done: OnceLock<Receiver<()>>,
}

impl Context {
    /// The root: it never ends, and has no deadline and no values.
    #[must_use]
    pub const fn background() -> Context {
        Context { ending: None, values: Values::EMPTY }
    }

    /// A child that also ends when the returned handle says so.
    #[must_use]
    pub fn with_cancel(&self) -> (Context, Cancel) {
        self.child(None)
    }

    /// A child that also ends once `timeout` has passed.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// use gmp::sync::{Context, ContextError};
    ///
    /// let (ctx, _) = Context::background().with_timeout(std::time::Duration::from_millis(1));
    /// _ = ctx.done().recv();
    /// assert_eq!(ctx.err(), Some(ContextError::DeadlineExceeded));
    /// ```
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> (Context, Cancel) {
        self.child(parking::deadline_after(timeout).map(|at| Deadline { at, cause: None }))
    }

    /// A child that also ends at `deadline`. An earlier deadline of the parent still holds.
    #[must_use]
    pub fn with_deadline(&self, deadline: Instant) -> (Context, Cancel) {
        self.child(Some(Deadline { at: deadline, cause: None }))
    }

    /// Like [`with_timeout`](Self::with_timeout), with the [`cause`](Self::cause) to report if time runs out.
    #[must_use]
    pub fn with_timeout_cause(
        &self,
        timeout: Duration,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> (Context, Cancel) {
        match parking::deadline_after(timeout) {
            Some(deadline) => self.with_deadline_cause(deadline, cause),
            None => self.with_cancel(),
        }
    }

    /// Like [`with_deadline`](Self::with_deadline), with the [`cause`](Self::cause) to report if time runs out.
    #[must_use]
    pub fn with_deadline_cause(
        &self,
        deadline: Instant,
        cause: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> (Context, Cancel) {
        self.child(Some(Deadline { at: deadline, cause: Some(cause.into().into()) }))
    }

    /// A child that carries `value`, and ends with its parent.
    ///
    /// The value's type is its key, so give each value a type of its own. It hides an older one of that type.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// struct RequestId(u64);
    ///
    /// let ctx = gmp::sync::Context::background().with_value(RequestId(7));
    /// assert_eq!(ctx.value::<RequestId>().unwrap().0, 7);
    /// ```
    #[must_use]
    pub fn with_value<T: Any + Send + Sync>(&self, value: T) -> Context {
        Context { ending: self.ending.clone(), values: self.values.with(value) }
    }

    /// A context with the same values that never ends, for work that must outlive its request.
    #[must_use]
    pub fn without_cancel(&self) -> Context {
        Context { ending: None, values: self.values.clone() }
    }

    /// A channel that never gives a message, and closes when the context ends.
    ///
    /// It is closed exactly when [`err`](Self::err) is `Some`. A clone of it works without the context.
    #[must_use]
    pub fn done(&self) -> &Receiver<()> {
        static NEVER: Receiver<()> = chan::never();
        match &self.ending {
            Some(ending) => ending.done.get().unwrap_or_else(|| {
                // Other callers block their threads until the cell is full, so this one must not be preempted.
                let _unintercepted = gmp_core::shim::Unintercepted::enter();
                ending.done.get_or_init(|| ending.node.done_channel())
            }),
            None => &NEVER,
        }
    }

    /// Why the context ended, or `None` while it lasts. Once `Some`, it never changes.
    #[must_use]
    pub fn err(&self) -> Option<ContextError> {
        Some(self.node()?.outcome()?.error)
    }

    /// The cause given by whatever ended the context, else the [`ContextError`]; `None` while it lasts.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (ctx, cancel) = gmp::sync::Context::background().with_cancel();
    /// cancel.cancel_with("the client left");
    /// assert_eq!(ctx.cause().unwrap().to_string(), "the client left");
    /// ```
    #[must_use]
    pub fn cause(&self) -> Option<&(dyn Error + Send + Sync + 'static)> {
        let outcome = self.node()?.outcome()?;
        Some(outcome.cause.as_deref().unwrap_or(&outcome.error))
    }

    /// The earliest deadline of this context and its ancestors.
    #[must_use]
    pub fn deadline(&self) -> Option<Instant> {
        self.node()?.deadline()
    }

    /// The nearest value of type `T` given to [`with_value`](Self::with_value).
    #[must_use]
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.values.find()
    }

    /// Runs `f` in a new goroutine of the caller's runtime once the context has ended, or at once if it has: Go's `context.AfterFunc`.
    ///
    /// [`OnCancel::stop`] withdraws `f`; dropping the handle does not. If the context can no longer end, `f` is
    /// dropped without being run.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let (ctx, cancel) = gmp::sync::Context::background().with_cancel();
    /// let (log, lines) = gmp::chan::unbounded();
    /// ctx.on_cancel(move || log.send("cancelled").unwrap());
    /// cancel.cancel();
    /// assert_eq!(lines.recv(), Ok("cancelled"));
    /// ```
    #[track_caller]
    pub fn on_cancel(&self, f: impl FnOnce() + Send + 'static) -> OnCancel {
        OnCancel::new(self.node(), Box::new(f))
    }

    /// Not public API. Wakes `waker` when the context is cancelled, or at once if it has been, unless the result is
    /// dropped first. The waker is called with no lock held, and must not wait.
    ///
    /// A context holds no timer, so the caller must watch [`deadline`](Self::deadline) itself.
    #[doc(hidden)]
    pub fn wake_on_cancel(&self, waker: Waker) -> CancelWaker {
        CancelWaker::new(self.node(), waker)
    }

    /// Like [`Wait::park_or`], with the end of the context in place of a deadline. `undo_hook` may get the token
    /// of that end, which is the largest.
    pub(super) fn park(
        &self,
        wait: Wait,
        undo_hook: &parking::UndoHook<impl parking::Undo>,
        reason: &'static &'static str,
    ) -> Option<u32> {
        const ENDED: u32 = parking::Ticket::MAX_TOKEN;
        let key = self.node().and_then(|node| node.listen(EndListener::Parked(wait.ticket(), ENDED)));
        let token = wait.park_or(undo_hook, reason, self.deadline());
        if let (Some(node), Some(key)) = (self.node(), key) {
            node.unlisten(key);
        }
        token.filter(|&token| token != ENDED)
    }

    fn node(&self) -> Option<&Arc<ContextNode>> {
        self.ending.as_ref().map(|ending| &ending.node)
    }

    fn child(&self, deadline: Option<Deadline>) -> (Context, Cancel) {
        let node = ContextNode::new(self.node(), deadline);
        let ending = Arc::new(Cancellable { node: node.clone(), done: OnceLock::new() });
        (Context { ending: Some(ending), values: self.values.clone() }, Cancel(node))
    }
}

impl Default for Context {
    /// The same as [`Context::background`].
    fn default() -> Context {
        Context::background()
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Context");
        fields.field("deadline", &self.deadline()).field("err", &self.err()).finish_non_exhaustive()
    }
}

// No panic can leave a context half changed.
impl UnwindSafe for Context {}
impl RefUnwindSafe for Context {}
impl UnwindSafe for Cancel {}
impl RefUnwindSafe for Cancel {}

/// Cancels one [`Context`] and all that derive from it.
///
/// Dropping it does nothing. [`cancel_on_drop`](Self::cancel_on_drop) is Go's `defer cancel()`:
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (ctx, cancel) = gmp::sync::Context::background().with_cancel();
/// {
///     let _guard = cancel.cancel_on_drop();
///     assert!(ctx.err().is_none());
/// }
/// assert!(ctx.err().is_some());
/// ```
#[derive(Clone)]
pub struct Cancel(Arc<ContextNode>);

impl Cancel {
    /// Ends the context, unless it has ended already. On return all its descendants have ended too.
    pub fn cancel(&self) {
        self.0.cancel(None);
    }

    /// Like [`cancel`](Self::cancel), with the error that [`Context::cause`] will give. The first cause stays.
    pub fn cancel_with(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.0.cancel(Some(cause.into().into()));
    }

    /// Gives a guard that cancels the context when it is dropped.
    pub fn cancel_on_drop(self) -> CancelGuard {
        CancelGuard(Some(self))
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cancel").finish_non_exhaustive()
    }
}

/// Cancels a [`Context`] when dropped. See [`Cancel::cancel_on_drop`].
#[derive(Debug)]
#[must_use = "an unused guard cancels the context at once"]
pub struct CancelGuard(Option<Cancel>);

impl CancelGuard {
    /// Gives the handle back without cancelling.
    pub fn disarm(mut self) -> Cancel {
        self.0.take().expect("only `disarm` and `drop` empty the guard")
    }
}

impl Drop for CancelGuard {
    fn drop(&mut self) {
        if let Some(cancel) = self.0.take() {
            cancel.cancel();
        }
    }
}
