//! Choosing a goroutine's kind, and stepping from a virtual thread's thread-locals to its M's.

use super::context;
use super::state::Scheduler;
use crate::goroutine::{Kind, slab};
use crate::scan::scrub;
use crate::virtual_thread;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Sets up gmp's own per-thread state, and returns the addresses of the thread-locals that point to it. A virtual
/// thread gets copies of those from its M, so every M calls this before it runs a goroutine.
pub(crate) fn host_words() -> [usize; 2] {
    [context::host_word(), slab::host_word()]
}

impl Scheduler {
    /// What a goroutine that is to be a virtual thread, or is not, will be.
    #[inline]
    pub(crate) fn kind(&self, is_virtual: bool) -> Kind {
        match is_virtual.then(|| self.control_blocks.get().copied().unwrap_or_else(|| self.test_blocks())) {
            None => Kind::Lean,
            Some(Ok(())) => Kind::Virtual,
            Some(Err(_)) => Kind::RealThread,
        }
    }

    #[cold]
    fn test_blocks(&self) -> Result<(), &'static str> {
        let found = match self.settings.debug.real_threads {
            true => Err("GMP_DEBUG asks for real_threads"),
            false => scrub::far_out_of_line(|| virtual_thread::support(host_words)),
        };
        _ = self.control_blocks.set(found);
        found
    }
}

/// Calls `body` with the thread-locals of the real thread underneath. Meanwhile waits block that thread.
pub(crate) fn on_host_thread<T>(body: impl FnOnce() -> T) -> T {
    let (mut body, mut result) = (Some(body), None);
    context::call_on_host(&mut || result = body.take().map(|body| catch_unwind(AssertUnwindSafe(body))));
    result.expect("`body` has been called").unwrap_or_else(|panic| resume_unwind(panic))
}
