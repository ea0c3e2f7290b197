//! The levels of urgency.

/// How urgently a goroutine runs. A higher level runs first, on every P, and no level starves.
/// Goroutines do not inherit it.
///
/// ```
/// let heartbeat = gmp::Builder::new().priority(gmp::Priority::High).spawn(|| "on time")?;
/// assert_eq!(heartbeat.join().unwrap(), "on time");
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// Background work.
    Low,
    /// The default, and the fastest to schedule.
    #[default]
    Normal,
    /// Ahead of `Normal`, which it interrupts at its next yield point.
    High,
    /// Ahead of everything else.
    Max,
}

impl Priority {
    pub(crate) const LEVELS: usize = Self::Max as usize + 1;
}
