//! Whether control blocks work in this process. That is found out once.

use crate::sys::control_block::{self, Support};
use crate::sys::fork::OnlyThread;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

static FOUND: OnceLock<Result<Support, &'static str>> = OnceLock::new();
/// The self-test has begun.
static BEGUN: AtomicBool = AtomicBool::new(false);
/// This process was forked off in the middle of it, so it will never end.
static CUT_SHORT: AtomicBool = AtomicBool::new(false);

/// Runs the self-test if nobody has.
///
/// # Errors
/// Why goroutines must be real threads.
pub(crate) fn support() -> Result<(), &'static str> {
    let test = || {
        let support = control_block::support()?;
        if support.allocator_keeps_heaps {
            _ = writeln!(
                std::io::stderr(),
                "gmp: warning: the global allocator keeps a heap for each thread, and so for each virtual thread, \
                 which can take hundreds of KB each. Wrap it in gmp::compat::Allocator."
            );
        }
        Ok(support)
    };
    if CUT_SHORT.load(SeqCst) {
        return Err("the process was forked during the self-test");
    }
    let _unintercepted = crate::shim::Unintercepted::enter();
    BEGUN.store(true, SeqCst);
    FOUND.get_or_init(test).and_then(|support| support.renew())
}

pub(super) fn enter_child(only_thread: &OnlyThread) {
    match FOUND.get() {
        Some(Ok(support)) => support.enter_child(only_thread),
        Some(Err(_)) => {}
        None => CUT_SHORT.store(BEGUN.load(SeqCst), SeqCst),
    }
}

/// For whoever has a virtual thread or a block in hand.
pub(super) fn established() -> Support {
    FOUND.get().and_then(|found| found.ok()).expect("blocks are used only once they are known to work")
}
