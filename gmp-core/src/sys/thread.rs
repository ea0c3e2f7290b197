//! Facts about the calling thread, and a hook at its end.

use super::os;
use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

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

/// Starts a detached thread that calls `B::main`, without using Rust's allocator. False if the system refuses.
pub(crate) fn spawn_bare<T: Send + Sync + 'static, B: BareThread<T>>(shared: Arc<T>) -> bool {
    extern "C" fn start<T, B: BareThread<T>>(shared: *mut c_void) -> *mut c_void {
        // SAFETY: it is the reference that was given up below.
        B::main(unsafe { Arc::from_raw(shared.cast_const().cast()) });
        std::ptr::null_mut()
    }
    let shared = Arc::into_raw(shared);
    // SAFETY: the attributes are initialised before their use. Either the thread or this call takes the reference.
    unsafe {
        let (mut attributes, mut thread) = (std::mem::zeroed(), std::mem::zeroed());
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
        libc::pthread_attr_setstacksize(&mut attributes, B::STACK);
        let status = libc::pthread_create(&mut thread, &attributes, start::<T, B>, shared.cast_mut().cast());
        libc::pthread_attr_destroy(&mut attributes);
        if status != 0 {
            drop(Arc::from_raw(shared));
        }
        status == 0
    }
}

/// What a thread from [`spawn_bare`] does.
pub(crate) trait BareThread<T> {
    const STACK: usize;
    fn main(shared: Arc<T>);
}

/// Whether [`vanish`] really ends the thread.
pub(crate) const CAN_VANISH: bool = cfg!(all(target_os = "linux", target_env = "gnu"));

/// Ends the calling thread without destroying its thread-locals or freeing its memory. Where the C library
/// could not bear that, the thread sleeps for ever instead. It must be neither joined nor detached.
pub(crate) fn vanish() -> ! {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: no frame is unwound, and none is reused: glibc frees a thread's stack only once the thread has
    // passed its exit code, or is joined or detached. It keeps the thread listed, and skips it when a signal
    // cannot be sent. Only a `setuid` that another thread makes during this very call would wait for it in vain.
    unsafe {
        libc::syscall(libc::SYS_exit, 0);
    }
    loop {
        std::thread::sleep(std::time::Duration::MAX);
    }
}
