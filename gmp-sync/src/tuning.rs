//! Every tuning constant of this crate, with its reason.

use std::time::Duration;

/// Spin-loop hints in the first and the last round of backing off from a taken `ShortLock`. The first is about one
/// transfer of a cache line. After the last, the holder has probably been descheduled, and the thread yields to it.
pub(crate) const FIRST_BACKOFF: u32 = if cfg!(loom) { 1 } else { 4 };
pub(crate) const LAST_BACKOFF: u32 = if cfg!(loom) { 0 } else { 128 };

/// Rounds of spinning for a `Mutex` or an `RwLock`, each twice as long as the last. These first few pay even when
/// other goroutines could run, since most locks are held for less time than parking takes.
pub(crate) const EAGER_ROUNDS: u32 = 4;
/// The rounds in all, for a CPU that has nothing else to do.
pub(crate) const IDLE_ROUNDS: u32 = 7;

/// How long a waiter for a lock lets others overtake it before it asks for a hand-off. Go's mutex has the same: it is
/// long enough for hand-offs, which leave the lock idle, to be rare.
pub(crate) const STARVING_AFTER: Duration = Duration::from_millis(1);

/// How many of an `RwLock`'s readers a dump can name. Each takes a word in every `RwLock`.
pub(crate) const NAMED_READERS: usize = 4;

/// How long a receiver that would give up waits for a select that has reserved room. It is long enough for the select
/// to be scheduled on a busy machine. A limit is needed because the select's value may be waiting for the receiver.
pub(crate) const VALUE_WAIT: Duration = Duration::from_millis(50);

/// A channel's buffer of up to this many bytes is allocated whole, with the channel. That saves an allocation, and
/// wastes a page at most.
pub(crate) const WHOLE_BYTES: usize = 4096;
/// A larger buffer starts with this many bytes and grows as it fills, since most stay nearly empty.
pub(crate) const STARTING_BYTES: usize = 128;
/// A buffer of at most this many bytes never shrinks, so that ordinary bursts cost no allocations.
pub(crate) const KEPT_BYTES: usize = 64 << 10;

/// A select with up to this many arms glances at them all before it tries one. A CPU overlaps about as many misses.
pub(crate) const SMALL_SELECT: usize = 8;

/// A context keeps room for this many listeners once it has none, for the same reason.
pub(crate) const KEPT_LISTENERS: usize = 64;
