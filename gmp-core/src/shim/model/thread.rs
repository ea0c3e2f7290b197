//! Threads and their parking.

pub use loom::thread::yield_now;
pub use std::thread::*;

use super::sync::{Condvar, Mutex};
use super::{kernel, time};
use std::cell::{Cell, OnceCell, RefCell};
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const SYSMON: &str = "gmp-sysmon";
const JANITOR: &str = "gmp-janitor";

thread_local! {
    /// How many spawned threads are neither asleep nor finished. One that has been woken counts once it runs.
    static AWAKE: Cell<usize> = const { Cell::new(0) };
    static HAS_WOKEN: Cell<bool> = const { Cell::new(false) };
    /// While sysmon is held back, the threads whose wake-up is owed.
    static HELD_BACK: RefCell<Option<Vec<Thread>>> = const { RefCell::new(None) };
}
crate::model_thread_local!(static CURRENT: OnceCell<Thread> = OnceCell::new());

pub(super) fn run_main(body: impl FnOnce()) {
    AWAKE.set(1);
    body();
    kernel::end_thread();
}

/// Lets every other thread run until it sleeps.
pub fn settle() {
    HAS_WOKEN.set(true);
    while HAS_WOKEN.take() || AWAKE.get() > 1 {
        yield_now();
    }
}

pub(super) fn asleep<R>(sleep: impl FnOnce() -> R) -> R {
    AWAKE.set(AWAKE.get() - 1);
    let result = sleep();
    AWAKE.set(AWAKE.get() + 1);
    HAS_WOKEN.set(true);
    result
}

/// Keeps sysmon asleep during `body`, which must therefore succeed without its help.
pub fn without_sysmon<R>(body: impl FnOnce() -> R) -> R {
    HELD_BACK.set(Some(Vec::new()));
    let result = body();
    super::unexplored(|| HELD_BACK.take().iter().flatten().for_each(Thread::unpark));
    result
}

/// A wake-up that is kept until its one sleeper takes it.
#[derive(Default)]
pub struct Bell {
    rung: Mutex<bool>,
    signal: Condvar,
    asleep: std::sync::atomic::AtomicBool,
}

impl Bell {
    pub fn ring(&self) {
        let mut rung = self.rung.lock().unwrap();
        *rung = true;
        if self.asleep.swap(false, Relaxed) {
            self.signal.notify_one();
        }
    }

    pub fn wait(&self) {
        self.wait_unless(|| false);
    }

    /// Sleeps until it rings, unless `instead` ends the wait.
    pub(super) fn wait_unless(&self, instead: impl FnOnce() -> bool) {
        let mut rung = self.rung.lock().unwrap();
        if !*rung && !instead() {
            self.asleep.store(true, Relaxed);
            rung = self.signal.wait(rung).unwrap();
        }
        *rung = false;
    }
}

#[derive(Clone, Default)]
pub struct Thread(Arc<(Option<String>, Bell)>);

impl Thread {
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    pub fn name(&self) -> Option<&str> {
        self.0.0.as_deref()
    }

    pub fn unpark(&self) {
        let owe = |owed: &mut Option<Vec<_>>| owed.as_mut().map(|owed| owed.push(self.clone())).is_some();
        if !(self.name() == Some(SYSMON) && HELD_BACK.with_borrow_mut(owe)) {
            self.0.1.ring();
        }
    }
}

pub fn current() -> Thread {
    CURRENT.with(|current| current.get_or_init(Thread::default).clone())
}

pub fn park() {
    current().0.1.wait();
}

pub fn park_timeout(timeout: Duration) {
    let thread = current();
    let times_out = thread.name() != Some(SYSMON);
    thread.0.1.wait_unless(|| times_out);
    if times_out {
        sleep(timeout);
    }
}

pub fn sleep(time: Duration) {
    time::pass(time);
    yield_now();
}

/// With one CPU nobody spins for long, which would only multiply the interleavings.
pub fn available_parallelism() -> io::Result<std::num::NonZeroUsize> {
    Ok(std::num::NonZeroUsize::MIN)
}

pub struct JoinHandle<T>(Thread, Option<loom::thread::JoinHandle<T>>);

impl<T> JoinHandle<T> {
    pub fn thread(&self) -> &Thread {
        &self.0
    }

    pub fn join(self) -> Result<T> {
        self.1.map_or_else(|| Err(Box::new("it was never started") as _), loom::thread::JoinHandle::join)
    }
}

// SAFETY: loom's threads take turns on one real thread.
unsafe impl<T> Send for JoinHandle<T> {}

pub fn spawn<T: 'static>(body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().spawn(body).unwrap()
}

pub struct Builder(Option<String>);

impl Builder {
    pub fn new() -> Self {
        Self(None)
    }

    pub fn name(self, name: String) -> Self {
        Self(Some(name))
    }

    pub fn stack_size(self, _: usize) -> Self {
        self
    }

    pub fn spawn<T: 'static>(self, body: impl FnOnce() -> T + Send + 'static) -> io::Result<JoinHandle<T>> {
        let thread = Thread(Arc::new((self.0, Bell::default())));
        if thread.name() == Some(JANITOR) {
            return Ok(JoinHandle(thread, None));
        }
        AWAKE.set(AWAKE.get() + 1);
        let own = thread.clone();
        let handle = loom::thread::spawn(move || {
            CURRENT.with(|current| _ = current.set(own));
            let result = body();
            kernel::end_thread();
            AWAKE.set(AWAKE.get() - 1);
            result
        });
        Ok(JoinHandle(thread, Some(handle)))
    }

    /// # Safety
    /// It never returns.
    pub unsafe fn spawn_unchecked<T>(self, _: impl FnOnce() -> T) -> io::Result<JoinHandle<T>> {
        panic!("threads that borrow are not modelled")
    }
}

/// In place of `sys/std_parker.rs`, which finds all this inside std's handle.
pub mod std_parker {
    pub fn learn() {}

    pub fn name_caller(_: &str) {}

    pub fn expect_unparks() {}

    pub fn are_unparks_expected() -> bool {
        true
    }

    pub fn handles(thread: &super::Thread) -> Option<usize> {
        Some(super::Arc::strong_count(&thread.0))
    }

    pub fn take_token(thread: &super::Thread) -> Option<bool> {
        Some(std::mem::take(&mut thread.0.1.rung.lock().unwrap()))
    }
}
