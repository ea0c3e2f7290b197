//! M: one of the runtime's threads, as data. What it does is in `worker`.

mod record;
pub(crate) mod recorder;

pub(crate) use record::{Grant, Held, Machine, ThreadState};
