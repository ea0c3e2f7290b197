//! Making a block that of a new thread again, in place.
//!
//! Static thread-locals are copied from the *model*: a block that no code ever runs on, and which the loader keeps up
//! to date like any other. Dynamic ones are freed, and the loader makes them anew at their next use.

use super::layout::Layout;
use super::mount::own_header;
use super::thread_pointer::at;
use super::{teardown, thread_id};
use crate::sys::arch::peek;
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{compiler_fence, fence};

/// What glibc's table of a thread's modules holds for one whose thread-locals are yet to be allocated.
const UNALLOCATED: usize = usize::MAX;

/// Makes the caller's block that of a new thread. It never parks, and does nothing on a real thread's block.
///
/// # Safety
/// Nothing refers to a thread-local of the block any more, and the caller has run their destructors.
#[inline(never)]
pub(crate) unsafe fn renew() {
    let Some(header) = own_header() else { return };
    let (layout, base) = (header.layout, header.thread_pointer());
    let symbols = &layout.symbols;
    // SAFETY: the caller's promise, and words of its own block. What frees memory comes before the copy, since the
    // allocator may use thread-locals.
    header.staying(|| unsafe {
        teardown::forget_keys(symbols, base);
        teardown::close_resolver(symbols, base);
        free_dynamic_locals(base);
        let model = layout.model.load(Relaxed);
        for stretch in &layout.renewed {
            at::<u8>(base, stretch.start).copy_from_nonoverlapping(at(model, stretch.start), stretch.len());
        }
        restore_late_locals(layout, model, base);
        layout.libc_locals.write_relative_to(base);
        use_global_locale();
        at::<u32>(base, symbols.cancel_state).write_volatile(0);
        header.id.store(thread_id::next(header.id.load(Relaxed)), Relaxed);
        at::<u32>(base, symbols.thread_id).write_volatile(header.id.load(Relaxed));
        header.name[0].store(0, Relaxed);
        header.float_mode.renew();
    });
}

/// As a new thread does, since `setlocale` may have changed the tables since the template was taken.
pub(super) fn use_global_locale() {
    // SAFETY: that is `LC_GLOBAL_LOCALE`.
    unsafe { libc::uselocale(std::ptr::without_provenance_mut(usize::MAX)) };
}

/// `whole`, but for the words at the offsets `kept`.
pub(super) fn stretches(whole: Range<isize>, mut kept: Vec<isize>) -> Vec<Range<isize>> {
    kept.retain(|word| whole.contains(word));
    kept.sort_unstable();
    let starts = [whole.start].into_iter().chain(kept.iter().map(|word| word + 8));
    let ends = kept.iter().copied().chain([whole.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|stretch| !stretch.is_empty()).collect()
}

/// Restores the static thread-locals that lie beyond libc's, where `dlopen` may be writing at this very moment.
///
/// The loader writes to the model first, as that comes first on its list. So if this has overwritten a new value
/// with an old one, the next pass finds the new one in the model.
///
/// # Safety
/// As for [`renew`].
unsafe fn restore_late_locals(layout: &Layout, model: usize, base: usize) {
    loop {
        let mut has_written = false;
        for word in layout.symbols.late_locals().step_by(8) {
            // SAFETY: an aligned word of each block.
            unsafe {
                let first_value = peek(model.wrapping_add_signed(word));
                if peek(base.wrapping_add_signed(word)) != first_value && !layout.is_kept(word) {
                    at::<usize>(base, word).write_volatile(first_value);
                    has_written = true;
                }
            }
        }
        if !has_written {
            return;
        }
        fence(SeqCst);
    }
}

/// The table has two words for each module, from 1 on: its thread-locals, and the allocation that holds them, if any.
/// Its length is at -1.
///
/// # Safety
/// As for [`renew`].
unsafe fn free_dynamic_locals(base: usize) {
    // SAFETY: the ABI puts the table's address there. Only the block's own code changes the table, which `free` may
    // do, so its address is read anew each time.
    unsafe {
        let table = || at::<*mut [usize; 2]>(base, if cfg!(target_arch = "x86_64") { 8 } else { 0 }).read();
        for module in 1..=table().sub(1).read()[0] {
            let [_, allocation] = table().add(module).read();
            if allocation != 0 {
                table().add(module).write([UNALLOCATED, 0]);
                compiler_fence(SeqCst);
                libc::free(at(allocation, 0));
            }
        }
    }
}
