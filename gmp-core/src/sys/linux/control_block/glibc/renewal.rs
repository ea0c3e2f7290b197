//! Making a block that of a new thread again, in place.
//!
//! Static thread-locals are copied from the *model*: a block that no code ever runs on, and which the loader keeps up
//! to date like any other. Dynamic ones are freed, and the loader makes them anew at their next use.

use super::thread_pointer::at;
use super::{Library, teardown};
use crate::sys::arch::peek;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

/// What glibc's table of a thread's modules holds for one whose thread-locals are yet to be allocated.
const UNALLOCATED: usize = usize::MAX;

impl Library {
    /// The first code to run on a block.
    #[inline(never)]
    pub(in super::super) fn start_thread(&self) {
        use_global_locale();
        // If gmp's thread-locals are dynamic, this allocates them, so that a signal handler of gmp's never has to.
        thread_local!(static ANY: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });
        ANY.with(|any| _ = std::hint::black_box(any));
    }

    /// # Safety
    /// `base` is the caller's thread pointer, and nothing refers to its thread-locals any more.
    #[inline]
    pub(in super::super) unsafe fn renew(&self, base: usize, id: u32) {
        let model = self.model.load(Relaxed);
        // SAFETY: the caller's promise. What frees memory comes before the copy, since the allocator may use
        // thread-locals.
        unsafe {
            teardown::forget_keys(&self.symbols, base);
            self.close_resolver(base);
            self.renew_dynamic_locals(base);
            for stretch in &self.renewed {
                at::<u8>(base, stretch.start)
                    .copy_from_nonoverlapping(at(model, stretch.start), stretch.len());
            }
            restore_late_locals(self, model, base);
            self.relative_locals.write_to(base);
            use_global_locale();
            at::<u32>(base, self.symbols.cancel_state).write_volatile(0);
            at::<u32>(base, self.symbols.thread_id).write_volatile(id);
        }
    }

    /// The table has two words for each module, from 1 on: its thread-locals, and the allocation that holds them, if
    /// any. Its length is at -1.
    ///
    /// gmp's own module is restored in place, since gmp's code is running. Any other might be unloaded at any moment.
    ///
    /// # Safety
    /// As for [`renew`](Self::renew).
    #[inline]
    unsafe fn renew_dynamic_locals(&self, base: usize) {
        // SAFETY: the ABI puts the table's address there. Only the block's own code changes the table, which `free`
        // may do, so its address is read anew each time.
        unsafe {
            let table =
                || at::<*mut [usize; 2]>(base, if cfg!(target_arch = "x86_64") { 8 } else { 0 }).read();
            let mut own = None;
            for number in 1..table().sub(1).read()[0] + 1 {
                match table().add(number).read() {
                    [_, 0] => {}
                    [locals, _] if self.own_module.as_ref().is_some_and(|own| own.number == number) => {
                        own = Some(locals)
                    }
                    [_, allocation] => {
                        table().add(number).write([UNALLOCATED, 0]);
                        compiler_fence(SeqCst);
                        libc::free(at(allocation, 0));
                    }
                }
            }
            self.own_module.as_ref().zip(own).inspect(|(module, locals)| module.restore(*locals));
        }
    }
}

/// As a new thread does, since `setlocale` may have changed the tables since the template was taken.
fn use_global_locale() {
    // SAFETY: that is `LC_GLOBAL_LOCALE`.
    unsafe { libc::uselocale(std::ptr::without_provenance_mut(usize::MAX)) };
}

/// Restores the static thread-locals that lie beyond libc's, where `dlopen` may be writing at this very moment.
///
/// The loader writes to the model first, as that comes first on its list. So if this has overwritten a new value
/// with an old one, the next pass finds the new one in the model.
///
/// # Safety
/// As for [`Library::renew`].
#[inline]
unsafe fn restore_late_locals(library: &Library, model: usize, base: usize) {
    let late = library.symbols.late_locals();
    // SAFETY: that stretch of each block. The length is not a constant, so this is the C library's own comparison.
    while unsafe { libc::memcmp(at(model, late.start), at(base, late.start), late.len()) } != 0 {
        for word in late.clone().step_by(8) {
            // SAFETY: an aligned word of each block.
            unsafe {
                let first_value = peek(model.wrapping_add_signed(word));
                if peek(base.wrapping_add_signed(word)) != first_value {
                    at::<usize>(base, word).write_volatile(first_value);
                }
            }
        }
        fence(SeqCst);
    }
}
