//! The runtime as its users see it: goroutines, stacks, the scheduler, sysmon and settings.

#[path = "../support/mod.rs"]
mod support;

mod util;

mod dropping;
mod fairness;
mod go_macro;
mod goroutines;
mod overflow;
mod panics;
mod scopes;
mod stacks;
mod sysmon;
mod timers;
