//! Making a block, and moving the thread pointer to it and back.

use super::float_mode::FloatMode;
use super::layout::{HEADER, Header, LAYOUT, Layout};
use super::thread_list;
use super::thread_pointer::{self, at};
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
        let (place, id) = layout.storage.take()?;
        let (base, symbols) = (place.wrapping_add_signed(-layout.place.start), &layout.symbols);
        let (host, stack, name) = Default::default();
        // SAFETY: the place is ours, and the offsets are within it. It is listed before the loader fills it, so
        // that no `dlopen` can miss it.
        unsafe {
            at::<u8>(place, 0).write_bytes(0, layout.place.len());
            at::<Header>(place, 0).write(Header { layout, host, stack, name, float_mode: FloatMode::new() });
            layout.descriptor.write_to(base);
            at::<u32>(base, symbols.thread_id).write(id);
            let node = base.wrapping_add_signed(symbols.list_node);
            layout.list.add(node);
            if (symbols.allocate_tls)(base).is_null() {
                layout.list.remove(node); // the place is leaked, since a reader may be there
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            layout.libc_locals.write_to(base);
            symbols.rseq_cpu.inspect(|&cpu| at::<i32>(base, cpu).write(RSEQ_UNREGISTERED));
            at::<usize>(base, layout.header_word).write(place);
            let mut block = Self(NonNull::new_unchecked(at(place, 0)));
            // As a new thread does, since `setlocale` may have changed the tables since the template was taken.
            block.call(&mut || _ = libc::uselocale(ptr::without_provenance_mut(usize::MAX)));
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
        let (header, host) = (self.header(), thread_pointer::get());
        header.host.store(host, Relaxed);
        // SAFETY: invariants 2 and 4, by the borrow and the caller's promise.
        let visit = || unsafe { header.layout.visit(host, header.thread_pointer(), switch) };
        let result = header.float_mode.around(visit);
        header.host.store(0, Relaxed);
        result
    }
}

impl Header {
    #[inline(always)]
    pub(super) fn thread_pointer(&self) -> usize {
        ptr::from_ref(self).addr().wrapping_add_signed(-self.layout.place.start)
    }
}

impl Layout {
    /// # Safety
    /// The thread pointer is `from`, one of the two blocks is the other's host, and invariant 4 holds.
    #[inline(always)]
    unsafe fn visit<R>(&self, from: usize, to: usize, body: impl FnOnce() -> R) -> R {
        let go = |from: usize, to: usize| {
            // SAFETY: the caller's promise, and invariant 3.
            unsafe {
                self.host_words()
                    .iter()
                    .for_each(|&word| at::<usize>(to, word).write(at::<usize>(from, word).read()));
                if let Some(word) = self.moved_word {
                    at::<usize>(to, word).write(at::<usize>(from, word).replace(0));
                }
                thread_pointer::set(to);
            }
        };
        go(from, to);
        let result = body();
        go(to, from);
        result
    }
}

/// A panic cannot leave this, and so cannot unwind with the thread pointer in the wrong place.
#[inline(never)]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
extern "C" fn call_opaque(body: &mut dyn FnMut()) {
    body();
}

/// Whether the thread pointer is at a virtual thread's block.
///
/// A lean goroutine may call this only from a function that is never inlined, and never switches.
#[inline(always)]
pub(crate) fn is_on_block() -> bool {
    !HEADER.get().is_null()
}

/// Calls `body` with the thread-locals of the real thread. If it panics, the process aborts.
///
/// # Safety
/// `body` does not switch goroutines.
#[inline(never)]
pub(crate) unsafe fn on_host(body: &mut dyn FnMut()) {
    #[inline(never)]
    unsafe fn visit_host(header: &Header, body: &mut dyn FnMut()) {
        // SAFETY: the caller's promise. The host's own frames wait for the goroutine, so its block is free.
        unsafe {
            header.layout.visit(header.thread_pointer(), header.host.load(Relaxed), || call_opaque(body))
        }
    }
    // SAFETY: the caller's own header, if it has one, and invariant 2.
    match unsafe { HEADER.get().as_ref() } {
        // SAFETY: as above.
        Some(header) => unsafe { visit_host(header, body) },
        None => call_opaque(body),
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
