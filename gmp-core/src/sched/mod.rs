//! What a runtime's threads share, and the operations that any thread may call on it.
//! Each row uses only those above it.
//!
//! | file | job |
//! |---|---|
//! | `sysmon_link`, `deferred`, `priority_queues`, `test_state`, `state` | the shared data |
//! | `registry`, `context` | finding a runtime by its id, and the calling thread's |
//! | `virtual_threads` | choosing a goroutine's kind |
//! | `observe` | what traces get to see |
//! | `idle`, `keeper` | pairing idle Ps with idle Ms; the Ms that sleep in a shard of the poller |
//! | `quiescence`, `fake_time`, `panics` | for tests: telling when all wait, the clock of deadlines, who has joined a panic |
//! | `spinning` | waking a P for new work |
//! | `priority`, `queues` | putting a goroutine in a run queue |
//! | `timers`, `task_timers`, `blocking` | the timers of goroutines and of futures; telling sysmon of a call that may block |
//! | `wake` | **a wake-up starts here** |
//! | `real_thread` | virtual threads that have to be real ones |
//! | `spawn` | **a spawn starts here** |
//! | `park` | **a yield and a park start here**, and end in `worker::run` |
//! | `batch`, `shutdown` | queueing what the poller has woken; abandoning goroutines |

mod batch;
mod blocking;
#[allow(unsafe_code)]
pub(crate) mod context;
mod deferred;
pub(crate) mod fake_time;
mod idle;
mod keeper;
mod observe;
pub(crate) mod panics;
mod park;
mod priority;
mod priority_queues;
mod queues;
mod quiescence;
mod real_thread;
pub(crate) mod registry;
mod shutdown;
mod spawn;
mod spinning;
mod state;
mod sysmon_link;
mod task_timers;
pub(crate) mod test_state;
mod timers;
mod virtual_threads;
mod wake;

pub(crate) use blocking::announced;
pub(crate) use idle::{IdleGuard, IdleSnapshot};
pub(crate) use park::{
    can_spin, checkpoint, holds_thread, park, polling_scheduler, processor_index, yield_now, yield_point,
    yield_point_with_id,
};
pub(crate) use quiescence::Quiescent;
pub(crate) use spawn::{launch, refuse};
pub(crate) use state::Scheduler;
pub(crate) use sysmon_link::Order;
pub(crate) use task_timers::SetTimer;
pub(crate) use virtual_threads::{host_words, on_host_thread};
pub(crate) use wake::{SchedulerHost, abandon, schedule, wake};
