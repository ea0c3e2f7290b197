//! The scheduler. `docs/architecture.md` has the map, and each row here uses only those above it.
//!
//! | file | job |
//! |---|---|
//! | `timers`, `pace`, `processor` | **P**: its timers, the rhythm of its housekeeping, and its queues |
//! | `recorder`, `machine` | **M** as other threads see it |
//! | `queues` | the run queues that all Ps share, and the order of priorities |
//! | `idle` | pairing Ps with Ms, and waking them |
//! | `test_state`, `guest`, `scheduler`, `registry` | one runtime's shared state, queueing a goroutine there, and finding it by id |
//! | `signals` | a goroutine's signal mask, and the signals that are sent to it |
//! | `host`, `context` | what a kernel thread keeps, and what the calling goroutine or thread knows of all that |
//! | `quiescence`, `fake_time`, `panics` | for tests: telling when all wait, the clock of deadlines, who has joined a panic |
//! | `crowding` | recovering from tracing-subscriber's limit on threads |
//! | `blocking` | telling sysmon of a call that may block |
//! | `pin` | keeping a goroutine on its kernel thread |
//! | `wake` | **a wake-up starts here** |
//! | `real_thread`, `life` | **a spawn starts here**, and a goroutine's life on a thread of its own or on a fiber |
//! | `park` | **a yield and a park start here**, and end in `worker::run` |
//! | `task_timer`, `shutdown`, `preempt` | futures' timers; abandoning goroutines; where a signal may switch one out |
//! | `worker` | what an M does: its loop, the search for work, and sleeping |
//! | `lifeguard`, `sysmon` | the threads that watch the Ms |

mod blocking;
#[allow(unsafe_code)]
pub(crate) mod context;
pub(crate) mod crowding;
pub(crate) mod fake_time;
pub(crate) mod guest;
#[allow(unsafe_code)]
mod host;
mod idle;
#[allow(unsafe_code)]
mod life;
pub(crate) mod lifeguard;
mod machine;
mod pace;
pub(crate) mod panics;
mod park;
mod pin;
pub(crate) mod preempt;
mod processor;
mod queues;
pub(crate) mod quiescence;
#[allow(unsafe_code)]
mod real_thread;
pub(crate) mod recorder;
pub(crate) mod registry;
mod scheduler;
pub(crate) mod shutdown;
pub(crate) mod signals;
pub(crate) mod sysmon;
mod task_timer;
pub(crate) mod test_state;
mod timers;
mod wake;
pub(crate) mod worker;

pub(crate) use blocking::announced;
pub(crate) use idle::IdleSnapshot;
pub(crate) use life::{end_as_thread, fiber_caches, launch};
pub(crate) use machine::Machine;
pub(crate) use park::{
    await_thread, block_in_std, can_spin, checkpoint, park, polling_scheduler, processor_index,
    regain_processor, yield_now, yield_point, yield_point_with_id, yield_to_others,
};
pub(crate) use pin::{has_kept_thread, keep_thread, pin, pinned, unpin};
pub(crate) use processor::Processor;
pub(crate) use scheduler::{Scheduler, on_host};
pub(crate) use task_timer::SetTimer;
pub(crate) use wake::{schedule, wake};
