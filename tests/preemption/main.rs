//! A goroutine that computes is switched out by a signal: the others get their turn, and it cannot tell.

#![cfg(target_os = "linux")]

#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;
#[path = "../runtime/util.rs"]
#[allow(unused, reason = "this binary uses a part")]
mod util;

mod progress;
mod unnoticed;

use gmp::{Runtime, RuntimeBuilder, VirtualThreads};

/// Runs `body` with the runtime under the watchdog, where signals can switch goroutines out.
fn with_signals(builder: RuntimeBuilder, body: impl FnOnce(&Runtime)) {
    let runtime = builder.build().unwrap();
    if runtime.stats().virtual_threads != VirtualThreads::ControlBlocks || cfg!(target_feature = "crt-static")
    {
        return support::skip("it takes control blocks, and a C library that is apart from the program");
    }
    support::watchdog(|| body(&runtime));
}

fn on(procs: usize) -> RuntimeBuilder {
    Runtime::builder().procs(procs)
}
