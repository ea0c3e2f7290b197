//! Channels that time drives.

use super::clock::{Clock, Repeat};
use super::handle::{self, Options, SendHandle};
use super::receiver::Receiver;
use gmp_core::parking::deadline_after;
use std::time::{Duration, Instant};

/// A receiver that never gives a message and never disconnects, like Go's nil channel. It switches off an
/// arm of a [`select!`](crate::select!).
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// use gmp::chan::{after, never};
/// let timeout: Option<std::time::Duration> = None;
/// assert!(timeout.map_or(never(), after).try_recv().is_err());
/// ```
pub const fn never<T>() -> Receiver<T> {
    Receiver { channel: None }
}

/// A receiver that gives one message, the time at which it was due, `delay` from now. It never disconnects.
///
/// Like every timer here it needs no goroutine and no thread, and dropping it frees it at once.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// # use std::time::{Duration, Instant};
/// let due = gmp::chan::after(Duration::from_millis(1)).recv().unwrap();
/// assert!(due <= Instant::now());
/// ```
pub fn after(delay: Duration) -> Receiver<Instant> {
    deadline_after(delay).map_or(never(), at)
}

/// A receiver that gives one message, `when`, at that time. It never disconnects.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let now = std::time::Instant::now();
/// assert_eq!(gmp::chan::at(now).try_recv(), Ok(now));
/// ```
pub fn at(when: Instant) -> Receiver<Instant> {
    driven_by(Clock::new(Some(when), Repeat::Never))
}

/// A receiver that gives a message every `period`: the time at which it was due. Ticks do not pile up; when
/// one is taken late, the next is due a period after that. For a fixed rhythm use [`Ticker`].
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let period = std::time::Duration::from_millis(1);
/// let ticks: Vec<_> = gmp::chan::tick(period).iter().take(2).collect();
/// assert!(ticks[1] - ticks[0] >= period);
/// ```
pub fn tick(period: Duration) -> Receiver<Instant> {
    deadline_after(period).map_or(never(), |due| driven_by(Clock::new(Some(due), Repeat::Spaced(period))))
}

fn driven_by(clock: Clock<Instant>) -> Receiver<Instant> {
    let receiver = Receiver { channel: Some(handle::without_senders(1)) };
    set_clock(&receiver, clock);
    receiver
}

fn set_clock(receiver: &Receiver<Instant>, clock: Clock<Instant>) {
    if let Some(channel) = &receiver.channel {
        channel.lock().set_clock(clock);
    }
}

/// Like [`after`], but can be stopped and set again. Dropping it does not stop clones of its receiver.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// # use std::time::Duration;
/// let timer = gmp::chan::Timer::new(Duration::ZERO);
/// timer.stop();
/// assert!(timer.receiver().try_recv().is_err()); // no stale tick
/// timer.reset(Duration::from_millis(1));
/// timer.receiver().recv().unwrap();
/// ```
#[derive(Debug)]
pub struct Timer {
    receiver: Receiver<Instant>,
}

impl Timer {
    /// A timer that fires once, `delay` from now.
    pub fn new(delay: Duration) -> Self {
        Self { receiver: driven_by(Clock::new(deadline_after(delay), Repeat::Never)) }
    }

    /// Gives the time at which the timer was due. It never disconnects.
    pub fn receiver(&self) -> &Receiver<Instant> {
        &self.receiver
    }

    /// Stops the timer. If it has fired and nobody has received that, nobody will.
    pub fn stop(&self) {
        set_clock(&self.receiver, Clock::new(None, Repeat::Never));
    }

    /// Stops the timer, and sets it to fire `delay` from now, also for receivers already waiting.
    pub fn reset(&self, delay: Duration) {
        set_clock(&self.receiver, Clock::new(deadline_after(delay), Repeat::Never));
    }
}

/// Ticks at whole multiples of a period, as Go's does: a slow receiver misses ticks, and does not shift
/// the later ones. Dropping it does not stop clones of its receiver.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// # use std::time::Duration;
/// let ticker = gmp::chan::Ticker::new(Duration::from_secs(3600));
/// ticker.reset(Duration::from_millis(1));
/// assert_eq!(ticker.receiver().iter().take(3).count(), 3);
/// ticker.stop();
/// assert!(ticker.receiver().try_recv().is_err());
/// ```
#[derive(Debug)]
pub struct Ticker {
    receiver: Receiver<Instant>,
}

impl Ticker {
    /// A ticker whose first tick is `period` from now.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn new(period: Duration) -> Self {
        Self { receiver: driven_by(Self::clock(period)) }
    }

    /// Gives the time at which each tick was due. It never disconnects.
    pub fn receiver(&self) -> &Receiver<Instant> {
        &self.receiver
    }

    /// Stops the ticker. A tick that nobody has received is dropped.
    pub fn stop(&self) {
        set_clock(&self.receiver, Clock::new(None, Repeat::Never));
    }

    /// Stops the ticker, and starts it afresh with `period`, also for receivers already waiting.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn reset(&self, period: Duration) {
        set_clock(&self.receiver, Self::clock(period));
    }

    #[track_caller]
    fn clock(period: Duration) -> Clock<Instant> {
        assert!(!period.is_zero(), "a Ticker's period must be greater than zero");
        Clock::new(deadline_after(period), Repeat::OnGrid(period))
    }
}

/// Disconnects the receiver made with it. Dropping it does not.
pub(crate) struct Closer(SendHandle<()>);

impl std::panic::UnwindSafe for Closer {}
impl std::panic::RefUnwindSafe for Closer {}

impl Closer {
    pub(crate) fn close(&self) {
        self.0.lock().close();
    }
}

/// A receiver that gives no message, and disconnects through the [`Closer`] or at `deadline`. It and its
/// clones keep `owner` alive, which may therefore hold the closer.
pub(crate) fn close_signal(deadline: Option<Instant>, owner: impl Send + 'static) -> (Closer, Receiver<()>) {
    let hook = Some(Box::new(|| drop(owner)) as Box<_>);
    let options = Options { closes_at: deadline, outlasts_senders: true, discards: false, hook };
    let (sending, receiving) = handle::pair(0, options);
    (Closer(sending), Receiver { channel: Some(receiving) })
}
