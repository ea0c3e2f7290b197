//! [`ErrGroup::scope`], whose members may borrow.

use super::err_group::{ErrGroup, places};
use super::{Context, OwnedPermit, Semaphore};
use gmp_core::parking::AbortOnUnwind;
use gmp_core::shim::{self, Mutex};
use std::marker::PhantomData;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, mem};

impl<E: Send> ErrGroup<E> {
    /// Runs `body` with a new group whose members may borrow, waits for them all, and gives the first error or
    /// else `body`'s value. The group's [context](ScopedErrGroup::context) is a child of `parent`.
    ///
    /// ```
    /// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
    /// use gmp::sync::{Context, ErrGroup};
    ///
    /// let mut numbers = [0; 3];
    /// ErrGroup::scope(&Context::background(), |group| {
    ///     for (number, text) in numbers.iter_mut().zip(["1", "2", "3"]) {
    ///         group.go(move || text.parse().map(|parsed| *number = parsed));
    ///     }
    /// })?;
    /// assert_eq!(numbers, [1, 2, 3]);
    /// # Ok::<(), std::num::ParseIntError>(())
    /// ```
    ///
    /// # Panics
    ///
    /// As [`wait`](Self::wait) does. A panic in `body` cancels the context, and is resumed once the members have ended.
    #[track_caller]
    pub fn scope<'env, T>(
        parent: &Context,
        body: impl for<'scope> FnOnce(&'scope ScopedErrGroup<'scope, 'env, E>) -> T,
    ) -> Result<T, E>
    where
        E: 'env,
    {
        let group = ErrGroup::with_context(parent).0;
        let scoped = ScopedErrGroup { group, limit: Mutex::new(None), lifetimes: PhantomData };
        let (borrowed, mut value) = (AbortOnUnwind, None);
        let returned = panic::catch_unwind(AssertUnwindSafe(|| value = Some(body(&scoped))));
        if returned.is_err() {
            scoped.group.cancel();
        }
        scoped.group.wait_for_members();
        borrowed.defuse();
        // This takes the failures out, so a member that is last to let go of the group drops no `E`.
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| scoped.group.clone().finish()));
        match (returned, outcome) {
            (Err(payload), _) | (_, Err(payload)) => panic::resume_unwind(payload),
            (Ok(()), Ok(Some(error))) => Err(*error),
            (Ok(()), Ok(None)) => Ok(value.expect("the body has returned")),
        }
    }
}

/// Starts the members of an [`ErrGroup::scope`].
///
/// ```compile_fail,E0597
/// # use gmp_sync::sync::{Context, ErrGroup};
/// ErrGroup::<()>::scope(&Context::background(), |group| {
///     let too_short = String::new();
///     let borrowed = &too_short;
///     group.go(move || Ok(drop(borrowed.len())));
/// });
/// ```
// Without `E: 'env`, the compiler has what the members borrow stay borrowed for as long as the error lives.
pub struct ScopedErrGroup<'scope, 'env: 'scope, E: 'env> {
    group: ErrGroup<E>,
    limit: Mutex<Option<Arc<Semaphore>>>,
    /// Invariant, so that neither can be shortened.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope, E: Send> ScopedErrGroup<'scope, '_, E> {
    /// Like [`ErrGroup::go`], but `task` may borrow what outlives the scope, and the group itself.
    #[track_caller]
    pub fn go(&'scope self, task: impl FnOnce() -> Result<(), E> + Send + 'scope) {
        self.start(task, self.limit().map(Semaphore::acquire_owned));
    }

    /// Like [`go`](Self::go), but gives `task` back if the group is at its limit.
    #[track_caller]
    pub fn try_go<F: FnOnce() -> Result<(), E> + Send + 'scope>(&'scope self, task: F) -> Result<(), F> {
        match self.limit().map(Semaphore::try_acquire_owned) {
            Some(None) => return Err(task),
            place => self.start(task, place.flatten()),
        }
        Ok(())
    }

    /// Lets at most `limit` of the members that are started from now on run at once.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn set_limit(&self, limit: usize) {
        let places = places(limit);
        *shim::lock(&self.limit) = Some(places);
    }

    /// The context that the first failure cancels. It also ends with the scope.
    #[must_use]
    pub fn context(&self) -> &Context {
        self.group.context()
    }

    fn limit(&self) -> Option<Arc<Semaphore>> {
        shim::lock(&self.limit).clone()
    }

    #[track_caller]
    fn start(&'scope self, task: impl FnOnce() -> Result<(), E> + Send + 'scope, place: Option<OwnedPermit>) {
        // Boxed, so that its references are no arguments of the calls that end the member.
        let task = Box::new(task);
        let member: Box<dyn FnOnce() + Send + 'scope> = Box::new(self.group.member(task, place));
        // SAFETY: the member counts until `task` has returned or been dropped, and `ErrGroup::scope` neither returns
        // nor unwinds until the count is zero. Only the body and counted members can reach `self` to add another.
        let member: Box<dyn FnOnce() + Send> = unsafe { mem::transmute(member) };
        gmp_core::spawn(member);
    }
}

impl<E> fmt::Debug for ScopedErrGroup<'_, '_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedErrGroup").field(&self.group).finish()
    }
}
