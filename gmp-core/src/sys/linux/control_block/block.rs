//! The life of a block: it is made, serves one virtual thread after another, and is freed.

use super::float_mode::FloatMode;
use super::layout::{ControlBlock, Header, Layout, MARK_WORD, mark};
use super::library::Library;
use super::mount::own_header;
use super::thread_id;
use super::thread_pointer::at;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

/// Set before the first block is made.
pub(super) static LIBRARY: OnceLock<Library> = OnceLock::new();

#[inline(always)]
pub(super) fn library() -> &'static Library {
    LIBRARY.get().expect("the C library has been found")
}

/// A block whose destructors have run, and which the C library's list no longer leads to.
pub(crate) struct Finished(ControlBlock);

impl ControlBlock {
    pub(super) fn new(layout: &'static Layout) -> io::Result<Self> {
        let id = thread_id::lease().ok_or_else(|| io::Error::other("every thread id is in use"))?;
        let place = layout.storage.take().inspect_err(|_| thread_id::release(id))?;
        let base = place.wrapping_add_signed(-layout.place.start);
        let (host, stack, name, stays) = Default::default();
        let header = Header { layout, host, stack, name, stays, id: id.into(), float_mode: FloatMode::new() };
        // SAFETY: the place is ours, and the offsets are within it. After a failure it is leaked, since a reader of
        // the library's list may be there.
        unsafe {
            at::<u8>(place, 0).write_bytes(0, layout.place.len());
            at::<Header>(place, 0).write(header);
            library().build(base, id).inspect_err(|_| thread_id::release(id))?;
            at::<usize>(base, MARK_WORD).write(mark());
            let mut block = Self(NonNull::new_unchecked(at(place, 0)));
            block.call(&mut || library().start_thread());
            Ok(block)
        }
    }

    /// For its next goroutine, whose stack `pthread_getattr_np` is to report.
    #[inline]
    pub(crate) fn set_stack(&mut self, stack: Range<usize>) {
        let header = self.header();
        header.float_mode.reset();
        header.stack[0].store(stack.start, Relaxed);
        header.stack[1].store(stack.end, Relaxed);
        // In a static link that call is the library's own, and reads the descriptor.
        #[cfg(target_feature = "crt-static")]
        // SAFETY: the block is ours.
        unsafe {
            library().set_stack(header.thread_pointer(), stack)
        };
    }

    /// Runs the destructors of its thread-locals and pthread keys, on the calling thread.
    pub(crate) fn finish(mut self) -> Finished {
        self.set_stack(0..0);
        // SAFETY: this is the last code to run on the block, which is on the list.
        unsafe {
            self.call(&mut || run_destructors());
            library().unlist(self.header().thread_pointer());
        }
        thread_id::release(self.header().id.load(Relaxed));
        Finished(self)
    }
}

/// Does for the caller's block what the C library does as a thread ends. A destructor may park, and come back on
/// another host. On a real thread's block this does nothing.
///
/// # Safety
/// Nothing refers to a thread-local of the block any more.
#[inline(never)]
pub(crate) unsafe fn run_destructors() {
    let Some(header) = own_header() else { return };
    // SAFETY: the caller's promise, and its own block.
    unsafe { library().end_thread(header.thread_pointer()) };
}

/// Makes the caller's block that of a new thread. It never parks, and does nothing on a real thread's block.
///
/// # Safety
/// Nothing refers to a thread-local of the block any more, and the caller has run their destructors.
#[inline(never)]
pub(crate) unsafe fn renew() {
    let Some(header) = own_header() else { return };
    header.staying(|| {
        let id = thread_id::next(header.id.load(Relaxed));
        header.id.store(id, Relaxed);
        // SAFETY: the caller's promise, and its own block.
        unsafe { library().renew(header.thread_pointer(), id) };
        header.name[0].store(0, Relaxed);
        header.float_mode.renew();
    });
}

/// Frees the blocks. If the system refuses a thread just now, they are left in place for another try.
pub(crate) fn free(blocks: &mut Vec<Finished>) {
    let Some(layout) = blocks.first().map(|block| block.0.header().layout) else { return };
    if !library().await_readers() {
        return;
    }
    let dismantle = |Finished(block): Finished| {
        // SAFETY: nothing can reach the block any more.
        unsafe { library().dismantle(block.header().thread_pointer()) };
        block.0.addr().get()
    };
    // SAFETY: as above.
    unsafe { layout.storage.give(std::mem::take(blocks).into_iter().map(dismantle).collect()) };
}
