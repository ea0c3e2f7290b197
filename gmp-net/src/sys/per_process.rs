//! A static that a forked child does not share.

use gmp_core::io::Process;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

/// A value that each process makes for itself. The parent's may be locked by a thread that the child lacks.
///
/// The pointer is null or to a leaked box, so a reference to it lasts for ever.
pub(crate) struct PerProcess<T: 'static>(AtomicPtr<(Process, T)>, PhantomData<&'static T>);

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()), PhantomData)
    }

    /// The calling process's value, if it has made one. A signal handler may call this.
    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or to a leaked box.
        let (made_in, value) = unsafe { self.0.load(SeqCst).as_ref() }?;
        made_in.is_current().then_some(value)
    }

    /// Threads that race here each make a value, and all but one of those are leaked.
    pub fn get_or_init(&self, make: impl Fn() -> T) -> &'static T {
        loop {
            let seen = self.0.load(SeqCst);
            if let Some(value) = self.get() {
                return value;
            }
            _ = self.0.compare_exchange(
                seen,
                Box::into_raw(Box::new((Process::current(), make()))),
                SeqCst,
                SeqCst,
            );
        }
    }
}
