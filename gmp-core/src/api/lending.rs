//! The calls that let others borrow from the caller's frames: `scope`, `Runtime::run` and `lock_os_thread`.
//!
//! Invariant: such a call returns only when every borrower has ended, and has dropped what it returned to nobody.
//! It never unwinds before then, but aborts. If the caller is abandoned meanwhile, its frames stay for ever.

use crate::clock::NEVER;
use crate::goroutine::{self, Children, Join, ParkToken, Plan};
use crate::parking::{self, AbortOnUnwind};
use crate::runtime::{RawRuntime, Target};
use crate::sched::{self, context};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{io, thread};

/// Runs `body`, during which others may use the caller's frames.
#[inline(always)]
fn lend<T>(body: impl FnOnce() -> T) -> T {
    let (_lending, lent) = (context::current().waiter().lend(), AbortOnUnwind);
    let result = body();
    lent.defuse();
    result
}

/// Spawns the children of a [`scope`](crate::scope), on the runtime of whoever made the scope.
///
/// ```compile_fail,E0597
/// gmp::scope(|s| {
///     let too_short = String::new();
///     let borrowed = &too_short;
///     s.spawn(move || borrowed.len());
/// });
/// ```
pub struct Scope<'scope, 'env: 'scope> {
    children: Arc<Children>,
    /// `None` stands for the default runtime, which starts only if there is a child.
    pub(crate) target: Option<Target>,
    /// Invariant, so that neither can be shortened.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Runs `f`, and waits for the goroutines that it has launched.
pub(crate) fn scope<'env, T>(
    f: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
) -> (thread::Result<T>, Arc<Children>) {
    let target = context::scheduler().map(Target::of);
    let scope = Scope { children: Arc::default(), target, lifetimes: PhantomData };
    let result = lend(|| {
        let result = catch_unwind(AssertUnwindSafe(|| f(&scope)));
        let wait = || {
            while !scope.children.is_empty() {
                parking::acquire(&scope.children.emptied, &"scope", NEVER);
            }
        };
        match result {
            Ok(_) => wait(),
            Err(_) => sched::panics::while_unwinding(wait),
        }
        result
    });
    (result, Arc::clone(&scope.children))
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a child. If that fails, its `Join` says so too.
    pub(crate) fn launch<T: Send + 'scope>(
        &'scope self,
        plan: Plan,
        f: impl FnOnce() -> T + Send + 'scope,
    ) -> (Join<T>, io::Result<()>) {
        let plan = Plan { children: Some(Arc::clone(&self.children)), ..plan };
        // SAFETY: the invariant. A child leaves `children` after it has dropped a result that nobody wants.
        let (goroutine, join) = unsafe { goroutine::create(plan, f) };
        (join, sched::launch(goroutine))
    }

    pub(crate) fn children(&self) -> &Children {
        &self.children
    }
}

/// Runs `f` as a goroutine, and returns when that has finished.
#[track_caller]
pub(crate) fn run<T: Send>(runtime: &RawRuntime, f: impl FnOnce() -> T + Send) -> Join<T> {
    let plan = Target::of(&runtime.scheduler).plan();
    lend(|| {
        // SAFETY: the invariant. While `runtime` is borrowed, the goroutine cannot be abandoned.
        let (goroutine, mut join) = unsafe { goroutine::create(plan, f) };
        _ = sched::launch(goroutine); // a failure becomes its result
        parking::yield_point();
        if !join.is_finished() {
            parking::wait_for(&mut join);
        }
        join
    })
}

/// Runs a function on a new thread, and parks until that has ended. `prepare` returns the two, and a value
/// that the thread keeps until it has woken the caller.
pub(crate) fn run_on_thread<T: Send, F: FnOnce() -> T + Send, K: Send>(
    prepare: impl FnOnce() -> (thread::Builder, F, K),
) -> io::Result<thread::Result<T>> {
    struct Done(Arc<ParkToken>);
    impl Drop for Done {
        fn drop(&mut self) {
            parking::grant(&self.0);
        }
    }
    let done = Arc::new(ParkToken::default());
    let start = || {
        let ((builder, f, kept), done) = (prepare(), Done(Arc::clone(&done)));
        let body = move || {
            let _kept = kept;
            let _done = done;
            f()
        };
        let _real = crate::shim::Unintercepted::enter();
        // SAFETY: the invariant. The thread is joined below.
        unsafe { builder.spawn_unchecked(body) }
    };
    let _lending = context::current().waiter().lend(); // from before the thread exists, in case that forks
    let thread = start()?;
    Ok(lend(|| {
        parking::acquire(&done, &"lock_os_thread", NEVER);
        (sched::announced(|| thread.join()), sched::checkpoint()).0
    }))
}
