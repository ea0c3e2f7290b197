//! Turning what the scheduler has recorded into a trace file.
//!
//! | file | job |
//! |---|---|
//! | `file` | a JSON array that can be read at any moment |
//! | `timeline` | one runtime's events as slices, arrows and marks |
//! | `session` | the thread that carries events from the buffers to the file |

mod file;
pub(crate) mod session;
mod timeline;
