//! The id by which glibc's locks know their owner. A goroutine has its own, which the kernel does not know.

use libc::c_int;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Where a thread's descriptor has it. It is 0 if that is not known.
static OFFSET: AtomicUsize = AtomicUsize::new(0);

/// Runs before `main`. Returns whether [`own`] works, as it does from glibc 2.34 on.
pub(super) fn discover() -> bool {
    // SAFETY: glibc describes the field to debuggers in three numbers: its bits, its count and its offset.
    unsafe {
        let field = libc::dlsym(libc::RTLD_NEXT, c"_thread_db_pthread_tid".as_ptr()).cast::<[u32; 3]>();
        libc::dlerror(); // a failure is not the program's
        let Some(&[.., offset]) = field.as_ref() else { return false };
        OFFSET.store(offset as usize, Relaxed);
        i64::from(own()) == libc::syscall(libc::SYS_gettid)
    }
}

/// The caller's. It means something only once [`discover`] has succeeded.
#[inline(always)]
pub(super) fn own() -> c_int {
    // SAFETY: a `pthread_t` is the address of the descriptor.
    unsafe { ((libc::pthread_self() as usize + OFFSET.load(Relaxed)) as *const c_int).read() }
}
