//! Moving the thread pointer between blocks.
//!
//! A signal may come at any instruction. Its handler always finds the thread pointer at a complete block, whose
//! header names the host: a block learns its host before the pointer comes, and forgets it after the pointer has gone.

use super::layout::{ControlBlock, Header, Layout, header_at, is_block};
use super::thread_pointer::{self, at};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::compiler_fence;

/// A real thread's stay on virtual threads' blocks. It ends only with [`leave`](Self::leave).
pub(crate) struct Mount {
    header: NonNull<Header>,
    /// The real thread's own thread pointer.
    host: usize,
}

impl Mount {
    /// Moves from the real thread's block to `block`.
    ///
    /// # Safety
    /// The caller is on a real thread's block, and keeps invariant 4. `block` is mounted nowhere, and is not
    /// finished for as long as it is mounted.
    #[inline(always)]
    pub(crate) unsafe fn enter(block: &ControlBlock) -> Self {
        let (header, host) = (block.header(), thread_pointer::get());
        header.host.store(host, Relaxed);
        header.float_mode.enter();
        // SAFETY: invariants 2 and 4, by the caller's promise.
        unsafe { header.layout.go(host, header.thread_pointer()) };
        Self { header: header.into(), host }
    }

    /// Moves straight to `block`. Once this returns, another thread may mount the block that was left.
    ///
    /// # Safety
    /// The caller is the thread that entered, and keeps invariant 4. `block` is mounted nowhere else, and is not
    /// finished for as long as it is mounted.
    #[inline(always)]
    pub(crate) unsafe fn switch_to(&mut self, block: &ControlBlock) {
        // SAFETY: a mounted block is not finished.
        let (old, new) = (unsafe { self.header.as_ref() }, block.header());
        if std::ptr::eq(old, new) {
            return;
        }
        new.host.store(self.host, Relaxed);
        old.float_mode.switch_to(&new.float_mode);
        // SAFETY: invariants 2 and 4, by the caller's promise.
        unsafe { old.layout.go(old.thread_pointer(), new.thread_pointer()) };
        old.host.store(0, Relaxed);
        self.header = new.into();
    }

    /// Moves back to the real thread's block.
    ///
    /// # Safety
    /// The caller is the thread that entered, and keeps invariant 4.
    #[inline(always)]
    pub(crate) unsafe fn leave(self) {
        // SAFETY: a mounted block is not finished.
        let header = unsafe { self.header.as_ref() };
        header.float_mode.leave();
        // SAFETY: invariants 2 and 4, by the caller's promise.
        unsafe { header.layout.go(header.thread_pointer(), self.host) };
        header.host.store(0, Relaxed);
    }
}

impl ControlBlock {
    /// The reverse of [`on_host`], for a signal handler that has interrupted that. `body` must not unwind.
    ///
    /// # Safety
    /// The calling thread has this block mounted, and is on its own.
    #[inline(never)]
    pub(crate) unsafe fn revisit(&self, body: &mut dyn FnMut()) {
        let (header, host) = (self.header(), thread_pointer::get());
        // SAFETY: invariants 2 and 4, by the caller's promise and since `body` is called opaquely.
        unsafe {
            header.layout.go(host, header.thread_pointer());
            call_opaque(body);
            header.layout.go(header.thread_pointer(), host);
        }
    }

    /// Calls `body`, which must not unwind or switch goroutines, with this block's thread-locals.
    pub(super) fn call(&mut self, body: &mut dyn FnMut()) {
        #[inline(never)]
        fn visit(block: &mut ControlBlock, body: &mut dyn FnMut()) {
            // SAFETY: invariants 2 and 4, by the borrow, and since `body` is called through a function that is not
            // inlined. `on_host` has put the caller on a real thread's block.
            unsafe {
                let mount = Mount::enter(block);
                call_opaque(body);
                mount.leave();
            }
        }
        // SAFETY: `body` does not switch goroutines.
        unsafe { on_host(&mut || visit(self, body)) }
    }
}

impl Layout {
    /// Moves the thread pointer, and the host words with it.
    ///
    /// # Safety
    /// The thread pointer is `from`, both blocks have the same host or one is the other's, and invariant 4 holds.
    #[inline(always)]
    unsafe fn go(&self, from: usize, to: usize) {
        // SAFETY: the caller's promise, and invariant 3.
        unsafe {
            for &word in self.host_words() {
                at::<usize>(to, word).write(at::<usize>(from, word).read());
            }
            if let Some(word) = self.moved_word {
                at::<usize>(to, word).write(at::<usize>(from, word).replace(0));
            }
            thread_pointer::set(to);
        }
    }
}

impl Header {
    /// Has [`can_leave_host`] say no during `body`. For the block's own code.
    #[inline(always)]
    pub(super) fn staying(&self, body: impl FnOnce()) {
        let stayed = self.stays.load(Relaxed);
        self.stays.store(true, Relaxed);
        compiler_fence(SeqCst);
        body();
        compiler_fence(SeqCst);
        self.stays.store(stayed, Relaxed);
    }
}

/// A panic cannot leave this, and so cannot unwind with the thread pointer in the wrong place.
#[inline(never)]
#[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
pub(super) extern "C" fn call_opaque(body: &mut dyn FnMut()) {
    body();
}

/// The header of the block that the caller is on, unless that is a real thread's.
#[inline(always)]
pub(super) fn own_header() -> Option<&'static Header> {
    // SAFETY: a block outlives the code that runs on it.
    unsafe { header_at(thread_pointer::get()) }
}

/// Whether the thread pointer is at a virtual thread's block.
#[inline(always)]
pub(crate) fn is_on_block() -> bool {
    // SAFETY: the caller's own thread pointer.
    unsafe { is_block(thread_pointer::get()) }
}

/// Whether the code that a signal has interrupted is on a block, and could go on with another host.
///
/// Code inside the C library may be using a host word at any time, and the handler must rule that out itself.
#[inline(never)]
pub(crate) fn can_leave_host() -> bool {
    /// glibc sets this bit of the word while the kernel's `getrandom` code in the vDSO has the state.
    const RESERVED: usize = 1;
    own_header().is_some_and(|header| {
        // SAFETY: a word of the caller's own block.
        let state = |word| unsafe { at::<usize>(header.thread_pointer(), word).read_volatile() };
        !header.stays.load(Relaxed) && header.layout.moved_word.map_or(0, state) & RESERVED == 0
    })
}

/// Calls `body` with the thread-locals of the real thread. If it panics, the process aborts.
///
/// # Safety
/// `body` does not switch goroutines.
#[inline(never)]
pub(crate) unsafe fn on_host(body: &mut dyn FnMut()) {
    #[inline(never)]
    unsafe fn visit_host(header: &Header, body: &mut dyn FnMut()) {
        header.staying(|| {
            let (own, host) = (header.thread_pointer(), header.host.load(Relaxed));
            // SAFETY: the caller's promise. The host's own frames wait for the goroutine, so its block is free.
            unsafe {
                header.layout.go(own, host);
                call_opaque(body);
                header.layout.go(host, own);
            }
        });
    }
    match own_header() {
        // SAFETY: the caller's promise.
        Some(header) => unsafe { visit_host(header, body) },
        None => call_opaque(body),
    }
}
