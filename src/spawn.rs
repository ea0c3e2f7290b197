//! Starting goroutines.

use crate::future::hosted;
use crate::join_handle::JoinHandle;
use gmp_core::{Priority, Scope, ScopedJoinHandle, SpawnOptions};
use std::io;

/// Starts a goroutine on the caller's runtime, or else on the default one. [`go!`](crate::go) is
/// short for this.
///
/// ```
/// let answer = gmp::spawn(|| 6 * 7);
/// assert_eq!(answer.join().unwrap(), 42);
/// ```
///
/// What crosses between goroutines must be `Send`, the closure as well as its result:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// gmp::spawn(move || *shared);
/// ```
/// ```compile_fail,E0277
/// gmp::spawn(|| std::rc::Rc::new(1));
/// ```
///
/// The goroutine is a *virtual thread*, which every library takes for a thread. It starts with fresh thread-locals, and
/// their destructors have run before [`join`](JoinHandle::join) returns.
///
/// # Panics
/// If the default runtime cannot start. [`Builder::spawn`] returns that as an error.
#[inline]
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    JoinHandle(gmp_core::spawn(f))
}

/// Runs a future on the caller's runtime, or else on the default one. It has a stack only while it is polled.
///
/// Each poll runs as a goroutine of the runtime's default kind would, so it may block or park, and holds up nobody
/// else. It has thread-locals to itself, and may find there what an earlier poll left, but never what a virtual
/// thread left. Goroutine-locals last for that one poll. In dumps and stats the future is one
/// goroutine. If its runtime is dropped while it waits, it is dropped too, and `join` says so.
///
/// ```
/// use std::time::Duration;
///
/// let answer = gmp::spawn_future(async {
///     gmp::sleep_async(Duration::from_millis(1)).await;
///     6 * 7
/// });
/// assert_eq!(answer.join().unwrap(), 42);
/// ```
///
/// With the feature `tokio`, it is polled and dropped in the context of `compat::tokio`, so it may use tokio's sockets,
/// timers and `spawn`.
///
/// # Panics
/// If the default runtime cannot start. [`Builder::spawn_future`] returns that as an error.
#[track_caller]
pub fn spawn_future<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send,
{
    JoinHandle(gmp_core::spawn_future(hosted(None, future)))
}

/// Starts a goroutine with a name, a stack size or a priority.
///
/// ```
/// let builder = gmp::Builder::new().name("parser".into()).stack_size(64 << 20);
/// let parser = builder.spawn(|| gmp::current().name().map(str::len))?;
/// assert_eq!(parser.join().unwrap(), Some(6));
/// # std::io::Result::Ok(())
/// ```
#[derive(Debug, Default)]
#[must_use = "nothing starts before `spawn`"]
pub struct Builder(SpawnOptions);

impl Builder {
    /// No name, the runtime's stack size, and [`Priority::Normal`].
    pub fn new() -> Self {
        Self::default()
    }

    /// The name to show in panics, dumps and traces.
    pub fn name(self, name: String) -> Self {
        Self(SpawnOptions { name: Some(name), ..self.0 })
    }

    /// How far the stack may grow: at most 1 GiB, and rounded up to a multiple of 64 KiB.
    pub fn stack_size(self, bytes: usize) -> Self {
        Self(SpawnOptions { stack_size: Some(bytes), ..self.0 })
    }

    /// How urgently it runs.
    pub fn priority(self, priority: Priority) -> Self {
        Self(SpawnOptions { priority, ..self.0 })
    }

    /// Whether it is a virtual thread, or *pooled*. The default is [its runtime's](crate::RuntimeBuilder::virtual_threads),
    /// and its children do not inherit the choice.
    ///
    /// A virtual thread starts with fresh thread-locals, and their destructors have run before it can be joined. A pooled
    /// goroutine also has thread-locals to itself, but may find what an earlier one has left, as on a thread pool. Its
    /// calls are not intercepted.
    ///
    /// ```
    /// let handler = gmp::Builder::new().virtual_thread(true).spawn(gmp::is_virtual_thread)?;
    /// assert!(handler.join().unwrap());
    /// # std::io::Result::Ok(())
    /// ```
    pub fn virtual_thread(self, virtual_thread: bool) -> Self {
        Self(SpawnOptions { virtual_thread: Some(virtual_thread), ..self.0 })
    }

    /// Like [`spawn`].
    ///
    /// # Errors
    /// If the stack size is too large, the default runtime cannot start, or it needs a real thread and there is
    /// none. A stack is found only when the goroutine first runs, so the lack of one shows in [`JoinHandle::join`].
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        self.0.spawn(f).map(JoinHandle)
    }

    /// Like [`spawn_future`].
    ///
    /// # Errors
    /// As for [`spawn`](Self::spawn).
    #[track_caller]
    pub fn spawn_future<F>(self, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + Send + 'static,
        F::Output: Send,
    {
        self.0.spawn_future(hosted(None, future)).map(JoinHandle)
    }

    /// Like [`Scope::spawn`].
    ///
    /// # Errors
    /// As for [`Builder::spawn`].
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
        self.0.spawn_scoped(scope, f)
    }
}
