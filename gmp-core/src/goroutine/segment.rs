//! The further stacks that `grow` chains to the caller's own.

use super::caller::Caller;
use super::slot::{Segment, Slot};
use crate::stack::{self, GUARD_SIZE, Stack, pool};
use crate::sys::arch;
use crate::sys::stacks::{self, Bounds};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::{io, ptr, thread};

const SMALLEST_SEGMENT: usize = 4 << 20;

impl Caller {
    /// Runs `body` on a segment of at least `bytes`, and returns its panic if it has one.
    pub(crate) fn on_new_segment(
        self,
        bytes: usize,
        body: &mut dyn FnMut(),
    ) -> io::Result<thread::Result<()>> {
        let (slot, stack) = (self.slot(), take_segment(bytes)?);
        let segment = Segment {
            range: stack.range(),
            outer_frames: arch::stack_pointer(),
            outer: slot.segment.load(Relaxed),
        };
        let mut result = Ok(());
        let mut linked = || {
            slot.segment.store(ptr::from_ref(&segment).cast_mut(), Relaxed);
            result = catch_unwind(AssertUnwindSafe(&mut *body));
            slot.segment.store(segment.outer, Relaxed);
        };
        // SAFETY: the stack is ours, and `take_segment` has guarded it.
        stacks::call_on(unsafe { Bounds::new(stack.range()) }, &mut linked);
        return_segment(slot, stack);
        Ok(result)
    }

    /// The innermost segment.
    pub(crate) fn current_segment(self) -> Option<Range<usize>> {
        // SAFETY: `on_new_segment` unlinks a segment before its frame ends.
        unsafe { self.slot().segment.load(Relaxed).as_ref() }.map(|segment| segment.range.clone())
    }

    /// Shows `visit` each segment, innermost first, and where the frames outside it begin.
    pub(crate) fn for_each_segment(self, mut visit: impl FnMut(Range<usize>, usize)) {
        let mut next = self.slot().segment.load(Relaxed);
        // SAFETY: as above, and the frames of all these segments are outside this call.
        while let Some(segment) = unsafe { next.as_ref() } {
            visit(segment.range.clone(), segment.outer_frames);
            next = segment.outer;
        }
    }

    /// The size of the stack or segment whose guard contains `address`, and whether it is a segment.
    pub(crate) fn overflowed_at(self, address: usize) -> Option<(usize, bool)> {
        let guards = |limit: usize| (limit.saturating_sub(*GUARD_SIZE)..limit).contains(&address);
        match self.current_segment() {
            Some(segment) if guards(segment.start) => Some((segment.len() & !0xffff, true)),
            _ => guards(self.slot().stack_limit()).then(|| (self.slot().stack_size(), false)),
        }
    }
}

#[inline(never)]
fn take_segment(bytes: usize) -> io::Result<Stack> {
    // Powers of two keep the pools few. The excess is never touched.
    let size = bytes.max(SMALLEST_SEGMENT).checked_next_power_of_two().filter(|&size| size < 1 << 47);
    let segment = pool::take(size.ok_or(io::ErrorKind::OutOfMemory)?, 0, &mut Vec::new())?;
    let limit = segment.range().start;
    let guard = || match segment.is_guarded() {
        true => Ok(()),
        // SAFETY: the segment is ours.
        false => unsafe { stack::set_temporary_guard(limit, true) },
    };
    if let Err(error) = segment.commit_below(limit).and_then(|()| guard()) {
        pool::release(segment);
        return Err(error);
    }
    Ok(segment)
}

#[inline(never)]
fn return_segment(slot: &Slot, segment: Stack) {
    if !segment.is_guarded() {
        // SAFETY: the segment is ours, and nothing runs on it any more.
        _ = unsafe { stack::set_temporary_guard(segment.range().start, false) };
    }
    // Without a runtime there may be no scavenger to release it later.
    if slot.runtime() == 0 {
        pool::release(segment)
    } else {
        pool::give([segment])
    }
    // LLVM would merge the epilogues of two tail calls, and leave one instruction with wrong unwind information.
    std::hint::black_box(());
}
