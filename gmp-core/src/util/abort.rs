//! Stopping an unwind that would free what others still use.

/// Held while others use the caller's frames: a node in a wait list, a message's slot, or what a scope lends. No user
/// code runs meanwhile, so an unwind is a bug in gmp, and going on would leave them dangling pointers.
#[derive(Debug)]
#[must_use]
pub struct AbortOnUnwind;

impl AbortOnUnwind {
    /// For when nobody uses the frames any more.
    #[inline]
    pub fn defuse(self) {
        std::mem::forget(self);
    }
}

impl Drop for AbortOnUnwind {
    #[cold]
    fn drop(&mut self) {
        use std::io::Write;
        _ = writeln!(
            std::io::stderr(),
            "gmp: a panic interrupted a wait whose stack is still in use; aborting"
        );
        std::process::abort();
    }
}
