//! [`ErrGroup`].

use super::{Cancel, Context, OwnedPermit, Semaphore, WaitGroup};
use gmp_core::shim::{self, Mutex, MutexGuard};
use std::any::Any;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

/// A batch of goroutines that can fail: Go's `errgroup.Group`.
///
/// The first member to fail or panic cancels the group's [`Context`], which tells the others to stop.
/// [`wait`](Self::wait) waits for all of them and reports that failure. Clones are the same group, so a
/// member can add members. Dropping a group detaches its members.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::sync::{Context, ErrGroup};
///
/// let (group, ctx) = ErrGroup::with_context(&Context::background());
/// group.go(move || {
///     _ = ctx.done().recv();
///     Err("told to stop")
/// });
/// group.go(|| Err("disk full"));
/// assert_eq!(group.wait(), Err("disk full"));
/// ```
pub struct ErrGroup<E> {
    shared: Arc<GroupState<E>>,
    limit: Option<Arc<Semaphore>>,
}

struct GroupState<E> {
    members: WaitGroup,
    context: Context,
    cancel: Cancel,
    failures: Mutex<Failures<E>>,
}

/// The first of each kind.
struct Failures<E> {
    /// Boxed, since the optimiser takes minutes over nested results with a large array in them.
    error: Option<Box<E>>,
    panic: Option<Box<dyn Any + Send>>,
    never_ran: bool,
}

impl<E> ErrGroup<E> {
    /// An empty group with no limit, whose context derives from [`Context::background`].
    #[must_use]
    pub fn new() -> ErrGroup<E> {
        ErrGroup::with_context(&Context::background()).0
    }

    /// An empty group and its context: a child of `parent` that ends at the first failure, or when
    /// [`wait`](Self::wait) returns.
    #[must_use]
    pub fn with_context(parent: &Context) -> (ErrGroup<E>, Context) {
        let (context, cancel) = parent.with_cancel();
        let failures = Mutex::new(Failures { error: None, panic: None, never_ran: false });
        let shared = GroupState { members: WaitGroup::new(), context: context.clone(), cancel, failures };
        (ErrGroup { shared: Arc::new(shared), limit: None }, context)
    }

    /// Lets at most `limit` members run at once. Set it before starting members or cloning the group: it counts
    /// those started from now on, through this handle and its later clones.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// let group = gmp::sync::ErrGroup::new().with_limit(2);
    /// for text in ["1", "2", "x", "4"] {
    ///     group.go(move || text.parse::<u8>().map(drop));
    /// }
    /// assert!(group.wait().is_err());
    /// ```
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[must_use]
    #[track_caller]
    pub fn with_limit(self, limit: usize) -> ErrGroup<E> {
        ErrGroup { limit: Some(places(limit)), ..self }
    }

    /// The context that the first failure cancels. Its cause does not hold the error, which goes to `wait`.
    #[must_use]
    pub fn context(&self) -> &Context {
        &self.shared.context
    }

    /// Waits for every member, cancels the context, and gives the first error.
    ///
    /// If several clones wait, one of them gets the failure.
    ///
    /// # Panics
    ///
    /// Resumes the first panic of a member, even if another gave an error. Also panics if a member never ran,
    /// because it could get no stack or its runtime was dropped, and no other failure explains that.
    #[track_caller]
    pub fn wait(self) -> Result<(), E> {
        self.finish().map_or(Ok(()), |error| Err(*error))
    }

    /// [`wait`](Self::wait), with the error still in its box.
    #[track_caller]
    pub(super) fn finish(self) -> Option<Box<E>> {
        self.wait_for_members();
        self.cancel();
        let (panic, error, never_ran) = {
            let mut failures = self.shared.failures();
            (failures.panic.take(), failures.error.take(), failures.never_ran)
        };
        if let Some(payload) = panic {
            gmp_core::parking::scope_failed(Arc::as_ptr(&self.shared).addr());
            panic::resume_unwind(payload);
        }
        assert!(error.is_some() || !never_ran, "a member of this ErrGroup was dropped before it could run");
        error
    }

    pub(super) fn wait_for_members(&self) {
        self.shared.members.wait();
    }

    pub(super) fn cancel(&self) {
        self.shared.cancel.cancel();
    }

    /// Counts a new member, and gives what its goroutine must run. The member counts until `task` has returned or
    /// has been dropped.
    pub(super) fn member<F>(&self, task: F, place: Option<OwnedPermit>) -> impl FnOnce() + use<E, F>
    where
        F: FnOnce() -> Result<(), E>,
    {
        self.shared.members.add(1);
        let member = GroupMember { shared: self.shared.clone(), place, ran: false };
        let unstarted = Unstarted { task, member };
        move || unstarted.run()
    }
}

/// The semaphore behind a limit.
#[track_caller]
pub(super) fn places(limit: usize) -> Arc<Semaphore> {
    assert!(limit > 0, "an ErrGroup's limit must be at least 1, or no member could ever start");
    Arc::new(Semaphore::new(limit))
}

/// If its goroutine never starts, the fields are dropped in this order.
struct Unstarted<F, E> {
    task: F,
    member: GroupMember<E>,
}

impl<F: FnOnce() -> Result<(), E>, E> Unstarted<F, E> {
    fn run(self) {
        self.member.run(self.task);
    }
}

impl<E: Send + 'static> ErrGroup<E> {
    /// Runs `task` in a new goroutine, after waiting for a place if the group is at its limit.
    ///
    /// As in Go, it starts the task even if the group has failed; and members that all wait here, each for
    /// another's place, deadlock.
    #[track_caller]
    pub fn go(&self, task: impl FnOnce() -> Result<(), E> + Send + 'static) {
        self.start(task, self.limit.clone().map(Semaphore::acquire_owned));
    }

    /// Like [`go`](Self::go), but gives `task` back if the group is at its limit.
    #[track_caller]
    pub fn try_go<F: FnOnce() -> Result<(), E> + Send + 'static>(&self, task: F) -> Result<(), F> {
        match self.limit.clone().map(Semaphore::try_acquire_owned) {
            Some(None) => return Err(task),
            place => self.start(task, place.flatten()),
        }
        Ok(())
    }

    #[track_caller]
    fn start(&self, task: impl FnOnce() -> Result<(), E> + Send + 'static, place: Option<OwnedPermit>) {
        gmp_core::spawn(self.member(task, place));
    }
}

impl<E> GroupState<E> {
    fn failures(&self) -> MutexGuard<'_, Failures<E>> {
        shim::lock(&self.failures)
    }

    /// Keeps `failure` if it is the first of its kind, then cancels: so no failure that the cancellation causes
    /// can come first. A later one is dropped outside the lock, as its destructor may wait.
    fn fail<T>(&self, kind: fn(&mut Failures<E>) -> &mut Option<T>, failure: T) {
        let _later = match kind(&mut self.failures()) {
            Some(_) => Some(failure),
            first => first.replace(failure),
        };
        self.cancel.cancel();
    }
}

/// One member's part in the count and the limit, given up however the member ends.
struct GroupMember<E> {
    shared: Arc<GroupState<E>>,
    place: Option<OwnedPermit>,
    ran: bool,
}

impl<E> GroupMember<E> {
    fn run(mut self, task: impl FnOnce() -> Result<(), E>) {
        self.ran = true;
        match panic::catch_unwind(AssertUnwindSafe(|| task().map_err(Box::new))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.shared.fail(|failures| &mut failures.error, error),
            Err(payload) => {
                gmp_core::parking::panic_handed_to_group(Arc::as_ptr(&self.shared).addr(), &*payload);
                self.shared.fail(|failures| &mut failures.panic, payload);
                // The runtime's panic policy must still see this goroutine panic.
                panic::resume_unwind(Box::new("a member of an ErrGroup panicked"));
            }
        }
    }
}

impl<E> Drop for GroupMember<E> {
    fn drop(&mut self) {
        if !self.ran {
            self.shared.failures().never_ran = true;
            self.shared.cancel.cancel();
        }
        self.place = None;
        self.shared.members.done();
    }
}

impl<E> Clone for ErrGroup<E> {
    fn clone(&self) -> ErrGroup<E> {
        ErrGroup { shared: self.shared.clone(), limit: self.limit.clone() }
    }
}

impl<E> Default for ErrGroup<E> {
    fn default() -> ErrGroup<E> {
        ErrGroup::new()
    }
}

impl<E> fmt::Debug for ErrGroup<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("ErrGroup");
        fields.field("members", &self.shared.members).field("limit", &self.limit).finish_non_exhaustive()
    }
}
