//! An upgraded connection, with the waits of a socket.
//!
//! Each call polls the stream itself, under one lock. The stream keeps only one waker, so it is given one that wakes
//! every caller. So does any change of a deadline or the context. Only what must go on between calls needs a task:
//! keeping `readable` up to date, and sending what an interrupted write has left in TLS's buffer.

use super::stream::Stream;
use crate::error::timed_out;
use crate::runtime::{self, LazyTimer, earliest, lock};
use gmp_core::shim;
use gmp_sync::__private::{recv_now, send_now};
use gmp_sync::chan::{self, Receiver, Sender};
use gmp_sync::sync::{CancelWaker, Context};
use std::future::poll_fn;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::{Arc, Mutex};
use std::task::{self, Poll, Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, mem};

/// A connection that HTTP has let go of, still inside its TLS if it had any. See [`Upgrade`](super::Upgrade).
///
/// As with a `TcpStream`, one goroutine may read through a shared reference while another writes. The server's
/// timeouts no longer apply, and its shutdown waits for it only over HTTP/2, where it is a stream like any other.
///
/// ```
/// use gmp::{chan::Receiver, http::Upgraded};
/// use std::io::{self, Read, Write};
///
/// /// Sends the news until the peer leaves.
/// fn publish(mut peer: Upgraded, news: Receiver<String>) -> io::Result<()> {
///     loop {
///         gmp::select! {
///             recv(peer.readable()) -> _ => if peer.read(&mut [0; 64])? == 0 { return peer.close() },
///             recv(news) -> line => peer.write_all(line.map_err(io::Error::other)?.as_bytes())?,
///         }
///     }
/// }
/// ```
pub struct Upgraded(Arc<Shared>);

struct Shared {
    /// Locked for one poll at a time.
    state: Mutex<State>,
    waiters: Arc<Waiters>,
    /// Wakes `waiters`.
    everyone: Waker,
}

#[derive(Default)]
struct State {
    /// `None` once it is closed.
    stream: Option<Stream>,
    /// By [`Direction`].
    timeouts: [Option<Duration>; 2],
    deadlines: [Option<Instant>; 2],
    context: Option<(Context, CancelWaker)>,
    readable: Option<(Sender<()>, Receiver<()>)>,
    has_task: bool,
}

#[derive(Clone, Copy)]
enum Direction {
    Read,
    Write,
}

/// The scheduler calls this waker, so whoever has its lock must not be preempted.
#[derive(Default)]
struct Waiters(Mutex<Vec<Waker>>);

impl Waiters {
    fn add(&self, waker: &Waker) {
        let mut waiters = shim::lock(&self.0);
        if !waiters.iter().any(|listed| listed.will_wake(waker)) {
            waiters.push(waker.clone());
        }
    }
}

impl Wake for Waiters {
    fn wake(self: Arc<Self>) {
        let waiters = mem::take(&mut *shim::lock(&self.0));
        waiters.into_iter().for_each(Waker::wake);
    }
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::NotConnected, "used after close()")
}

impl State {
    /// The stream, if a call may go on.
    fn check(&mut self, direction: Direction) -> io::Result<&mut Stream> {
        let stream = self.stream.as_mut().ok_or_else(closed)?;
        if let Some(error) = self.context.as_ref().and_then(|(context, _)| context.err()) {
            return Err(error.into());
        }
        match self.deadlines[direction as usize] {
            Some(deadline) if deadline <= runtime::now() => Err(timed_out("the deadline has passed")),
            _ => Ok(stream),
        }
    }

    /// When `check` will begin to fail.
    fn end(&self, direction: Direction) -> Option<Instant> {
        earliest(self.deadlines[direction as usize], self.context.as_ref().and_then(|(it, _)| it.deadline()))
    }

    /// Has the channel of `readable` hold a message just if a read would not wait.
    fn update_readable(&mut self, everyone: &Waker) {
        if self.readable.is_none() {
            return;
        }
        let cx = &mut task::Context::from_waker(everyone);
        let would_wait =
            self.check(Direction::Read).is_ok_and(|stream| stream.poll_readable(cx).is_pending());
        match &self.readable {
            Some((_, receiver)) if would_wait => _ = recv_now(receiver),
            // One for each receiver that waits, and one for the next to come.
            Some((sender, _)) => while send_now(sender, ()) {},
            None => {}
        }
    }
}

impl Upgraded {
    pub(super) fn new(stream: Stream) -> Self {
        let (state, waiters) =
            (State { stream: Some(stream), ..State::default() }, Arc::<Waiters>::default());
        Self(Arc::new(Shared { state: Mutex::new(state), everyone: Arc::clone(&waiters).into(), waiters }))
    }

    /// Has a read fail with `TimedOut` if it waits for this long. `None`, the default, is no limit.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) {
        lock(&self.0.state).timeouts[Direction::Read as usize] = timeout;
    }

    /// Has a write fail with `TimedOut` if it waits for this long. `None`, the default, is no limit.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) {
        lock(&self.0.state).timeouts[Direction::Write as usize] = timeout;
    }

    /// From `deadline` on, every read gives `TimedOut`, parked ones included. `None` clears it.
    ///
    /// # Errors
    /// `NotConnected` after [`close`](Self::close).
    pub fn set_read_deadline(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.set_deadline(Direction::Read, deadline)
    }

    /// From `deadline` on, every write gives `TimedOut`, parked ones included. `None` clears it.
    ///
    /// # Errors
    /// `NotConnected` after [`close`](Self::close).
    pub fn set_write_deadline(&self, deadline: Option<Instant>) -> io::Result<()> {
        self.set_deadline(Direction::Write, deadline)
    }

    fn set_deadline(&self, direction: Direction, deadline: Option<Instant>) -> io::Result<()> {
        self.change(|state| {
            state.deadlines[direction as usize] = deadline;
            state.stream.as_ref().map(drop).ok_or_else(closed)
        })
    }

    /// Once `context` ends, every read and write fails, parked ones included. After `None` they work again.
    ///
    /// The error wraps the `ContextError`, and its kind is `TimedOut` for a deadline and `Other` for a cancellation.
    /// A request's own context is of no use here, since it ends with the response that grants the upgrade.
    pub fn set_context(&self, context: Option<&Context>) {
        let watched =
            context.map(|context| (context.clone(), context.wake_on_cancel(self.0.everyone.clone())));
        self.change(|state| mem::replace(&mut state.context, watched));
    }

    /// A channel for `select!`, which is ready when a read would not wait.
    ///
    /// That includes the end of the stream, an error, `close`, a passed deadline and an ended context. It may be kept,
    /// and used again after each read. If several callers read, another may get there first.
    pub fn readable(&self) -> Receiver<()> {
        let mut state = lock(&self.0.state);
        let is_new = state.readable.is_none();
        let receiver = state.readable.get_or_insert_with(|| chan::bounded(1)).1.clone();
        state.update_readable(&self.0.everyone);
        drop(state);
        if is_new {
            self.start_task();
        }
        receiver
    }

    /// Tells the peer that nothing more will be written. Reading goes on.
    pub fn shutdown(&self) -> io::Result<()> {
        self.wait_for(Direction::Write, Stream::poll_shutdown)
    }

    /// Closes it, as dropping it does. Parked and later calls give `NotConnected`. Closing again does nothing.
    pub fn close(&self) -> io::Result<()> {
        if let Some(stream) = self.change(|state| state.stream.take()) {
            stream.close();
        }
        Ok(())
    }

    /// Like [`close`](Self::close), but the peer gets `ConnectionReset` in place of the end, and may lose what it has
    /// not yet received. A tunnel passes a failure on with this.
    pub fn reset(&self) {
        if let Some(stream) = self.change(|state| state.stream.take()) {
            stream.reset();
        }
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = lock(&self.0.state);
        let result = change(&mut state);
        state.update_readable(&self.0.everyone);
        drop(state);
        self.0.everyone.wake_by_ref();
        result
    }

    fn start_task(&self) {
        if mem::replace(&mut lock(&self.0.state).has_task, true) {
            return self.0.everyone.wake_by_ref();
        }
        let (shared, mut timer) = (Arc::clone(&self.0), LazyTimer::default());
        gmp_core::spawn_future(poll_fn(move |cx| {
            shared.waiters.add(cx.waker());
            let mut state = lock(&shared.state);
            // The timer comes first, so that a deadline which it finds passed shows in the update.
            _ = timer.poll_until(cx, state.end(Direction::Read));
            state.update_readable(&shared.everyone);
            let Some(stream) = &mut state.stream else { return Poll::Ready(()) };
            _ = stream.poll_flush(&mut task::Context::from_waker(&shared.everyone));
            Poll::Pending
        }));
    }

    fn wait_for<T>(
        &self,
        direction: Direction,
        mut poll: impl FnMut(&mut Stream, &mut task::Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let Shared { state, waiters, everyone } = &*self.0;
        let (mut timer, mut timeout_at, mut caller) = (LazyTimer::default(), None, None);
        let result = runtime::block_on(poll_fn(|cx| {
            waiters.add(caller.get_or_insert_with(|| cx.waker().clone()));
            let mut state = lock(state);
            let timeout = state.timeouts[direction as usize];
            let timeout_at = *timeout_at.get_or_insert_with(|| runtime::now().checked_add(timeout?));
            let result = poll(state.check(direction)?, &mut task::Context::from_waker(everyone));
            if result.is_ready() {
                if let Direction::Read = direction {
                    state.update_readable(everyone);
                }
                return result;
            }
            let expired = timer.poll_until(cx, earliest(timeout_at, state.end(direction)));
            expired.map(|()| Err(state.check(direction).err().unwrap_or(ErrorKind::TimedOut.into())))
        }));
        shim::lock(&waiters.0).retain(|waker| !caller.as_ref().is_some_and(|caller| waker.will_wake(caller)));
        result
    }
}

impl Read for &Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        self.wait_for(Direction::Read, |stream, cx| stream.poll_read(cx, buf))
    }
}

impl Write for &Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        // TLS or h2 may keep some of it back, and a user of a socket does not expect to flush.
        let (mut taken, mut has_failed) = (None, false);
        let result = self.wait_for(Direction::Write, |stream, cx| {
            let count = match taken {
                Some(count) => count,
                None => *taken.insert(task::ready!(stream.poll_write(cx, buf))?),
            };
            let flushed = task::ready!(stream.poll_flush(cx));
            has_failed = flushed.is_err();
            Poll::Ready(flushed.map(|()| count))
        });
        match (result, taken) {
            // An error would say that nothing was written.
            (Err(error), Some(count)) if !has_failed && error.kind() != ErrorKind::NotConnected => {
                self.start_task();
                Ok(count)
            }
            (result, _) => result,
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.wait_for(Direction::Write, Stream::poll_flush)
    }
}

impl Read for Upgraded {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        (&*self).read(buf)
    }
}

impl Write for Upgraded {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        (&*self).write(buf)
    }

    fn flush(&mut self) -> io::Result<()> {
        (&*self).flush()
    }
}

impl Drop for Upgraded {
    fn drop(&mut self) {
        _ = self.close();
    }
}

impl fmt::Debug for Upgraded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgraded").finish_non_exhaustive()
    }
}
