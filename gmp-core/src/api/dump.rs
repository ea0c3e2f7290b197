//! Asking for a dump.

use super::grow::grow;
use crate::diagnostics::dump::Dump;
use crate::runtime::{self, RawRuntime};
use crate::sched::{self, Scheduler};

/// For reading debug information, which a small goroutine stack has no room for.
const STACK: usize = 256 << 10;

/// What every live goroutine of the caller's runtime, or else of the default one, is doing.
///
/// Nothing is stopped for it, so it works while goroutines spin or block, and each is seen at a
/// slightly different moment. It is empty before the default runtime starts.
///
/// ```
/// let dump = gmp::spawn(gmp::dump).join().unwrap();
/// assert!(dump.to_string().contains("running"));
/// ```
pub fn dump() -> Dump {
    take(runtime::current())
}

impl RawRuntime {
    /// Like [`dump`], of this runtime.
    pub fn dump(&self) -> Dump {
        take(Some(&self.scheduler))
    }
}

fn take(scheduler: Option<&Scheduler>) -> Dump {
    let scheduler = scheduler.filter(|scheduler| !crate::util::inherited::is(scheduler.id));
    (grow(STACK, || sched::announced(|| Dump::of(scheduler))), sched::checkpoint()).0
}
