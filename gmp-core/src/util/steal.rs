//! Taking from a crossbeam queue.

use crossbeam_deque::Steal;

/// Repeats a steal that lost a race: that does not mean that the queue is empty.
pub(crate) fn retry_steal<T>(mut steal: impl FnMut() -> Steal<T>) -> Option<T> {
    loop {
        match steal() {
            Steal::Retry => std::hint::spin_loop(),
            settled => return settled.success(),
        }
    }
}
