//! Opening a TCP connection to the first of several addresses that answers.
//!
//! The attempts are staggered, as in RFC 8305. The next starts when one fails or the latest has been silent for a
//! while, and the earlier ones go on. The first to succeed wins, and the rest are closed. The caller waits for all of
//! them at once, so this takes no goroutine.
//!
//! Success is asked of the socket itself and never inferred from an event, so no stale or spurious
//! wake-up can fake it. The first check comes before any wait: on loopback the handshake is usually over
//! by the time `connect(2)` returns.

use super::resolve::no_address;
use crate::descriptor::{Descriptor, Flags};
use crate::tuning::{ADDRESS_LOOKAHEAD, CONNECT_DELAY, MIN_CONNECT_DELAY};
use crate::{clock, sys};
use gmp_core::io::{Direction, Interest, Snapshot, wait_any};
use gmp_core::parking;
use gmp_sync::sync::{CancelWaker, Context};
use socket2::{Domain, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::time::Instant;

type Connection = Descriptor<TcpStream>;

/// Gives the last address's error if none answers, and `TimedOut` at `deadline`.
pub(super) fn connect(
    addresses: impl Iterator<Item = SocketAddr>,
    deadline: Option<Instant>,
    context: Option<&Context>,
) -> io::Result<Connection> {
    parking::yield_point();
    let (mut addresses, mut race) = (addresses.enumerate().fuse(), Race::default());
    let end = clock::earlier(deadline, context.and_then(Context::deadline));
    loop {
        if let Some(connection) = race.take_connected() {
            return Ok(connection);
        }
        race.untried.extend(addresses.by_ref().take(ADDRESS_LOOKAHEAD - race.untried.len()));
        if race.attempts.is_empty() && race.untried.is_empty() {
            return Err(race.error.map_or_else(no_address, |(_, error)| error));
        }
        context.map_or(Ok(()), check)?;
        if race.next_at.is_none() || clock::has_passed(race.next_at) {
            race.next_at = None;
            if race.start_next(end) {
                continue;
            }
        }
        if clock::has_passed(deadline) {
            return Err(io::Error::new(ErrorKind::TimedOut, "connection timed out"));
        }
        race.wait(clock::earlier(end, race.next_at), context)?;
    }
}

pub(super) fn check(context: &Context) -> io::Result<()> {
    context.err().map_or(Ok(()), |error| Err(error.into()))
}

/// Addresses come with their place in the caller's list.
#[derive(Default)]
struct Race {
    untried: VecDeque<(usize, SocketAddr)>,
    /// The oldest first.
    attempts: VecDeque<Attempt>,
    /// The next attempt does not start before this.
    next_at: Option<Instant>,
    error: Option<(usize, io::Error)>,
}

struct Attempt {
    place: usize,
    is_ipv4: bool,
    connection: Connection,
    /// Taken before the socket was last asked whether it is connected.
    seen: Snapshot,
    on_cancel: Option<CancelWaker>,
}

impl Race {
    /// Returns the oldest attempt that has succeeded, and forgets those that have failed.
    fn take_connected(&mut self) -> Option<Connection> {
        for _ in 0..self.attempts.len() {
            let mut attempt = self.attempts.pop_front()?;
            attempt.seen = snapshot(&attempt.connection);
            match attempt.connection.with(is_connected) {
                Ok(true) => return Some(attempt.connection),
                Ok(false) => self.attempts.push_back(attempt),
                Err(error) => self.fail(attempt.place, error),
            }
        }
        None
    }

    fn fail(&mut self, place: usize, error: io::Error) {
        self.next_at = None;
        if self.error.as_ref().is_none_or(|(other, _)| *other < place) {
            self.error = Some((place, error));
        }
    }

    /// Returns false if no address is left. If the latest attempt is still silent, its whole address family may be
    /// unreachable, so an address of the other family goes first.
    fn start_next(&mut self, end: Option<Instant>) -> bool {
        let other_family = self.attempts.back().and_then(|silent| {
            self.untried.iter().position(|(_, address)| address.is_ipv4() != silent.is_ipv4)
        });
        let Some((place, address)) = self.untried.remove(other_family.unwrap_or(0)) else { return false };
        let mut started = start(address);
        // Out of descriptors, the attempt that has been silent longest makes room.
        if started.as_ref().is_err_and(sys::is_out_of_descriptors) && self.attempts.pop_front().is_some() {
            started = start(address);
        }
        match started {
            Ok(connection) => {
                let (is_ipv4, seen) = (address.is_ipv4(), snapshot(&connection));
                self.attempts.push_back(Attempt { place, is_ipv4, connection, seen, on_cancel: None });
                self.next_at = (!self.untried.is_empty()).then(|| self.next_start(end));
            }
            Err(error) => self.fail(place, error),
        }
        true
    }

    /// With little time, the delay shrinks so that every address gets its turn.
    fn next_start(&self, end: Option<Instant>) -> Instant {
        let now = clock::now();
        let share = end.map(|end| end.saturating_duration_since(now) / (self.untried.len() as u32 + 1));
        now + share.map_or(CONNECT_DELAY, |share| share.clamp(MIN_CONNECT_DELAY, CONNECT_DELAY))
    }

    fn wait(&mut self, until: Option<Instant>, context: Option<&Context>) -> io::Result<()> {
        if let Some((context, oldest)) = context.zip(self.attempts.front_mut()) {
            let readiness = oldest.connection.gate().readiness();
            oldest.on_cancel.get_or_insert_with(|| context.wake_on_cancel(readiness.waker()));
        }
        let interests = self.attempts.iter().map(|Attempt { connection, seen, .. }| Interest {
            readiness: connection.gate().readiness(),
            fd: connection.fd(),
            direction: Direction::Write,
            seen: *seen,
        });
        wait_any(&interests.collect::<Vec<_>>(), until)
    }
}

fn snapshot(connection: &Connection) -> Snapshot {
    connection.gate().readiness().snapshot(Direction::Write)
}

fn start(address: SocketAddr) -> io::Result<Connection> {
    sys::unintercepted(|| {
        let socket = sys::nonblocking_socket(Domain::for_address(address), Type::STREAM)?;
        match socket.connect(&address.into()) {
            Err(error) if !sys::is_in_progress(&error) => Err(error),
            _ => Ok(Descriptor::new(socket.into(), Flags::TCP)),
        }
    })
}

fn is_connected(stream: &TcpStream) -> io::Result<bool> {
    if stream.peer_addr().is_ok() {
        return Ok(true);
    }
    stream.take_error()?.map_or(Ok(false), Err)
}
