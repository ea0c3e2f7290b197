//! The buffers and pipes that a copy borrows only while it has bytes in hand.

use crate::sys::Pipe;
use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub(super) const BUFFER_SIZE: usize = 64 << 10;

/// Pipes cost two descriptors each, and an unprivileged user's may hold 64 MiB in all.
const MAX_PIPES: usize = 64;

thread_local! {
    static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[inline(never)]
pub(super) fn take_buffer() -> Vec<u8> {
    let spare = SPARE_BUFFER.try_with(Cell::take).unwrap_or_default();
    if spare.capacity() == 0 { Vec::with_capacity(BUFFER_SIZE) } else { spare }
}

#[inline(never)]
pub(super) fn return_buffer(buffer: Vec<u8>) {
    _ = SPARE_BUFFER.try_with(|spare| spare.set(buffer));
}

/// The process's pipes. They are closed when the last copy that has carried bulk ends.
///
/// The lock is taken twice per burst, and a burst is at least a full buffer.
#[derive(Default)]
pub(super) struct Pipes(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    empty: Vec<Pipe>,
    lent: usize,
}

impl Pipes {
    /// `None` where `splice` cannot be used.
    #[inline(never)]
    pub fn shared() -> Option<Arc<Self>> {
        static SHARED: Mutex<Weak<Pipes>> = Mutex::new(Weak::new());
        if !Pipe::is_usable() {
            return None;
        }
        let mut shared = lock(&SHARED);
        let pipes = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&pipes);
        Some(pipes)
    }

    /// `None` if all are in use or no more can be made.
    #[inline(never)]
    pub fn lend(&self) -> Option<Pipe> {
        let mut stock = lock(&self.0);
        if stock.lent == MAX_PIPES {
            return None;
        }
        let pipe = stock.empty.pop().or_else(|| Pipe::new().ok())?;
        stock.lent += 1;
        Some(pipe)
    }

    /// Ends a loan. A pipe that still holds bytes must not be given back: pass `None` for it.
    #[inline(never)]
    pub fn take_back(&self, empty: Option<Pipe>) {
        let mut stock = lock(&self.0);
        stock.lent -= 1;
        stock.empty.extend(empty);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
