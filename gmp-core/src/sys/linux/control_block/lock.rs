//! Taking this folder's locks. `shim::lock` rests on this folder, and so cannot be used in it.

use std::sync::{Mutex, MutexGuard, PoisonError};

#[expect(clippy::disallowed_methods, reason = "the callers are real threads, or hold an `Unintercepted`")]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
