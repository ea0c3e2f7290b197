//! When a timer channel's next message is due.
//!
//! Nobody sends these messages. A receiver takes one if it is due, and otherwise parks until it will be,
//! so a timer that nobody waits for costs nothing and a reset leaves no stale tick behind.

use std::time::{Duration, Instant};

/// What follows a message.
#[derive(Clone, Copy)]
pub(super) enum Repeat {
    Never,
    /// A period later; counted from when it was taken, if its receiver came late.
    Spaced(Duration),
    /// At the next multiple of the period, which is not zero.
    OnGrid(Duration),
}

pub(super) struct Clock<T> {
    due: Option<Instant>,
    repeat: Repeat,
    /// Whether a receiver began to wait before `due`.
    awaited: bool,
    /// The identity: it proves that `T` is `Instant`.
    message: fn(Instant) -> T,
}

impl Clock<Instant> {
    pub(super) fn new(due: Option<Instant>, repeat: Repeat) -> Self {
        Self { due, repeat, awaited: false, message: |due| due }
    }
}

impl<T> Clock<T> {
    pub(super) fn is_due(&self) -> bool {
        self.due.is_some_and(|due| due <= gmp_core::now())
    }

    /// Until when a receiver should park.
    pub(super) fn await_next(&mut self) -> Option<Instant> {
        self.awaited = true;
        self.due
    }

    /// Takes the message, if it is due.
    pub(super) fn take(&mut self) -> Option<T> {
        let (due, now) = (self.due?, gmp_core::now());
        let late = now.checked_duration_since(due)?;
        self.due = match self.repeat {
            Repeat::Never => None,
            Repeat::Spaced(period) if self.awaited && late < period => due.checked_add(period),
            Repeat::Spaced(period) => now.checked_add(period),
            Repeat::OnGrid(period) => {
                // At most `late`, which is far below the 584 years that fit.
                let past_grid = Duration::from_nanos((late.as_nanos() % period.as_nanos()) as u64);
                now.checked_add(period - past_grid)
            }
        };
        self.awaited = false;
        Some((self.message)(due))
    }
}

/// The earlier of two deadlines, where `None` is never.
#[inline]
pub(super) fn earlier(a: Option<Instant>, b: Option<Instant>) -> Option<Instant> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
