//! The runtime's own per-thread state, kept so that no thread-local's address reaches a goroutine's stack.
//!
//! A goroutine can change threads at any switch, and the compiler assumes that a function cannot. And
//! even an address that is merely left behind in a dead frame can bind a goroutine to its thread. So
//! the state is on the heap, the thread-local holds only a pointer, and only functions that are never
//! inlined read it.
//!
//! Invariant: a reference to such state is not used after a call that may switch goroutines.

/// Gives each thread its own `$type`, made by `Default`. `$farewell` sees it as the thread ends.
macro_rules! per_thread {
    ($type:ty, $farewell:expr) => {
        thread_local!(static POINTER: std::cell::Cell<*const $type> = const { std::cell::Cell::new(std::ptr::null()) });

        /// This thread's value, if it has one. Only for functions that are never inlined, and never switch.
        #[inline(always)]
        #[allow(unsafe_code)]
        fn peek() -> Option<&'static $type> {
            let pointer = POINTER.get();
            if cfg!(debug_assertions) {
                $crate::sys::arch::scrub::<512>(); // unoptimised, `get` is calls that pass the address around
            }
            // SAFETY: it is freed only as the thread ends, and by the invariant stays on this thread.
            unsafe { pointer.as_ref() }
        }

        /// Sets this thread's value up, and returns the address of the pointer to it. If that is among
        /// `sched::host_words`, a virtual thread uses its M's value, and otherwise gets one of its own.
        #[allow(dead_code, reason = "not every value is shared with virtual threads")]
        #[inline(never)]
        pub(crate) fn host_word() -> usize {
            peek().unwrap_or_else(create);
            POINTER.with(|pointer| pointer.as_ptr().addr())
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
            let value = unsafe {
                FREE.set(value.cast());
                &*value
            };
            $crate::sys::arch::scrub::<2048>();
            value
        }
    };
}

pub(crate) use per_thread;
