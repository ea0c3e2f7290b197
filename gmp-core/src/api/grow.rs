//! Going beyond a stack's limit.

use crate::diagnostics::overflow;
use crate::goroutine::{self, Slot};
use crate::sched::context;
use crate::stack::{self, Stack, pool};
use crate::sys::arch;
use std::io;

/// For the frames between the check and `f`.
const MARGIN: usize = 8 << 10;
const SMALLEST_SEGMENT: usize = 4 << 20;

/// Runs `f` with at least `bytes` of stack, on a new segment if the current stack has less left.
/// It works on plain threads too.
///
/// ```
/// fn depth(n: u32) -> u32 {
///     if n == 0 { 0 } else { gmp::grow(64 << 10, || 1 + depth(n - 1)) }
/// }
/// assert_eq!(gmp::spawn(|| depth(200_000)).join().unwrap(), 200_000);
/// ```
///
/// # Panics
/// If there is no address space for the segment.
#[inline]
#[track_caller]
pub fn grow<T>(bytes: usize, f: impl FnOnce() -> T) -> T {
    let (mut f, mut result) = (Some(f), None);
    call_with_room(bytes, &mut || result = f.take().map(|f| f()));
    result.expect("`f` has returned")
}

#[inline(never)]
#[track_caller]
fn call_with_room(bytes: usize, body: &mut dyn FnMut()) {
    let context = context::current();
    let slot = context.waiter();
    // SAFETY: the caller runs as `slot`.
    let known = unsafe { slot.current_segment() }.or_else(|| slot.own_stack());
    let (stack, here) = (known.unwrap_or_else(|| context.thread_stack()), arch::stack_pointer());
    let wanted = bytes.saturating_add(MARGIN);
    if stack.contains(&here) && here - stack.start >= wanted {
        return body();
    }
    let mut segment = match take_segment(wanted) {
        Ok(segment) => segment,
        Err(error) => panic!("gmp: cannot grow the stack by {bytes} bytes: {error}"),
    };
    // SAFETY: the caller runs as `slot`, and `take_segment` has guarded the segment.
    let result = unsafe { goroutine::on_segment(slot, &mut segment, body) };
    return_segment(slot, segment);
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
}

#[inline(never)]
fn take_segment(bytes: usize) -> io::Result<Stack> {
    overflow::install_handler();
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
fn return_segment(slot: &Slot, mut segment: Stack) {
    segment.scrub();
    if !segment.is_guarded() {
        // SAFETY: the segment is ours, and nothing runs on it any more.
        _ = unsafe { stack::set_temporary_guard(segment.range().start, false) };
    }
    // Without a runtime there may be no scavenger to release it later.
    if slot.runtime() == 0 { pool::release(segment) } else { pool::give([segment]) }
}
