//! The runtime's side of `pthread_create`, and of the mutexes whose owner the kernel must know.

use super::call::Call;
use crate::goroutine::{self, Plan, Priority};
use crate::parking::{Ticket, Wait};
use crate::sched::guest::Lodger;
use crate::sched::shutdown::Ownership;
use crate::sched::{self, Scheduler, context};
use crate::shim::{Unintercepted, lock};
use crate::sys::control_block::{self, Heritage};
use crate::{settings, stack};
use std::cell::{Cell, OnceCell};
use std::os::fd::RawFd;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

static CREATE: &str = "pthread_create()";

/// The tokens that end a creator's wait.
const STARTED: u32 = 1;
const REFUSED: u32 = 0;

thread_local! {
    /// The caller's next thread is the guest's.
    static ADOPTS_NEXT: Cell<bool> = const { Cell::new(false) };
    /// For a goroutine of the guest's, its entry in the runtime's list.
    static LODGER: OnceCell<Arc<Lodger>> = const { OnceCell::new() };
    /// Whether it is one. Asking that registers no destructor.
    static IS_ADOPTED: Cell<bool> = const { Cell::new(false) };
}

/// Records that the program's `pthread_create` and mutexes are gmp's.
pub fn enable() {
    control_block::allow_priority_inheritance();
}

/// For a call of `syscall`: has a goroutine keep its kernel thread if the call would change that.
pub fn before_system_call(number: i64, arguments: &[i64; 6]) {
    control_block::before_system_call(number, arguments);
}

/// Keeps the calling goroutine on its kernel thread, and others off it, until as many calls of [`unpin`]. If the
/// goroutine ends first, that thread ends before the goroutine can be joined.
pub fn pin() {
    sched::pin();
}

/// Undoes one [`pin`].
pub fn unpin() {
    sched::unpin();
}

/// Has the caller's next thread be a goroutine of its runtime's guest. The caller may be of any kind, or a future.
pub(crate) fn adopt_next() {
    ADOPTS_NEXT.set(true);
}

/// For a caller that is about to wait on this epoll set.
#[inline]
pub fn note_epoll_set(fd: RawFd) {
    with_lodger(|lodger| lodger.epoll_set.store(fd, Relaxed));
}

#[inline]
pub(crate) fn with_lodger(visit: impl FnOnce(&Lodger)) {
    if IS_ADOPTED.get() {
        _ = LODGER.try_with(|lodger| lodger.get().map(|lodger| visit(lodger)));
    }
}

/// Lists the calling goroutine as the guest's, until this is dropped.
struct Adopted(&'static Scheduler, u64);

impl Adopted {
    fn caller() -> Option<Self> {
        let (scheduler, id) = (context::scheduler()?, context::current().waiter().id());
        let lodger = LODGER.with(|lodger| Arc::clone(lodger.get_or_init(Arc::default)));
        lock(&scheduler.lodging.goroutines).insert(id, lodger);
        IS_ADOPTED.set(true);
        Some(Self(scheduler, id))
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        lock(&self.0.lodging.goroutines).remove(&self.1);
    }
}

/// The means to start one thread as a goroutine.
pub struct Starter {
    plan: Plan,
    /// A thread may be one of a library's pool, which outlives whoever first used it. So its runtime goes on for it,
    /// unless it is the guest's.
    ownership: Option<Ownership>,
}

impl Starter {
    /// `None` if the caller's new thread is to be a real one. `stack` gives the sizes of its stack and of the guard,
    /// unless its attributes need a real thread. The caller is neither a signal handler nor a child process.
    pub fn new(stack: impl FnOnce() -> Option<(usize, usize)>) -> Option<Self> {
        let (context, is_hosted) = (context::current(), ADOPTS_NEXT.take());
        let scheduler =
            context.scheduler().filter(|it| it.settings.intercept && it.control_blocks.is_ok())?;
        let is_wanted = match is_hosted {
            true => context.can_switch() && !Unintercepted::is_held(),
            false => scheduler.settings.intercept_threads && Call::begin(&CREATE).is_some(),
        };
        // A real thread inherits what its creator has changed of its kernel thread.
        if !is_wanted || sched::has_kept_thread() {
            return None;
        }
        let (size, _) = stack().filter(|&(_, guard)| guard <= *stack::GUARD_SIZE)?;
        let plan = Plan {
            runtime: scheduler.id,
            has_blocks: true,
            is_virtual: true,
            stack_size: settings::stack_size(size).ok()?,
            priority: Priority::Normal,
            name: None,
            children: None,
            site: Location::caller(),
        };
        let ownership = if is_hosted { None } else { Some(Ownership::share(scheduler)?) };
        Some(Self { plan, ownership })
    }

    /// Starts the goroutine, and returns true once it has called `introduce`. It then calls `run`, destroys its
    /// thread-locals, and calls `announce` and `linger`. Returns false if there is no stack for it.
    ///
    /// # Safety
    /// The last two use no thread-local that has a destructor, and `run` leaves no reference to one.
    #[allow(unsafe_code)]
    pub unsafe fn start(
        self,
        introduce: impl FnOnce() + Send + 'static,
        run: impl FnOnce() + Send + 'static,
        announce: impl FnOnce() + Send + 'static,
        linger: impl FnOnce() + Send + 'static,
    ) -> bool {
        /// Dropped unused, it tells the creator that the goroutine will never run.
        struct Creator(Ticket);
        impl Drop for Creator {
            fn drop(&mut self) {
                drop(self.0.claim(REFUSED));
            }
        }
        let (Self { plan, ownership }, heritage, wait) = (self, Heritage::of_caller(), Wait::new());
        let creator = Creator(wait.ticket());
        let (goroutine, join) = goroutine::create_owned(plan, move || {
            let _adopted = ownership.is_none().then(Adopted::caller);
            heritage.accept();
            introduce();
            drop((creator.0.claim(STARTED), creator));
            sched::yield_now(); // or the creator would wait for as long as this one computes
            run();
            // SAFETY: the caller's promise.
            unsafe { sched::end_as_thread(context::current().caller()) };
            context::current().end_signals();
            context::current().waiter().mask.store(None); // no pending signal is to resume it
            announce();
            if let Some(_ownership) = ownership {
                Ownership::end_on_other_thread(_ownership)
            }
            linger();
        });
        goroutine.leave_std_thread_to_std();
        drop(join);
        _ = sched::launch(goroutine);
        wait.park(&CREATE, None) == Some(STARTED)
    }
}

impl std::fmt::Debug for Starter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Starter").finish_non_exhaustive()
    }
}
