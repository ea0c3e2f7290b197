//! Taking the calls over.

use super::{layout, mutex, next, real_thread};

/// Runs before `main`. Until then, unless `is_possible`, and where glibc's objects are not as expected, every call here
/// is glibc's. It is possible if every library calls the program's definitions, and thread ids are known.
pub(in crate::sys) fn start(is_possible: bool) {
    next::look_up_all();
    if is_possible && layout::discover() {
        real_thread::start();
        mutex::observe_allocator();
        gmp_core::intercept::threads::enable();
    }
}
