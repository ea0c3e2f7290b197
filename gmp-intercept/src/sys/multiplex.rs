//! `poll`, `select` and `epoll_wait`. Each is made with no timeout, before and after every wait.
//!
//! A signal mask belongs to a kernel thread, so a call that is given one holds its thread.

use super::errno::{Outcome, check};
use super::time::{self, Timeout};
use gmp_core::intercept::{Call, Descriptor, EndedBy, Interest, Woke, is_watchable};
use libc::{POLLIN, POLLOUT, POLLPRI, c_int, c_short, epoll_event, fd_set, nfds_t, pollfd};
use libc::{sigset_t, timespec, timeval};
use std::ptr;
use std::time::Instant;

/// What `select`'s three sets ask for.
const SELECTED: [c_short; 3] = [POLLIN, POLLOUT, POLLPRI];

/// Beyond this, only the kernel knows how large the sets must be: it stops at the size of its own table.
const MOST_SELECTED: c_int = libc::FD_SETSIZE as c_int;

fn interest(entry: &pollfd) -> Interest {
    Interest { descriptor: Descriptor::new(entry.fd), events: entry.events }
}

/// Waits for `entries` until `look`, which takes a timeout in milliseconds, finds something. The numbers are looked
/// up anew each time, as the kernel does.
fn watch(
    call: &Call,
    entries: &[pollfd],
    deadline: Option<Instant>,
    mut look: impl FnMut(c_int) -> Outcome,
) -> Outcome {
    call.end_by(EndedBy::AnyHandler);
    loop {
        let woke = match entries {
            [entry] if entry.fd >= 0 => call.wait(&mut [interest(entry)], false, deadline),
            _ => {
                let open = entries.iter().filter(|entry| entry.fd >= 0);
                call.wait(&mut open.map(interest).collect::<Vec<_>>(), false, deadline)
            }
        };
        if woke == Woke::Unwatchable {
            return call.hold(|| look(time::millis_until(deadline)));
        }
        match (woke, look(0)) {
            (Woke::Ready, Ok(0) | Err(libc::EINTR)) => {}
            (Woke::Interrupted, Ok(0)) => return Err(libc::EINTR),
            (_, outcome) => return outcome,
        }
    }
}

pub(super) unsafe fn poll(call: &Call, entries: *mut pollfd, count: nfds_t, timeout: Timeout) -> Outcome {
    // SAFETY: invariant 1.
    let look = |millis| check(unsafe { libc::poll(entries, count, millis) });
    if timeout.is_zero() {
        return look(0);
    }
    gmp_core::parking::yield_point();
    let first = look(0);
    if !matches!(first, Ok(0) | Err(libc::EINTR)) {
        return first;
    }
    // SAFETY: the kernel has just read them. They are copied, since it will write to them.
    let copy = |index| unsafe { *entries.add(index) };
    match count {
        1 => watch(call, &[copy(0)], timeout.deadline(), look),
        _ => watch(call, &(0..count as usize).map(copy).collect::<Vec<_>>(), timeout.deadline(), look),
    }
}

pub(super) unsafe fn ppoll(
    call: &Call,
    (entries, count): (*mut pollfd, nfds_t),
    timeout: *const timespec,
    mask: *const sigset_t,
) -> Outcome {
    // SAFETY: invariant 1.
    unsafe {
        match Timeout::from_pointer(timeout).filter(|_| mask.is_null()) {
            Some(timeout) => poll(call, entries, count, timeout),
            None => call.hold(|| check(libc::ppoll(entries, count, timeout, mask))),
        }
    }
}

/// The sets of a `select`, and what they held when it was called.
struct Sets {
    count: c_int,
    places: [*mut fd_set; 3],
    asked: [Vec<u64>; 3],
}

impl Sets {
    unsafe fn copy(count: c_int, places: [*mut fd_set; 3]) -> Self {
        let words =
            |place: *mut fd_set| if place.is_null() { 0 } else { (count.max(0) as usize).div_ceil(64) };
        let copy = |place: *mut fd_set| {
            // SAFETY: invariant 1.
            (0..words(place)).map(|word| unsafe { *place.cast::<u64>().add(word) }).collect()
        };
        Self { count, places, asked: places.map(copy) }
    }

    fn entries(&self) -> Vec<pollfd> {
        let has = |set: &[u64], fd: usize| set.get(fd / 64).is_some_and(|word| word >> (fd % 64) & 1 == 1);
        let events =
            |fd| self.asked.iter().zip(SELECTED).filter(|(set, _)| has(set, fd)).map(|(_, bit)| bit).sum();
        let all = (0..self.count).map(|fd| pollfd { fd, events: events(fd as usize), revents: 0 });
        all.filter(|entry| entry.events != 0).collect()
    }

    /// Puts back what the sets held.
    unsafe fn restore(&self) {
        for (place, asked) in self.places.iter().zip(&self.asked).filter(|(place, _)| !place.is_null()) {
            // SAFETY: invariant 1. Each copy goes back where it came from.
            unsafe { ptr::copy_nonoverlapping(asked.as_ptr(), place.cast(), asked.len()) };
        }
    }

    unsafe fn select(&self, millis: c_int) -> Outcome {
        let mut time = timeval { tv_sec: (millis / 1000).into(), tv_usec: (millis % 1000 * 1000).into() };
        let ([read, write, urgent], time) =
            (self.places, if millis < 0 { ptr::null_mut() } else { &raw mut time });
        // SAFETY: invariant 1.
        unsafe {
            self.restore();
            check(libc::select(self.count, read, write, urgent, time))
        }
    }

    unsafe fn wait(&self, call: &Call, timeout: Timeout, deadline: Option<Instant>) -> Outcome {
        // SAFETY: invariant 1.
        let look = |millis| unsafe { self.select(millis) };
        gmp_core::parking::yield_point();
        let first = look(0);
        if first != Ok(0) || timeout.is_zero() {
            return first;
        }
        // A hang-up ends every wait of the poller's, but makes a descriptor ready only in `select`'s first set.
        let mut entries = self.entries();
        loop {
            let outcome = watch(call, &entries, deadline, |millis| match look(millis) {
                Ok(0) if millis == 0 && entries.iter().any(has_hung_up_unasked) => Err(libc::EAGAIN),
                outcome => outcome,
            });
            if outcome == Err(libc::EINTR) {
                // SAFETY: invariant 1.
                unsafe { self.restore() };
            }
            if outcome != Err(libc::EAGAIN) {
                return outcome;
            }
            entries.retain(|entry| !has_hung_up_unasked(entry));
        }
    }
}

fn has_hung_up_unasked(entry: &pollfd) -> bool {
    entry.events & POLLIN == 0 && is_watchable(entry.fd) && super::blocking::poll_now(entry.fd, 0) != 0
}

/// Like Linux's, it leaves the time that it has not used in `timeout`.
pub(super) unsafe fn select(
    call: &Call,
    count: c_int,
    places: [*mut fd_set; 3],
    timeout: *mut timeval,
) -> Outcome {
    let [read, write, urgent] = places;
    // SAFETY: invariant 1.
    unsafe {
        if count > MOST_SELECTED {
            return call.hold(|| check(libc::select(count, read, write, urgent, timeout)));
        }
        let given =
            timeout.as_ref().map(|time| time::duration_of_timeval(time).ok_or(libc::EINVAL)).transpose()?;
        let given = given.map_or(Timeout::Never, Timeout::After);
        let deadline = given.deadline();
        let outcome = Sets::copy(count, places).wait(call, given, deadline);
        if let Some(left) = deadline.map(time::until) {
            *timeout = timeval { tv_sec: left.as_secs() as _, tv_usec: left.subsec_micros().into() };
        }
        outcome
    }
}

pub(super) unsafe fn pselect(
    call: &Call,
    (count, places): (c_int, [*mut fd_set; 3]),
    timeout: *const timespec,
    mask: *const sigset_t,
) -> Outcome {
    let [read, write, urgent] = places;
    // SAFETY: invariant 1.
    unsafe {
        match Timeout::from_pointer(timeout).filter(|_| mask.is_null() && count <= MOST_SELECTED) {
            Some(timeout) => Sets::copy(count, places).wait(call, timeout, timeout.deadline()),
            None => call.hold(|| check(libc::pselect(count, read, write, urgent, timeout, mask))),
        }
    }
}

/// An epoll set is readable while it has events.
pub(super) unsafe fn epoll_wait(
    call: &Call,
    fd: c_int,
    events: *mut epoll_event,
    most: c_int,
    timeout: Timeout,
) -> Outcome {
    // SAFETY: invariant 1.
    let look = |fd, millis| check(unsafe { libc::epoll_wait(fd, events, most, millis) });
    if !timeout.is_zero() {
        gmp_core::parking::yield_point();
    }
    let first = look(fd, 0);
    if first != Ok(0) || timeout.is_zero() {
        return first;
    }
    gmp_core::intercept::threads::note_epoll_set(fd);
    let (mut set, deadline) = ([interest(&pollfd { fd, events: POLLIN, revents: 0 })], timeout.deadline());
    call.end_by(EndedBy::AnyHandler);
    loop {
        let woke = call.wait(&mut set, true, deadline);
        let descriptor = &mut set[0].descriptor;
        match (woke, descriptor.attempt(|fd| look(fd, 0))) {
            (Woke::Ready, Ok(0)) => {}
            (Woke::Interrupted, Ok(0)) => return Err(libc::EINTR),
            (Woke::Unwatchable, Ok(0)) => {
                return call.hold(|| look(descriptor.number(), time::millis_until(deadline)));
            }
            (_, outcome) => return outcome,
        }
    }
}
