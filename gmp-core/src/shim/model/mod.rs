//! What gmp stands on while loom checks it.
//!
//! `scripts/loom` copies the sources, and ends each file with an import of [`bindings`]. That leaves every
//! line as it is, but `std::sync`, the crossbeam queues, the clock and the kernel's poller are then these
//! stand-ins, whose every step loom can reorder. A lost wake-up shows as a deadlock, because nothing
//! polls: sysmon's timed sleeps never end, and the scavenger never runs.
//!
//! Not modelled: the insides of the crossbeam queues, `membarrier` (the light and heavy fences are both
//! `SeqCst` here), socket events in the poller, the pools of fibers and stacks, and the preemption signal.
#![allow(missing_docs, missing_debug_implementations, clippy::new_without_default)]

pub mod atomic;
pub mod cell;
pub mod kernel;
pub mod queues;
pub mod sync;
pub mod thread;
pub mod time;

pub use crate::sys::control_block::LocalKey;

use std::any::Any;
use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};

/// The names that the checked files see in place of the real crates.
pub mod bindings {
    pub use super::kernel::{libc, mio};
    pub use super::queues::{crossbeam_channel, crossbeam_deque};
    pub use crate::model_thread_local as thread_local;

    pub mod std {
        pub use super::super::{cell, sync, thread, time};
        pub use ::std::*;

        pub mod hint {
            pub use crate::shim::model::time::spin_loop;
            pub use ::std::hint::*;
        }

        pub mod hash {
            pub use ::std::hash::*;

            /// loom replays an execution many times, so nothing in it may be random.
            pub struct RandomState;

            impl RandomState {
                pub fn new() -> BuildHasherDefault<DefaultHasher> {
                    BuildHasherDefault::new()
                }
            }
        }
    }
}

/// What the files that keep the real primitives see in place of `crate::shim`.
pub mod real {
    pub mod shim {
        pub use crate::shim::*;
        pub use ::std::sync::{Mutex, MutexGuard};

        pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }

        pub fn try_lock<T>(mutex: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
            mutex.try_lock().ok()
        }
    }
}

pub fn light_fence() {
    atomic::fence(atomic::Ordering::SeqCst);
}

pub fn heavy_fence() {
    light_fence();
}

/// Whether `scripts/loom` has switched on the fault with this number, to show that a model finds it.
pub fn is_fault(number: usize) -> bool {
    static FAULT: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
    *FAULT.get_or_init(|| std::env::var("GMP_LOOM_FAULT").ok()?.parse().ok()) == Some(number)
}

/// How much of a model to explore.
#[derive(Clone, Copy)]
pub struct Model {
    /// The most times that a thread which could go on is switched away from.
    pub preemptions: Option<usize>,
    /// The most atomics that one execution uses.
    pub atomics: usize,
    /// The search is cut short after this many, unless `LOOM_MAX_PERMUTATIONS` allows more.
    pub executions: usize,
}

impl Model {
    pub const EXHAUSTIVE: Self = Self { preemptions: None, atomics: 80, executions: 1_000_000 };

    pub const fn bounded(preemptions: usize) -> Self {
        Self { preemptions: Some(preemptions), ..Self::EXHAUSTIVE }
    }

    /// Runs `body` in every interleaving. The first failure ends the process, since unwinding through
    /// half-run threads would only bury it.
    pub fn check(self, body: impl Fn() + Send + Sync + 'static) {
        static EXIT_ON_PANIC: std::sync::Once = std::sync::Once::new();
        EXIT_ON_PANIC.call_once(|| {
            std::panic::set_hook(Box::new(|failure| {
                eprintln!("MODEL FAILED: {failure}");
                // SAFETY: it takes no pointer. Unlike `exit`, it runs no destructor of a half-run model.
                unsafe { libc::_exit(101) }
            }));
        });
        let execution = std::sync::Arc::new(move || {
            EXECUTION.fetch_add(1, Relaxed);
            drop(OBJECTS.take());
            atomic::reset(self.atomics);
            time::reset();
            crate::util::activity::report(); // later reports then only read
            thread::run_main(&body);
        });
        let explore = |max_permutations, bound| {
            let mut builder = loom::model::Builder::new();
            builder.preemption_bound = builder.preemption_bound.or(bound);
            builder.max_branches = 20_000;
            (builder.max_permutations, builder.checkpoint_interval) = (max_permutations, 1);
            let execution = std::sync::Arc::clone(&execution);
            builder.check(move || execution());
        };
        // loom replays the start of each execution, so what the process sets up only once must be done beforehand.
        explore(Some(2), self.preemptions);
        // A deep search that is cut short has tried only late switches, so a shallow one comes first.
        if self.preemptions > Some(1) {
            explore(Some(self.executions), Some(1));
        }
        let (started, first) = (std::time::Instant::now(), EXECUTION.load(Relaxed));
        let most = loom::model::Builder::new().max_permutations.unwrap_or(self.executions);
        explore(Some(most), self.preemptions);
        let executions = EXECUTION.fetch_add(1, Relaxed) - first;
        drop(OBJECTS.take());
        let extent = if executions as usize + 1 >= most { ", CUT SHORT" } else { "" };
        print!("{executions} executions in {:.1?}{extent} ... ", started.elapsed());
    }
}

/// Runs `body` in one interleaving only: for setting a model up, and taking it down.
pub fn unexplored<R>(body: impl FnOnce() -> R) -> R {
    loom::stop_exploring();
    let result = body();
    loom::explore();
    result
}

static EXECUTION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static OBJECTS: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// An object that is made on its first use in each execution. loom's own constructors are not `const`,
/// and its objects cannot outlive an execution, as a `static` does.
pub(crate) struct PerExecution<T> {
    made_in: AtomicU64,
    object: AtomicPtr<T>,
}

impl<T: 'static> PerExecution<T> {
    pub(crate) const fn new() -> Self {
        Self { made_in: AtomicU64::new(0), object: AtomicPtr::new(std::ptr::null_mut()) }
    }

    pub(crate) fn existing(&self) -> Option<&'static T> {
        if self.made_in.load(Relaxed) != EXECUTION.load(Relaxed) {
            return None;
        }
        // SAFETY: it was kept in this execution. Models run one at a time, on one real thread.
        unsafe { self.object.load(Relaxed).as_ref() }
    }

    pub(crate) fn get(&self, make: impl FnOnce() -> T) -> &'static T {
        self.existing().unwrap_or_else(|| {
            let object = keep(make());
            self.object.store(std::ptr::from_ref(object).cast_mut(), Relaxed);
            self.made_in.store(EXECUTION.load(Relaxed), Relaxed);
            object
        })
    }
}

/// Keeps `object` until the execution is over.
pub(crate) fn keep<T: 'static>(object: T) -> &'static T {
    OBJECTS.with_borrow_mut(|objects| {
        objects.push(Box::new(object));
        let kept = objects.last().and_then(|kept| kept.downcast_ref()).expect("it was just pushed");
        // SAFETY: the box stays in place until the next execution starts.
        unsafe { &*std::ptr::from_ref(kept) }
    })
}
