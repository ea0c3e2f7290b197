//! How sysmon takes a P away from an M that is running user code.
//!
//! The M may touch its P only while it is *inside* the runtime. It goes inside several times for each
//! message, and sysmon takes a P perhaps a hundred times a second, so the M's side must be free.
//! A lock or a compare-and-swap there would cost as much as the switch itself.
//!
//! ```text
//! M, entering                         sysmon, holding `negotiation`
//!   inside = true                       asked = true
//!   light fence                         heavy fence
//!   if asked: wait for `negotiation`    if !inside: take the P
//!   use the P, if it is still there     asked = false
//! ```
//!
//! The fences pair up, so at least one side sees the other's flag. If sysmon sees `inside`, it takes
//! nothing. If the M sees `asked`, it waits until sysmon is done.
//!
//! Invariants:
//! 1. One thread, the tenant, calls [`Lease::enter`].
//! 2. The value is touched only through an [`Inside`], or in `revoke` having seen the tenant outside.

use crate::shim::Ordering::{Acquire, Relaxed, Release};
use crate::shim::{AtomicBool, Mutex, UnsafeCell, heavy_fence, light_fence, lock};
use std::ops::{Deref, DerefMut};

pub(crate) struct Lease<T> {
    inside: AtomicBool,
    asked: AtomicBool,
    value: UnsafeCell<Option<T>>,
    negotiation: Mutex<()>,
}

// SAFETY: by invariant 2 the value is with one thread at a time.
unsafe impl<T: Send> Sync for Lease<T> {}

/// The tenant was inside the runtime, or had moved on.
#[derive(Debug)]
pub(crate) struct Refused;

impl<T> Default for Lease<T> {
    fn default() -> Self {
        let flag = || AtomicBool::new(false);
        Self { inside: flag(), asked: flag(), value: UnsafeCell::new(None), negotiation: Mutex::new(()) }
    }
}

impl<T> Lease<T> {
    /// Goes inside, unless the tenant already is.
    ///
    /// # Safety
    /// Invariant 1.
    #[inline(always)]
    pub(crate) unsafe fn enter(&self) -> Option<Inside<'_, T>> {
        if self.inside.load(Relaxed) {
            return None;
        }
        self.come_in();
        Some(Inside(self, std::marker::PhantomData))
    }

    #[inline(always)]
    fn come_in(&self) {
        self.inside.store(true, Relaxed);
        light_fence();
        if self.asked.load(Acquire) {
            self.await_verdict();
        }
    }

    /// It leaves errno alone, since an M may come in while it is on a goroutine's thread-locals.
    #[cold]
    #[inline(never)]
    fn await_verdict(&self) {
        crate::sys::keeping_errno(|| drop(lock(&self.negotiation)));
    }

    /// Takes the value if the tenant is outside and `still_wanted` agrees.
    pub(crate) fn revoke(&self, still_wanted: impl FnOnce() -> bool) -> Result<Option<T>, Refused> {
        let _negotiation = lock(&self.negotiation);
        self.asked.store(true, Relaxed);
        heavy_fence();
        let outside = !self.inside.load(Acquire);
        // SAFETY: invariant 2. The tenant is outside, and if it enters now it sees `asked` and waits.
        let taken =
            (outside && still_wanted()).then(|| self.value.with_mut(|value| unsafe { (*value).take() }));
        self.asked.store(false, Release);
        taken.ok_or(Refused)
    }

    /// A hint, stale as soon as it is read.
    pub(crate) fn is_inside(&self) -> bool {
        self.inside.load(Relaxed)
    }
}

/// The tenant's stay inside the runtime. It gives the value, or `None` if there is none any more.
pub(crate) struct Inside<'a, T>(&'a Lease<T>, std::marker::PhantomData<*mut T>);

impl<T> Inside<'_, T> {
    /// Steps outside for `user_code`, which may enter again. The value may be gone afterwards.
    #[inline(always)]
    pub(crate) fn outside<R>(&mut self, user_code: impl FnOnce() -> R) -> R {
        struct ComeBack<'a, T>(&'a Lease<T>);
        impl<T> Drop for ComeBack<'_, T> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.come_in();
            }
        }
        self.0.inside.store(false, Release);
        let _come_back = ComeBack(self.0);
        user_code()
    }
}

impl<T> Deref for Inside<'_, T> {
    type Target = Option<T>;

    #[inline(always)]
    fn deref(&self) -> &Option<T> {
        // SAFETY: invariant 2; `enter` makes one `Inside` at a time, and `outside` borrows it whole.
        self.0.value.with_mut(|value| unsafe { &*value })
    }
}

impl<T> DerefMut for Inside<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Option<T> {
        // SAFETY: as in `deref`.
        self.0.value.with_mut(|value| unsafe { &mut *value })
    }
}

impl<T> Drop for Inside<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inside.store(false, Release);
    }
}
