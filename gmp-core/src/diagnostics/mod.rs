//! Seeing what goroutines are doing.
//!
//! | file | job |
//! |---|---|
//! | `backtrace` | the frames of a parked goroutine |
//! | `threads` | the frames of one that is on a thread |
//! | `inspect` | keeping a parked goroutine from resuming |
//! | `locks` | the holders of locks, and cycles of them |
//! | `census` | looking at every goroutine, and grouping those that are alike |
//! | `data`, `dump` | the census as data, and as text |
//! | `deadlock` | proving that nothing can ever run again |
//! | `overflow` | reporting a stack overflow |
//! | `stats`, `histogram` | a runtime's counters |
//! | `switches` | what `GMP_DEBUG` turns on |

mod backtrace;
mod census;
mod core_file;
pub(crate) mod data;
pub(crate) mod deadlock;
pub(crate) mod dump;
pub(crate) mod histogram;
mod inspect;
mod locks;
#[allow(unsafe_code)]
pub(crate) mod overflow;
pub(crate) mod stats;
pub(crate) mod switches;
mod threads;
pub(crate) mod trace;

use std::io::Write;

/// Writes to stderr in one piece. It may be closed, and then there is nobody to tell.
fn print(text: &str) {
    _ = std::io::stderr().write_all(text.as_bytes());
}
