//! How a copy ends, so that each peer sees what it would on a direct connection.
//!
//! | what happens to one connection | what the other peer gets |
//! |---|---|
//! | its stream ends | the end of the stream; the opposite direction goes on |
//! | it is reset, or times out | all that had arrived, and then a reset |
//! | its peer has closed, so a write fails | all that had arrived, the end of the stream, and a reset for its writes |
//!
//! A reset discards what the kernel has yet to deliver, so it waits until the peer has acknowledged everything. No
//! event tells of that, so the direction that first met the error asks at growing intervals. Meanwhile it throws away
//! what that peer sends: one that is blocked in a write may not read until the write is over.
//!
//! Where the system does not tell what has been acknowledged, the stream is ended instead, and the peer is given time to
//! end its own. Closing a socket that has unread bytes would reset it.

use super::pump::{self, Failure, Pump};
use super::side::{Activity, Input, Side, is_broken};
use crate::descriptor::Stream;
use crate::tuning::{DELIVERY_TIMEOUT, FIRST_DELIVERY_INTERVAL, MAX_DELIVERY_INTERVAL};
use crate::{clock, sys};
use gmp_core::io::Direction;
use gmp_core::shim::{Mutex, lock};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

#[derive(Default)]
pub(super) struct Ending {
    error: Mutex<Option<io::Error>>,
    /// One direction has taken on `deliver_and_reset`.
    is_delivering: AtomicBool,
    /// Both sockets are shut down, or about to be. Later errors only follow from that.
    is_over: AtomicBool,
}

impl Ending {
    /// Runs one direction to its end.
    pub fn copy(&self, from: &Side<'_, impl Stream>, to: &Side<'_, impl Stream>, activity: &Activity) {
        let result = Pump::new(from, to, activity).run();
        let was_reset =
            result.is_ok() && from.write_error().is_some_and(|kind| kind != ErrorKind::BrokenPipe);
        match result.and_then(|()| if was_reset { Ok(()) } else { pass_end_on(to) }) {
            // The direction that wrote has that error, and sees to the rest.
            Ok(()) if was_reset => from.set_input(Input::Cut),
            Ok(()) => from.set_input(Input::Ended),
            Err(Failure::Source(error)) if is_broken(&error) => {
                from.set_input(Input::Cut);
                self.deliver_and_reset(error, from, to);
            }
            Err(Failure::Sink(error)) if is_broken(&error) && !to.was_shut_down_here() => {
                from.set_input(Input::Cut);
                self.deliver_and_reset(error, to, from);
            }
            Err(Failure::Source(error) | Failure::Sink(error)) => self.stop(error, from, to),
        }
    }

    /// Ends both directions at once, for a reason on this side: `close`, a deadline or a timeout.
    pub fn stop(&self, error: io::Error, a: &Side<'_, impl Stream>, b: &Side<'_, impl Stream>) {
        self.note(error);
        if !self.is_over.swap(true, SeqCst) {
            _ = (a.shut_down(Shutdown::Both), b.shut_down(Shutdown::Both));
        }
    }

    pub fn take_error(&self) -> Option<io::Error> {
        lock(&self.error).take()
    }

    /// Keeps the first error. A reset explains more than the `BrokenPipe` that it gives the next write.
    fn note(&self, error: io::Error) {
        let mut first = lock(&self.error);
        let explains = |first: &io::Error| first.kind() == ErrorKind::BrokenPipe && is_broken(&error);
        if !self.is_over.load(SeqCst) && first.as_ref().is_none_or(explains) {
            *first = Some(error);
        }
    }

    fn deliver_and_reset(
        &self,
        error: io::Error,
        broken: &Side<'_, impl Stream>,
        other: &Side<'_, impl Stream>,
    ) {
        self.note(error);
        if self.is_delivering.swap(true, SeqCst) {
            return;
        }
        let needs_reset = self.deliver(broken, other);
        if self.is_over.swap(true, SeqCst) {
            return;
        }
        // Where no byte has been sent either way, no stream is cut short, and the connection just ends.
        let has_carried = broken.copied() + other.copied() > 0 || broken.write_error().is_some();
        if !(needs_reset && has_carried && other.socket.with(|_| sys::reset(other.socket.fd())).is_ok()) {
            _ = other.shut_down(Shutdown::Both);
        }
        _ = broken.shut_down(Shutdown::Both);
    }

    /// Waits until `other`'s peer has all that came from `broken`, or will not get it. Returns false if that peer has
    /// seen both streams end, and has nothing to learn from a reset.
    fn deliver<D: Stream>(&self, broken: &Side<'_, impl Stream>, other: &Side<'_, D>) -> bool {
        let (mut interval, mut peer_has_ended) = (FIRST_DELIVERY_INTERVAL, false);
        let (mut progress, mut give_up_at) = (None, None);
        while !self.is_over.load(SeqCst) {
            let input = broken.input();
            if input == Input::Ended && peer_has_ended {
                return false;
            }
            let unacknowledged = if D::IS_TCP { sys::unacknowledged(other.socket.fd()) } else { Some(0) };
            match unacknowledged {
                _ if input == Input::Flowing => {}
                Some(1..) => {}
                None if !peer_has_ended && broken.copied() > 0 => _ = other.shut_down(Shutdown::Write),
                _ => break,
            }
            // A Unix peer that has only shut down its reading may send for as long as it likes.
            let now = Some((broken.copied(), unacknowledged));
            if std::mem::replace(&mut progress, now) != now
                || !sys::has_event(broken.socket.fd(), libc::POLLHUP)
            {
                give_up_at = clock::after(DELIVERY_TIMEOUT);
            } else if clock::has_passed(give_up_at) {
                break;
            }
            match discard(other, &mut peer_has_ended, interval) {
                Ok(()) => interval = (interval * 2).min(MAX_DELIVERY_INTERVAL),
                Err(_) => break,
            }
        }
        true
    }
}

/// Spends up to `interval` getting rid of what `side`'s peer sends.
fn discard<T: Stream>(side: &Side<'_, T>, peer_has_ended: &mut bool, interval: Duration) -> io::Result<()> {
    if *peer_has_ended {
        gmp_core::sleep(interval);
        return side.socket.gate().check(Direction::Write);
    }
    if !T::IS_TCP {
        // This fails a Unix peer's writes, and leaves its reads alone.
        side.shut_down(Shutdown::Read)?;
    }
    match pump::receive(side.socket, clock::after(interval)) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(()),
        result => result.map(|bytes| *peer_has_ended = bytes.is_empty()),
    }
}

fn pass_end_on(to: &Side<'_, impl Stream>) -> Result<(), Failure> {
    to.socket.gate().check_open().map_err(Failure::Sink)?;
    match to.shut_down(Shutdown::Write) {
        // The peer has gone already. If that was a failure, the direction that reads from it says so.
        Err(error) if error.kind() == ErrorKind::NotConnected => Ok(()),
        result => result.map_err(Failure::Sink),
    }
}
