//! Going beyond a stack's limit.

use crate::diagnostics::overflow;
use crate::sched::context;
use crate::sys::arch;

/// For the frames between the check and `f`.
const MARGIN: usize = 8 << 10;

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
    let caller = context::current().caller();
    let known = caller.current_segment().or_else(|| caller.slot().own_stack());
    let (stack, here) =
        (known.unwrap_or_else(|| context::with_host(context::Host::stack)), arch::stack_pointer());
    let wanted = bytes.saturating_add(MARGIN);
    if stack.contains(&here) && here - stack.start >= wanted {
        return body();
    }
    overflow::install_handler();
    match caller.on_new_segment(wanted, body) {
        Ok(result) => result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Err(error) => panic!("gmp: cannot grow the stack by {bytes} bytes: {error}"),
    }
}
