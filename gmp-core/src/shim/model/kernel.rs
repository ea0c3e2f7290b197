//! The kernel's part in sleeping: one poller with its waker and its alarm, and the hook at a thread's end.

use super::PerExecution;
use super::thread::Bell;
use super::time::{self, Duration, Instant};
use std::cell::Cell;
use std::ffi::c_void;

#[derive(Default)]
struct Poller {
    bell: Bell,
    alarm: Cell<Option<Instant>>,
    /// The bell was rung by the waker, and not just because the alarm has changed.
    woken: Cell<bool>,
}

fn poller() -> &'static Poller {
    static POLLER: PerExecution<Poller> = PerExecution::new();
    POLLER.get(Poller::default)
}

type ExitHook = unsafe extern "C" fn(*mut c_void);

/// The destructor of each pthread key.
static EXIT_HOOKS: ::std::sync::RwLock<Vec<ExitHook>> = ::std::sync::RwLock::new(Vec::new());
loom::thread_local!(static EXIT_VALUES: ::std::cell::RefCell<Vec<(usize, *mut c_void)>> = Default::default());

pub(super) fn end_thread() {
    while let Some((key, value)) = EXIT_VALUES.with(|values| values.borrow_mut().pop()) {
        let hook = EXIT_HOOKS.read().unwrap()[key];
        // SAFETY: the promise of whoever set the value.
        unsafe { hook(value) };
    }
}

pub mod mio {
    pub use ::mio::*;

    use super::{Duration, Instant, poller, time};
    use std::io::Result;

    pub struct Poll;
    pub struct Registry;
    pub struct Waker;

    impl Poll {
        pub fn new() -> Result<Self> {
            Ok(Self)
        }

        pub fn registry(&self) -> &Registry {
            &Registry
        }

        /// Takes the waker's event. With no timeout it waits for that or for the alarm, to which the time jumps.
        pub fn poll(&mut self, _: &mut Events, timeout: Option<Duration>) -> Result<()> {
            let (poller, mut over) = (poller(), false);
            while !over {
                poller.bell.wait_unless(|| {
                    let rings = || poller.alarm.take().map(|alarm| time::pass(alarm - Instant::now()));
                    over = timeout.is_some() || rings().is_some();
                    over
                });
                over |= poller.woken.take() || timeout.is_some();
            }
            Ok(())
        }

        pub fn as_raw_fd(&self) -> std::os::fd::RawFd {
            -1
        }
    }

    impl Registry {
        pub fn try_clone(&self) -> Result<Self> {
            Ok(Self)
        }

        pub fn register<S>(&self, _: &mut S, _: Token, _: Interest) -> Result<()> {
            Ok(())
        }

        pub fn reregister<S>(&self, _: &mut S, _: Token, _: Interest) -> Result<()> {
            Ok(())
        }

        pub fn deregister<S>(&self, _: &mut S) -> Result<()> {
            Ok(())
        }
    }

    impl Waker {
        pub fn new(_: &Registry, _: Token) -> Result<Self> {
            Ok(Self)
        }

        pub fn wake(&self) -> Result<()> {
            poller().bell.ring();
            poller().woken.set(true);
            Ok(())
        }
    }
}

#[allow(clippy::missing_safety_doc)]
pub mod libc {
    pub use ::libc::*;

    use super::{Duration, EXIT_HOOKS, EXIT_VALUES, Instant, poller};

    pub unsafe fn timerfd_settime(_: c_int, _: c_int, setting: &itimerspec, _: *mut itimerspec) -> c_int {
        let after = Duration::new(setting.it_value.tv_sec as u64, setting.it_value.tv_nsec as u32);
        poller().bell.ring();
        poller().alarm.set((!after.is_zero()).then(|| Instant::now() + after));
        0
    }

    pub unsafe fn pthread_key_create(
        key: *mut pthread_key_t,
        hook: Option<unsafe extern "C" fn(*mut c_void)>,
    ) -> c_int {
        let mut hooks = EXIT_HOOKS.write().unwrap();
        // SAFETY: the caller passes a valid pointer.
        unsafe { key.write(hooks.len() as pthread_key_t) };
        hooks.push(hook.expect("a hook"));
        0
    }

    pub unsafe fn pthread_setspecific(key: pthread_key_t, value: *mut c_void) -> c_int {
        EXIT_VALUES.with(|values| values.borrow_mut().push((key as usize, value)));
        0
    }
}
