//! The life of a block: it is made, serves one virtual thread after another, and is freed.

use super::float_mode::FloatMode;
use super::layout::{Header, LAYOUT, Layout, mark};
use super::library::MARK_WORD;
use super::mount::{Mount, call_opaque, on_host, own_header};
use super::thread_id;
use super::thread_pointer::at;
use crate::sys::arch;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

/// The thread-locals, errno, pthread keys and identity of one virtual thread at a time. Dropping one leaks it.
pub(crate) struct ControlBlock(NonNull<Header>);

// SAFETY: what is in it is used only while a thread pointer is at it, and to that code it is one thread throughout.
unsafe impl Send for ControlBlock {}

/// A block whose destructors have run, and which the C library's list no longer leads to.
pub(crate) struct Finished(ControlBlock);

/// Where a block is, or was.
#[derive(Clone, Copy)]
pub(crate) struct BlockHint(NonZeroUsize);

impl BlockHint {
    /// Starts loading what a switch into the block touches.
    pub(crate) fn prefetch(self) {
        let Some(layout) = LAYOUT.get() else { return };
        let base = self.0.get().wrapping_add_signed(-layout.place.start);
        arch::prefetch(self.0.get(), 1);
        for word in layout.host_words().iter().chain(&layout.moved_word).chain([&0]) {
            arch::prefetch(base.wrapping_add_signed(*word), 1);
        }
    }
}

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
            layout.library.build(base, id).inspect_err(|_| thread_id::release(id))?;
            at::<usize>(base, MARK_WORD).write(mark());
            let mut block = Self(NonNull::new_unchecked(at(place, 0)));
            block.call(&mut || layout.library.start_thread());
            Ok(block)
        }
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: invariant 1.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(crate) fn hint(&self) -> BlockHint {
        BlockHint(self.0.addr())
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
            header.layout.library.set_stack(header.thread_pointer(), stack)
        };
    }

    /// Calls `body`, which must not unwind or switch goroutines, with this block's thread-locals.
    pub(super) fn call(&mut self, body: &mut dyn FnMut()) {
        // SAFETY: `body` is called through a function that is not inlined.
        unsafe { on_host(&mut || self.run(|| call_opaque(body))) }
    }

    /// Runs `switch` with the thread pointer at this block.
    ///
    /// # Safety
    /// `switch` neither unwinds nor uses a thread-local, except on the other side of a call that is never inlined
    /// or of a context switch. The caller is on a real thread's block, and so is `switch` as it returns.
    #[inline(never)]
    pub(crate) unsafe fn run<R>(&mut self, switch: impl FnOnce() -> R) -> R {
        // SAFETY: invariants 2 and 4, by the borrow and the caller's promise.
        unsafe {
            let mount = Mount::enter(self);
            let result = switch();
            mount.leave();
            result
        }
    }

    /// Runs the destructors of its thread-locals and pthread keys, on the calling thread.
    pub(crate) fn finish(mut self) -> Finished {
        self.set_stack(0..0);
        // SAFETY: this is the last code to run on the block, which is on the list.
        unsafe {
            self.call(&mut || run_destructors());
            self.header().layout.library.unlist(self.header().thread_pointer());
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
    unsafe { header.layout.library.end_thread(header.thread_pointer()) };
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
        unsafe { header.layout.library.renew(header.thread_pointer(), id) };
        header.name[0].store(0, Relaxed);
        header.float_mode.renew();
    });
}

/// Frees the blocks. If the system refuses a thread just now, they are left in place for another try.
pub(crate) fn free(blocks: &mut Vec<Finished>) {
    let Some(layout) = blocks.first().map(|block| block.0.header().layout) else { return };
    if !layout.library.await_readers() {
        return;
    }
    let dismantle = |Finished(block): Finished| {
        // SAFETY: nothing can reach the block any more.
        unsafe { layout.library.dismantle(block.header().thread_pointer()) };
        block.0.addr().get()
    };
    // SAFETY: as above.
    unsafe { layout.storage.give(std::mem::take(blocks).into_iter().map(dismantle).collect()) };
}
