//! Channels, select, timer channels and the async bridge.

#[path = "../support/mod.rs"]
mod support;

mod allocation;
mod basics;
mod futures;
mod grammar;
mod helpers;
mod oracle;
mod select;
mod stress;
mod timers;
