//! State on the heap that a thread makes at its first use, and that lasts through the destructors of its
//! thread-locals, which may call gmp.

/// Gives each thread its own `$type`, made by `Default`. `$farewell` sees it as the thread ends.
macro_rules! per_thread {
    ($type:ty, $farewell:expr) => {
        thread_local!(static POINTER: std::cell::Cell<*const $type> = const { std::cell::Cell::new(std::ptr::null()) });

        /// This thread's value, if it has one.
        #[inline(always)]
        #[allow(unsafe_code)]
        fn peek() -> Option<&'static $type> {
            // SAFETY: it is freed only as the thread ends, and is not `Sync`, so the reference stays on this thread.
            unsafe { POINTER.get().as_ref() }
        }

        #[cold]
        #[inline(never)]
        #[allow(unsafe_code)]
        fn create() -> &'static $type {
            static FREE: $crate::sys::thread::ExitHook = $crate::sys::thread::ExitHook::new(free);
            unsafe extern "C" fn free(value: *mut std::ffi::c_void) {
                let farewell: fn(&$type) = $farewell;
                peek().into_iter().for_each(farewell);
                POINTER.set(std::ptr::null());
                // SAFETY: it is the box made below, and nothing points to it any more.
                drop(unsafe { Box::from_raw(value.cast::<$type>()) });
            }
            let value = Box::into_raw(Box::<$type>::default());
            POINTER.set(value);
            // SAFETY: `free` takes just such a box, and until then it is alive.
            unsafe {
                FREE.set(value.cast());
                &*value
            }
        }
    };
}

pub(crate) use per_thread;
