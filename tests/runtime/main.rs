//! The runtime as its users see it: goroutines, stacks, the scheduler, sysmon and settings.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

mod util;

mod bursts;
mod cpus;
mod done;
mod dropping;
mod exhaustion;
mod fairness;
mod futures;
mod go_macro;
mod goroutines;
mod idle;
mod lending;
mod overflow;
mod panics;
mod priorities;
mod resizing;
mod runtimes;
mod scopes;
mod settings;
mod stacks;
mod stalls;
mod stats;
mod sysmon;
mod timers;
