//! Channels, select, timer channels and the async bridge.

#[path = "../support/mod.rs"]
mod support;

#[path = "../support/stall.rs"]
mod stall;

mod allocation;
mod atomic;
mod basics;
mod futures;
mod grammar;
mod helpers;
mod oracle;
mod select;
mod stalled;
mod stress;
mod timers;
