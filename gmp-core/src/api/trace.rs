//! A timeline of the scheduler, in the JSON format that Perfetto and `chrome://tracing` open.
//!
//! It has a track for each P, a slice for each run of a goroutine, arrows from waker to woken, and
//! marks for steals, hand-offs and preemptions. `GMP_DEBUG=trace=FILE` traces a whole process.
//!
//! ```
//! let path = std::env::temp_dir().join(format!("gmp-{}.json", std::process::id()));
//! let trace = gmp::trace::start(&path)?;
//! gmp::Builder::new().name("worker".into()).spawn(|| ())?.join().unwrap();
//! trace.finish()?;
//! assert!(std::fs::read_to_string(&path)?.contains("worker"));
//! # std::fs::remove_file(path)?;
//! # std::io::Result::Ok(())
//! ```

use crate::diagnostics::trace::session::{self, Session};
use crate::runtime;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

/// Starts to trace the caller's runtime, or else the default one, from whenever that starts.
///
/// To trace a `Runtime` of your own, call this inside its `run`.
///
/// # Errors
/// If the file cannot be created, or the runtime is being traced already (`AlreadyExists`).
pub fn start(path: impl AsRef<Path>) -> io::Result<Trace> {
    let path = path.as_ref();
    super::goroutine::blocking(|| session::start_for(path, runtime::current)).map(Trace)
}

/// A trace that is being taken. Dropping it ends it too, as does a normal end of the process.
#[must_use = "dropping it ends the trace"]
pub struct Trace(Arc<Session>);

impl Trace {
    /// Ends the trace, and waits until its file is complete.
    ///
    /// # Errors
    /// If any write has failed. Recording stopped at that point.
    pub fn finish(self) -> io::Result<()> {
        self.end()
    }

    /// How many events have been dropped so far, because they came faster than the file took them.
    /// The file marks each such gap, with its count.
    pub fn lost_events(&self) -> u64 {
        self.0.lost()
    }

    fn end(&self) -> io::Result<()> {
        super::goroutine::blocking(|| self.0.finish())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        _ = self.end();
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Trace").field("lost_events", &self.lost_events()).finish_non_exhaustive()
    }
}
