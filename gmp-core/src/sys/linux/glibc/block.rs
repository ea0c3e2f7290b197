//! Making a block.

use super::float_mode::FloatMode;
use super::layout::{HEADER, Header, LAYOUT, Layout};
use super::mount::{Mount, call_opaque};
use super::thread_pointer::at;
use super::{renewal, thread_id, thread_list};
use crate::sys::arch;
use crate::sys::fork::OnlyThread;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr};

/// What `sched_getcpu` takes as a sign that it must ask the kernel.
const RSEQ_UNREGISTERED: i32 = -2;

/// The thread-locals, errno, pthread keys and identity of one virtual thread at a time. Dropping one leaks it.
pub(crate) struct ControlBlock(NonNull<Header>);

// SAFETY: what is in it is used only while a thread pointer is at it, and to that code it is one thread throughout.
unsafe impl Send for ControlBlock {}

/// Where a block is, or was.
#[derive(Clone, Copy)]
pub(crate) struct BlockHint(NonZeroUsize);

impl BlockHint {
    /// Starts loading what a switch into the block touches.
    pub(crate) fn prefetch(self) {
        let Some(layout) = LAYOUT.get() else { return };
        let base = self.0.get().wrapping_add_signed(-layout.place.start);
        arch::prefetch(self.0.get(), 1);
        for word in layout.host_words().iter().chain(&layout.moved_word).chain([&0, &layout.header_word]) {
            arch::prefetch(base.wrapping_add_signed(*word), 1);
        }
    }
}

impl ControlBlock {
    pub(super) fn new(layout: &'static Layout) -> io::Result<Self> {
        let mut block = Self::untouched(layout)?;
        block.call(&mut renewal::use_global_locale);
        Ok(block)
    }

    /// A block that no code has run on.
    pub(super) fn untouched(layout: &'static Layout) -> io::Result<Self> {
        let id = thread_id::lease().ok_or_else(|| io::Error::other("every thread id is in use"))?;
        let place = layout.storage.take().inspect_err(|_| thread_id::release(id))?;
        let (base, symbols) = (place.wrapping_add_signed(-layout.place.start), &layout.symbols);
        let (host, stack, name, stays) = Default::default();
        let header = Header { layout, host, stack, name, stays, id: id.into(), float_mode: FloatMode::new() };
        // SAFETY: the place is ours, and the offsets are within it. It is listed before the loader fills it, so
        // that no `dlopen` can miss it.
        unsafe {
            at::<u8>(place, 0).write_bytes(0, layout.place.len());
            at::<Header>(place, 0).write(header);
            layout.descriptor.write_to(base);
            at::<u32>(base, symbols.thread_id).write(id);
            let node = base.wrapping_add_signed(symbols.list_node);
            layout.list.add(node);
            if (symbols.allocate_tls)(base).is_null() {
                layout.list.remove(node); // the place is leaked, since a reader may be there
                thread_id::release(id);
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            layout.libc_locals.write_to(base);
            symbols.rseq_cpu.inspect(|&cpu| at::<i32>(base, cpu).write(RSEQ_UNREGISTERED));
            at::<usize>(base, layout.header_word).write(place);
            Ok(Self(NonNull::new_unchecked(at(place, 0))))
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
        self.header().float_mode.reset();
        self.header().stack[0].store(stack.start, Relaxed);
        self.header().stack[1].store(stack.end, Relaxed);
    }

    /// Calls `body`, which must not unwind, with this block's thread-locals.
    pub(super) fn call(&mut self, body: &mut dyn FnMut()) {
        // SAFETY: `body` is called through a function that is not inlined.
        unsafe { self.run(|| call_opaque(body)) }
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
}

impl Header {
    #[inline(always)]
    pub(super) fn thread_pointer(&self) -> usize {
        ptr::from_ref(self).addr().wrapping_add_signed(-self.layout.place.start)
    }
}

/// After a fork by a virtual thread. glibc has taken its block for the one thread that is left, and is about to
/// give the host's stack and descriptor to the next thread that starts.
#[inline(never)]
pub(super) fn keep_host(only_thread: &OnlyThread) {
    // SAFETY: the caller's own header, if it has one. By invariant 2 that names the host, whose memory is mapped.
    unsafe {
        let Some(header) = HEADER.get().as_ref() else { return };
        let (host, symbols) = (header.host.load(Relaxed), &header.layout.symbols);
        thread_list::withdraw(host.wrapping_add_signed(symbols.list_node), only_thread);
        at::<i32>(host, symbols.thread_id).write(libc::getpid());
    }
}
