//! Ordinary loops, in which an optimiser keeps a thread-local's address across a yield.

use crate::probe::{shuffled, tempted_less_than, thread};
use std::cell::{Cell, RefCell};
use std::io;

/// Each thread's values belong to it. An access that shows another owner went through a cached address.
/// Not inlined, or x86-64 would reach the value through a segment register and need no address.
#[inline(never)]
fn claim(owner: &Cell<u64>) {
    if owner.get() == 0 {
        owner.set(thread());
    }
    assert_eq!(owner.get(), thread(), "used another thread's thread-local");
}

/// Repeats `stint` until the runtime has had plenty of chances to move it.
fn often(stint: fn()) {
    shuffled(8, |_| {
        while tempted_less_than(300) {
            stint();
        }
    });
}

#[test]
fn a_loop_with_a_const_thread_local_on_both_sides_of_a_yield() {
    thread_local!(static OWNER: Cell<u64> = const { Cell::new(0) });
    often(|| {
        for _ in 0..200 {
            OWNER.with(claim);
            gmp::yield_now();
            OWNER.with(claim);
        }
    });
}

#[test]
fn a_loop_with_a_lazy_thread_local_that_has_a_destructor() {
    thread_local!(static LOG: RefCell<(Cell<u64>, Vec<u32>)> = RefCell::default());
    often(|| {
        for step in 0..200 {
            LOG.with_borrow_mut(|(owner, steps)| {
                claim(owner);
                steps.push(step);
            });
            gmp::yield_now();
            LOG.with_borrow_mut(|(owner, steps)| {
                claim(owner);
                steps.pop();
            });
        }
    });
}

#[test]
fn a_loop_that_reads_errno_after_failing_calls() {
    often(|| {
        for _ in 0..200 {
            // SAFETY: neither call can succeed, and the path is a C string.
            unsafe {
                assert_eq!(libc::close(-1), -1);
                assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::EBADF));
                gmp::yield_now();
                assert_eq!(libc::access(c"".as_ptr(), libc::F_OK), -1);
                assert_eq!(io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT));
            }
        }
    });
}

#[test]
fn the_id_and_errno_are_its_own_after_each_of_a_million_yields() {
    #[cfg(target_os = "linux")]
    use libc::__errno_location as errno;
    #[cfg(target_os = "macos")]
    use libc::__error as errno;

    /// The same value, by way of a call of its own.
    #[inline(never)]
    fn errno_here() -> Option<i32> {
        io::Error::last_os_error().raw_os_error()
    }
    let stats = shuffled(10, |index| {
        let id = gmp::current().id();
        for step in 0..100_000 {
            gmp::yield_now();
            assert_eq!(gmp::current().id(), id);
            let code = (step * 10 + index) as i32;
            // SAFETY: errno is writable.
            unsafe { *errno() = code };
            assert_eq!(errno_here(), Some(code));
        }
    });
    assert!(stats.switches >= 1_000_000 && stats.migrations + stats.held_back > 0, "{stats:?}");
}
