//! Goroutines that borrow from their parent.

use super::join::RawJoinHandle;
use super::lending::{self, Scope};
use super::spawn::SpawnOptions;
use crate::goroutine::Goroutine;
use crate::goroutine::{Children, Plan};
use crate::runtime;
use std::panic::{RefUnwindSafe, resume_unwind};
use std::sync::Arc;
use std::{fmt, io, thread};

/// Runs `f`, which may spawn goroutines that borrow, and waits for all of them.
///
/// ```
/// let mut halves = [[1, 2], [3, 4]];
/// gmp::scope(|s| {
///     for half in &mut halves {
///         s.spawn(|| half.reverse());
///     }
/// });
/// assert_eq!(halves, [[2, 1], [4, 3]]);
/// ```
///
/// # Panics
/// After the wait, if `f` panicked, or if a child did and was not joined.
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let (result, children) = lending::scope(f);
    if children.has_failed() {
        crate::sched::panics::scope_failed(Arc::as_ptr(&children).addr());
    }
    let result = result.unwrap_or_else(|panic| resume_unwind(panic));
    assert!(!children.has_failed(), "a scoped goroutine panicked");
    result
}

impl RefUnwindSafe for Scope<'_, '_> {}

impl<'scope> Scope<'scope, '_> {
    /// Like `spawn`, but `f` may borrow what outlives the scope.
    ///
    /// ```
    /// let text = String::from("borrowed");
    /// assert_eq!(gmp::scope(|s| s.spawn(|| text.len()).join().unwrap()), 8);
    /// ```
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        self.start(runtime::or_panic(self.plan(SpawnOptions::default())), f).0
    }

    #[track_caller]
    fn plan(&self, options: SpawnOptions) -> io::Result<Plan> {
        options.plan(self.target)
    }

    fn start<T: Send + 'scope>(
        &'scope self,
        plan: Plan,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> (ScopedJoinHandle<'scope, T>, io::Result<()>) {
        let (join, started) = self.launch(plan, f);
        (ScopedJoinHandle { handle: RawJoinHandle(join), children: self.children() }, started)
    }
}

impl SpawnOptions {
    /// Like [`Scope::spawn`].
    ///
    /// # Errors
    /// As for [`SpawnOptions::spawn`].
    #[track_caller]
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        match scope.start(scope.plan(self)?, f) {
            (handle, Ok(())) => Ok(handle),
            (handle, Err(error)) => {
                drop(handle.join()); // so that the scope does not report it too
                Err(error)
            }
        }
    }
}

/// The `JoinHandle` of a scope's child. The scope waits for the child even if this is forgotten.
///
/// ```
/// gmp::scope(|s| assert!(s.spawn(|| panic!("handled")).join().is_err()));
/// ```
pub struct ScopedJoinHandle<'scope, T> {
    handle: RawJoinHandle<T>,
    children: &'scope Children,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Like `JoinHandle::join`. A panic that is taken here does not make the scope panic.
    ///
    /// # Errors
    /// As for `JoinHandle::join`.
    pub fn join(self) -> thread::Result<T> {
        self.handle.join().inspect_err(|_| self.children.remove_failure())
    }

    /// Whether [`join`](Self::join) would return without waiting.
    pub fn is_finished(&self) -> bool {
        self.handle.is_finished()
    }

    /// The goroutine.
    pub fn goroutine(&self) -> &Goroutine {
        self.handle.goroutine()
    }

    /// [`goroutine`](Self::goroutine), under the name that `std::thread` gives it.
    pub fn thread(&self) -> &Goroutine {
        self.goroutine()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ScopedJoinHandle").field(self.goroutine()).finish()
    }
}
