//! Containers and thread helpers that know nothing of goroutines.

pub(crate) mod abort;
pub(crate) mod activity;
pub(crate) mod counter;
pub(crate) mod fd_table;
pub(crate) mod inherited;
pub(crate) mod intercepting;
pub(crate) mod latency;
pub(crate) mod mailbox;
pub(crate) mod observer;
pub(crate) mod own_thread;
pub(crate) mod per_thread;
pub(crate) mod table;
pub(crate) mod test_harness;
pub(crate) mod thread_number;
pub(crate) mod wheel;
