//! Facts about the calling thread, and a hook at its end.

use super::os;
use std::ffi::c_void;
use std::sync::OnceLock;

pub(crate) use os::{ask_for_prompt_wakeups, sharpen_timers, stack_bounds};

/// Calls a function when a thread ends. Unlike a `thread_local!` destructor, it runs again if another
/// destructor sets it anew.
pub(crate) struct ExitHook {
    key: OnceLock<libc::pthread_key_t>,
    hook: unsafe extern "C" fn(*mut c_void),
}

impl ExitHook {
    pub(crate) const fn new(hook: unsafe extern "C" fn(*mut c_void)) -> Self {
        Self { key: OnceLock::new(), hook }
    }

    /// # Safety
    /// The hook can be called with `value` when this thread ends.
    pub(crate) unsafe fn set(&self, value: *mut c_void) {
        let key = *self.key.get_or_init(|| {
            let mut key = 0;
            // SAFETY: a valid out-pointer.
            let status = unsafe { libc::pthread_key_create(&mut key, Some(self.hook)) };
            assert_eq!(status, 0, "gmp: the process has no thread-specific key left");
            key
        });
        // SAFETY: the key exists, and the caller vouches for the value.
        unsafe { libc::pthread_setspecific(key, value) };
    }
}
