//! Telling AddressSanitizer of each change of stack, in builds with `--cfg gmp_asan`. Otherwise this is nothing.

use std::ops::Range;

#[cfg(gmp_asan)]
unsafe extern "C" {
    fn __sanitizer_start_switch_fiber(fake_stack: *mut usize, start: usize, len: usize);
    fn __sanitizer_finish_switch_fiber(fake_stack: usize, start: *mut usize, len: *mut usize);
    fn __asan_unpoison_memory_region(start: usize, len: usize);
}

/// A stack, as the sanitizer knows it.
#[derive(Clone, Copy)]
pub(crate) struct Fiber(#[cfg(gmp_asan)] (usize, usize));

/// The frames that the sanitizer keeps on the heap for a stack that has been left.
#[derive(Clone, Copy, Default)]
pub(crate) struct FakeStack(#[cfg(gmp_asan)] usize);

#[cfg(gmp_asan)]
impl Fiber {
    pub(crate) fn of(stack: Range<usize>) -> Self {
        Self((stack.start, stack.len()))
    }

    /// Call this just before switching to it.
    pub(crate) fn depart_for(self) -> FakeStack {
        let mut fake_stack = FakeStack(0);
        // SAFETY: a valid out-pointer. The rest is only recorded.
        unsafe { __sanitizer_start_switch_fiber(&mut fake_stack.0, self.0.0, self.0.1) };
        fake_stack
    }

    /// Call this just after a switch, with what this stack got as it was left. Returns the stack before.
    pub(crate) fn arrive(fake_stack: FakeStack) -> Self {
        let mut left = (0, 0);
        // SAFETY: valid out-pointers.
        unsafe { __sanitizer_finish_switch_fiber(fake_stack.0, &mut left.0, &mut left.1) };
        Self(left)
    }

    /// Clears the poison of the frames at its top, which never returned.
    pub(crate) fn recycle(self) {
        // SAFETY: it changes only the sanitizer's records.
        unsafe { __asan_unpoison_memory_region(self.0.0 + self.0.1 - 4096, 4096) };
    }
}

#[cfg(not(gmp_asan))]
impl Fiber {
    #[inline(always)]
    pub(crate) fn of(_: Range<usize>) -> Self {
        Self()
    }

    #[inline(always)]
    pub(crate) fn depart_for(self) -> FakeStack {
        FakeStack()
    }

    #[inline(always)]
    pub(crate) fn arrive(_: FakeStack) -> Self {
        Self()
    }

    #[inline(always)]
    pub(crate) fn recycle(self) {}
}
