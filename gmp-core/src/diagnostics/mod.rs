//! Seeing what goroutines are doing.
//!
//! | file | job |
//! |---|---|
//! | `backtrace` | the frames of a parked goroutine |
//! | `census` | looking at every goroutine, and grouping those that are alike |
//! | `dump` | the census as text |
//! | `deadlock` | proving that nothing can ever run again |
//! | `overflow` | reporting a stack overflow |
//! | `stats` | a runtime's counters |
//! | `switches` | what `GMP_DEBUG` turns on |

mod backtrace;
mod census;
mod core_file;
pub(crate) mod deadlock;
pub(crate) mod dump;
pub(crate) mod overflow;
pub(crate) mod stats;
pub(crate) mod switches;

use std::io::Write;

/// Writes to stderr in one piece. It may be closed, and then there is nobody to tell.
fn print(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}
