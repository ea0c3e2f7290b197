//! Stacks that are committed as they grow, for hosts that charge a writable page whether it is touched or not.
//!
//! ```text
//!  … │ guard │ inaccessible …  ◀── grows │ committed │ …
//!            ▲ limit                                 ▲ top
//! ```
//!
//! A fault in the inaccessible part commits more. The kernel raises none for a system call's buffer, but the call
//! instruction before it has already touched the stack below that buffer.

use super::layout::{Guard, PAGE, Stack};
use super::mappings;
use crate::sys::fault::{self, Fault};
use crate::sys::memory;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// What such a stack starts with, and the least that it grows by.
pub(super) const STEP: usize = 64 << 10;
/// The most that the kernel pushes for a signal.
pub(crate) const SIGNAL_FRAME: usize = 16 << 10;

static IN_USE: AtomicBool = AtomicBool::new(false);

fn explain(error: io::Error) -> io::Error {
    let message = format!("no memory can be committed to a stack (strict overcommit, or ulimit -d): {error}");
    io::Error::new(error.kind(), message)
}

impl Stack {
    /// Makes the top usable, if nothing is.
    pub(super) fn commit_top(&mut self) -> io::Result<()> {
        if self.guard == Guard::UNCOMMITTED {
            mappings::take_for_growing_stack()?;
            IN_USE.store(true, Relaxed);
            // SAFETY: by the invariant.
            unsafe { commit(self.range(), self.range().end) }
                .map_err(explain)
                .inspect_err(|_| mappings::give_back())?;
            self.guard = Guard::GROWING;
        }
        Ok(())
    }

    /// Makes it usable some way below `address`, for code whose faults would not be traced to this stack.
    pub(crate) fn commit_below(&self, address: usize) -> io::Result<()> {
        if self.guard == Guard::GROWING {
            // SAFETY: by the invariant.
            unsafe { commit(self.range(), address) }.map_err(explain)
        } else {
            Ok(())
        }
    }
}

/// Commits `stack` from its top down to some way below `address`.
unsafe fn commit(stack: Range<usize>, address: usize) -> io::Result<()> {
    let address = address.clamp(stack.start, stack.end);
    let start = address.saturating_sub(STEP.max((stack.end - address) / 4)).max(stack.start);
    // SAFETY: the caller's promise that it is a stack's range.
    unsafe { memory::protect(&(start - start % *PAGE..stack.end.next_multiple_of(*PAGE)), false) }
}

/// Commits more of `stack` if that is what `fault` asks for, and returns whether it did. For a signal handler.
///
/// # Safety
/// `stack` begins at the limit of the stack that the faulting thread runs on, and ends within it.
pub(crate) unsafe fn commit_for(fault: Fault, stack: Range<usize>) -> bool {
    let is_wanted = |address| IN_USE.load(Relaxed) && stack.contains(&address);
    let address = match fault {
        Fault::Access(address) if is_wanted(address) => address,
        // The signal that did not fit is lost, but the goroutine can go on.
        Fault::Unexplained { stack_pointer } if is_wanted(stack_pointer) => {
            let address = stack_pointer - SIGNAL_FRAME;
            // SAFETY: it lies below the live frames of this stack.
            if address < stack.start || !unsafe { memory::is_inaccessible(address) } {
                return false;
            }
            address
        }
        _ => return false,
    };
    // SAFETY: the caller's promise.
    if unsafe { commit(stack, address) }.is_err() {
        fault::abort_with(format_args!(
            "a stack cannot grow: no more memory can be committed (strict overcommit, or ulimit -d)"
        ));
    }
    true
}
