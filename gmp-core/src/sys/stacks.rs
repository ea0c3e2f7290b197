//! What corosensei needs in order to run on gmp's stacks, and what keeps unwinders out of its switches.
//!
//! corosensei's assembly has wrong unwind information for a few instructions. A profiler whose signal arrived there
//! would follow a wrong return address, and crash. So each change of stacks is protected in one of two ways:
//!
//! - Signals are blocked until the other side has arrived. That takes two system calls, and is always right.
//! - The assembly is inlined into a function that has called [`end_backtraces`]. That costs nothing, but only an
//!   optimising compiler inlines it, so [`Canary`] finds out at run time whether it has.

use super::arch;
use super::signals::Mask;
use corosensei::stack::{Stack, StackPointer};
use std::arch::asm;
use std::ops::Range;

/// A stack, as corosensei wants it described.
pub(crate) struct Bounds {
    limit: StackPointer,
    top: StackPointer,
}

impl Bounds {
    /// # Safety
    /// `range` is memory that nothing else uses while code runs on it, and has a guard below it meanwhile.
    pub(crate) unsafe fn new(range: Range<usize>) -> Self {
        let aligned = |address: usize| StackPointer::new(address & !15).expect("no stack lies at address 0");
        Self { limit: aligned(range.start), top: aligned(range.end) }
    }
}

// SAFETY: whoever made it has promised the memory and its guard, and both ends are aligned.
unsafe impl Stack for Bounds {
    fn base(&self) -> StackPointer {
        self.top
    }

    fn limit(&self) -> StackPointer {
        self.limit
    }
}

/// Calls `body`, which must not unwind, on another stack. Backtraces lead on through the caller.
pub(crate) fn call_on(stack: Bounds, body: &mut dyn FnMut()) {
    let mask = Mask::block_all();
    let mask = corosensei::on_stack(stack, || {
        mask.restore();
        body();
        Mask::block_all()
    });
    mask.restore();
}

/// Makes unwinders stop at the calling function, from here to its end. It must be that function's first statement,
/// and the function must call [`keep_unwind_information`].
#[inline(always)]
pub(crate) fn end_backtraces() {
    // SAFETY: a directive, and no instruction. Naming the link register has the prologue come first.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(".cfi_undefined rip", options(preserves_flags));
        #[cfg(target_arch = "aarch64")]
        asm!(".cfi_undefined x30", out("x30") _, options(preserves_flags));
    }
}

/// Makes a call that might unwind, so that the calling function has unwind information whatever the build's settings.
/// [`end_backtraces`] would not assemble otherwise. It belongs on a path that is seldom taken.
#[inline(always)]
pub(crate) fn keep_unwind_information() {
    extern "C-unwind" fn nothing() {}
    std::hint::black_box(nothing as extern "C-unwind" fn())();
}

/// Words a little below the stack pointer. An inlined switch leaves them alone, and a call overwrites them.
pub(crate) struct Canary(usize);

impl Canary {
    /// In words. An inlined switch pushes at most four.
    const DEPTHS: Range<usize> = 5..13;

    #[inline(always)]
    pub(crate) fn lay() -> Self {
        let here = arch::stack_pointer();
        for depth in Self::DEPTHS {
            // SAFETY: a function with assembly that may push keeps nothing below its stack pointer.
            unsafe { arch::poke(here - depth * size_of::<usize>(), !here) };
        }
        Self(here)
    }

    #[inline(always)]
    pub(crate) fn is_intact(&self) -> bool {
        // SAFETY: `lay` has written these words of the caller's stack.
        { Self::DEPTHS }.all(|depth| unsafe { arch::peek(self.0 - depth * size_of::<usize>()) } == !self.0)
    }
}
