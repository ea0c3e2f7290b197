//! Whose thread-locals a goroutine uses.

/// How a goroutine is run. To users, the last two are both virtual threads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// It uses those of the M that it happens to run on.
    #[default]
    Lean,
    /// It has a control block, which goes with it from M to M.
    Virtual,
    /// It has a thread to itself, and no P.
    RealThread,
}
