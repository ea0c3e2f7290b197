//! The primitives that the concurrency protocols are built on.
//!
//! `scripts/loom` binds `std` to the stand-ins of `model`, here as in every other file. So an atomic is modelled
//! whether it is imported from here or from `std`.

pub use std::hint::spin_loop;
pub use std::sync::atomic::{
    self, AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize, Ordering, fence,
};
pub use std::sync::{Condvar, Mutex};

mod locks;
mod unintercepted;

pub use locks::{Guard, MutexGuard, lock, read, try_lock, wait, write, yield_thread};
pub use unintercepted::Unintercepted;

pub use crate::sys::fork::abort_if_left_alone;

#[cfg(not(loom))]
pub(crate) use crate::sys::barrier::{heavy as heavy_fence, light as light_fence};
#[cfg(loom)]
pub(crate) use model::{heavy_fence, light_fence};

#[cfg(loom)]
pub mod model;

/// A value that a protocol, not the type system, keeps to one thread at a time.
#[derive(Debug, Default)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    /// Wraps `value`.
    pub const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    /// Lends a pointer to the value, for reading or writing.
    #[inline(always)]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
