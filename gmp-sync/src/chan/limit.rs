//! How long an operation may wait.

use gmp_core::parking;
use std::time::{Duration, Instant};

/// How long an operation may wait.
#[derive(Clone, Copy, Debug)]
pub enum WaitLimit {
    /// Not at all.
    Now,
    /// This long from when it first has to, which saves reading the clock when it never does.
    After(Duration),
    /// Until then.
    At(Instant),
    /// The caller's time is up, and it waits until then only for a value that a select has reserved room for.
    Extended(Instant),
    /// For ever.
    Never,
}

impl WaitLimit {
    /// The deadline for the next wait, or `None` if the time is up.
    #[inline(always)]
    pub(super) fn remaining(&mut self) -> Option<Option<Instant>> {
        if matches!(self, Self::Never) { Some(None) } else { self.remaining_by_clock() }
    }

    #[inline]
    fn remaining_by_clock(&mut self) -> Option<Option<Instant>> {
        match *self {
            Self::Never => Some(None),
            Self::Now | Self::After(Duration::ZERO) => None,
            Self::At(deadline) | Self::Extended(deadline) => {
                (parking::now() < deadline).then_some(Some(deadline))
            }
            Self::After(timeout) => {
                let deadline = parking::deadline_after(timeout);
                *self = deadline.map_or(Self::Never, Self::At);
                Some(deadline)
            }
        }
    }
}
