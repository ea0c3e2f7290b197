//! Telling a forked child from its parent, and acting around a fork.

use core::cell::Cell;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32};

/// 0 until forks are counted. From then on it is higher in a child than in its parent.
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// This is a forked child of a process that had started a runtime.
static IS_CHILD: AtomicBool = AtomicBool::new(false);

/// The process in which something was made, as opposed to the children that `fork` copies it into.
///
/// A child shares its parent's open files, so it must leave alone whatever it did not make itself: a
/// registration, a pooled pipe, a descriptor's flags. Both calls are one load, and no system call.
///
/// ```
/// let made_in = gmp_core::io::Process::current();
/// assert!(made_in.is_current()); // false in a child that is forked from now on
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process(u32);

impl Process {
    /// The calling process.
    #[inline]
    pub fn current() -> Self {
        match GENERATION.load(Acquire) {
            0 => start_counting(),
            generation => Self(generation),
        }
    }

    /// False if the caller is a forked child of that process, or a later descendant.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == GENERATION.load(Relaxed)
    }
}

/// Takes no lock, since a fork could leave one held. Threads that race here each add a handler, which
/// only makes the count go up in larger steps.
#[cold]
fn start_counting() -> Process {
    extern "C" fn in_child() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler is async-signal-safe. The call fails only for lack of memory.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    _ = GENERATION.compare_exchange(0, 1, Release, Relaxed);
    Process(GENERATION.load(Acquire))
}

/// Steps to take around `fork`, on the forking thread. The value is dropped in the parent.
pub(crate) trait Handlers: Sized + 'static {
    /// Other threads still run. It takes the locks that the child must find free.
    fn prepare() -> Self;
    fn enter_child(self, only_thread: &OnlyThread);
}

/// The proof that the caller has just forked, and is the child's only thread.
pub(crate) struct OnlyThread(());

/// A type whose every byte may be changed through a shared reference.
pub(crate) trait Lock {}
impl<T> Lock for std::sync::Mutex<T> {}
#[cfg(loom)] // where the line above means the stand-in
impl<T> Lock for ::std::sync::Mutex<T> {}
impl<T> Lock for std::sync::RwLock<T> {}

impl OnlyThread {
    /// Overwrites one of gmp's own locks, which a thread of the parent may have held. Its contents are leaked.
    pub(crate) fn reset<L: Lock>(&self, lock: &'static L, fresh: L) {
        // SAFETY: there is no other thread. This one holds none of gmp's locks, since no user code runs under them.
        unsafe { core::ptr::from_ref(lock).cast_mut().write(fresh) };
    }
}

/// Whether gmp's threads, and any others, may have vanished in a fork, in the middle of what they were doing.
#[inline]
pub(crate) fn is_child() -> bool {
    IS_CHILD.load(Relaxed)
}

/// For a thread that is about to wait without a limit, as long as `still_waits`. If it is the only thread of a
/// forked child, nobody could end that wait, so this aborts and names `what` it is for.
#[inline]
pub fn abort_if_left_alone(what: &str, still_waits: impl FnOnce() -> bool) {
    if is_child() && super::process::thread_count() == Some(1) && still_waits() {
        super::fault::abort_with(format_args!(
            "a forked child would wait for ever ({what}): its parent's goroutines and threads do not run here"
        ));
    }
}

/// Installs `H`'s steps. It is for one type, and only the first call counts.
pub(crate) fn watch<H: Handlers>() {
    ::std::thread_local!(static PREPARED: Cell<*mut ()> = const { Cell::new(null_mut()) });
    extern "C" fn prepare<H: Handlers>() {
        PREPARED.set(Box::into_raw(Box::new(H::prepare())).cast());
    }
    extern "C" fn finish<H: Handlers, const IN_CHILD: bool>() {
        // It is null if the handlers were installed during this fork.
        if let Some(prepared) = NonNull::new(PREPARED.replace(null_mut())) {
            // SAFETY: `prepare` has just made it, on this thread.
            let prepared = *unsafe { Box::from_raw(prepared.cast::<H>().as_ptr()) };
            if IN_CHILD {
                IS_CHILD.store(true, Relaxed);
                prepared.enter_child(&OnlyThread(()));
            }
        }
    }
    static WATCH: ::std::sync::Once = ::std::sync::Once::new();
    WATCH.call_once(|| {
        Process::current(); // a child's handlers run in the order of their installation
        // SAFETY: functions with the right signature. The call fails only for lack of memory.
        unsafe {
            libc::pthread_atfork(Some(prepare::<H>), Some(finish::<H, false>), Some(finish::<H, true>))
        };
    });
}
