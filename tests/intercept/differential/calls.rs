//! Each way of reading, writing and polling, and all that its caller can see of it.

use super::SHORT;
use super::endpoints::{Endpoints, Kind};
use crate::util::*;
use fastrand::Rng;
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, POLLIN, POLLOUT, POLLPRI, iovec};
use std::os::fd::AsRawFd;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;
use std::time::Duration;

/// More than any buffer holds.
const LARGE: usize = 700_000;
/// A call that succeeds leaves this in `errno`.
const EARLIER_ERROR: i32 = libc::EDOM;

pub static PATTERN: LazyLock<Vec<u8>> = LazyLock::new(|| (0..LARGE).map(|at| (at % 251) as u8 + 1).collect());

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    In,
    Out,
}
use Direction::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Plain,
    Vector,
    VectorWithFlags,
    Socket,
    Address,
    Message,
    Messages,
    Poll,
    Ppoll,
    Select,
    Pselect,
    Epoll,
}
use Form::*;

const FOR_ANY_FILE: [Form; 3] = [Plain, Vector, VectorWithFlags];
const FOR_SOCKETS: [Form; 4] = [Socket, Address, Message, Messages];
const POLLS: [Form; 5] = [Poll, Ppoll, Select, Pselect, Epoll];

#[derive(Clone, Copy, Debug)]
pub struct Call {
    form: Form,
    pub direction: Direction,
    length: usize,
    flags: i32,
    /// Of a poll.
    events: i16,
    timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Seen {
    result: isize,
    errno: i32,
    pub written: usize,
    bytes: Vec<u8>,
    /// Flags, events and lengths that the call reports.
    details: Vec<i64>,
}

impl Seen {
    /// How much of a write fits depends on how the kernel has divided it.
    pub fn forget_buffer_sizes(&mut self, call: &Call) {
        if (1..call.length).contains(&self.written) && call.length == LARGE {
            (self.result, self.written) = (1, 1);
        }
    }
}

impl Call {
    pub fn random(kind: Kind, rng: &mut Rng) -> Self {
        let is_apt = rng.u8(..12) > 0;
        let direction = match (kind.can_read(), kind.can_write()) {
            (true, false) if is_apt => In,
            (false, true) if is_apt => Out,
            _ => [In, In, Out][rng.usize(..3)],
        };
        let form = match rng.u8(..8) {
            0..2 => rng.choice(POLLS),
            2..6 if kind.is_socket() == is_apt => rng.choice(FOR_SOCKETS),
            _ => rng.choice(FOR_ANY_FILE),
        };
        let (form, mut flags) = (form.unwrap(), 0);
        let odds: &[_] = match direction {
            _ if !FOR_SOCKETS.contains(&form) => &[],
            In if form == Messages => &[(MSG_DONTWAIT, 6), (MSG_PEEK, 4)],
            In => &[
                (MSG_DONTWAIT, 6),
                (MSG_PEEK, 4),
                (MSG_WAITALL, 2),
                (libc::MSG_TRUNC, 10),
                (libc::MSG_OOB, 30),
            ],
            Out => &[(MSG_DONTWAIT, 6), (libc::MSG_NOSIGNAL, 2)],
        };
        odds.iter().filter(|(_, one_in)| rng.u8(..one_in) == 0).for_each(|(flag, _)| flags |= flag);
        let most = if direction == In || kind == Kind::File { 100 } else { LARGE };
        let length = [0, 1, 5, 8, 8, 16, most, most][rng.usize(..8)];
        let needed = if direction == In { POLLIN } else { POLLOUT };
        let events = [needed, needed, needed | POLLPRI, POLLIN | POLLOUT, POLLPRI][rng.usize(..5)];
        let timeout = [None, Some(HOUR), Some(SHORT), Some(Duration::ZERO)][rng.usize(..4)];
        Self { form, direction, length, flags, events, timeout }
    }

    /// The call as it is to be made, and whether only its timeout is to end it.
    pub fn on(mut self, ends: &Endpoints) -> (Self, bool) {
        if !POLLS.contains(&self.form) {
            return (self, ends.times_out);
        }
        let peer_can_end_it = match self.direction {
            In => self.events & POLLIN != 0 && ends.kind.can_read(),
            Out => self.events & POLLOUT != 0 && ends.kind.can_write() && !ends.is_shut_down,
        };
        if !peer_can_end_it {
            self.timeout = Some(self.timeout.map_or(SHORT, |timeout| timeout.min(SHORT)));
        }
        (self, self.timeout == Some(SHORT))
    }

    /// What the peer must send to end it: `some` bytes, unless it waits for all.
    pub fn pieces(&self, some: usize) -> impl Iterator<Item = usize> {
        let all = self.length.max(some);
        match (self.flags & MSG_WAITALL != 0, self.flags & MSG_PEEK != 0) {
            (true, false) if self.length > some => vec![1, all - 1],
            (true, _) => vec![all],
            (false, _) => vec![some],
        }
        .into_iter()
    }

    /// Nothing but the call itself comes between `begin` and `end`.
    pub fn make(&self, fd: i32, begin: impl Fn(), end: impl Fn()) -> Seen {
        let mut seen = Seen::default();
        let mut observe = |call: &mut dyn FnMut() -> isize| {
            // SAFETY: every thread has one.
            unsafe { *libc::__errno_location() = EARLIER_ERROR };
            begin();
            (seen.result, seen.errno) = (call(), errno());
            end();
            seen.result
        };
        let (mut written, mut bytes) = (0, Vec::new());
        let details = match self.direction {
            _ if POLLS.contains(&self.form) => self.poll(fd, &mut observe),
            In => {
                bytes.resize(self.length, 0);
                self.read(fd, &mut bytes, &mut observe)
            }
            Out => {
                written = self.write(fd, &mut observe);
                Vec::new()
            }
        };
        Seen { written, bytes, details, ..seen }
    }

    fn read(&self, fd: i32, buffer: &mut [u8], observe: Observe<'_>) -> Vec<i64> {
        let (start, length, flags) = (buffer.as_mut_ptr(), buffer.len(), self.flags);
        let (mut list, mut address, mut size) = (in_three(start, length), [0u64; 16], 128);
        let (list, address) = (list.as_mut_ptr(), address.as_mut_ptr().cast());
        let (mut whole, mut halves) = (message(list, 3), in_two_messages(list));
        // SAFETY: each pointer is to a live buffer of the size that goes with it.
        observe(&mut || unsafe {
            match self.form {
                Plain => libc::read(fd, start.cast(), length),
                Vector => libc::readv(fd, list, 3),
                VectorWithFlags => libc::preadv2(fd, list, 3, -1, 0),
                Socket => libc::recv(fd, start.cast(), length, flags),
                Address => libc::recvfrom(fd, start.cast(), length, flags, address, &mut size),
                Message => libc::recvmsg(fd, &mut whole, flags),
                _ => {
                    let flags = (flags | libc::MSG_WAITFORONE) as _;
                    libc::recvmmsg(fd, halves.as_mut_ptr(), 2, flags, null_mut()) as isize
                }
            }
        });
        vec![size.into(), whole.msg_flags.into(), halves[0].msg_len.into(), halves[1].msg_len.into()]
    }

    /// Returns how many bytes it says it has written.
    fn write(&self, fd: i32, observe: Observe<'_>) -> usize {
        let (start, length, flags) = (PATTERN.as_ptr().cast_mut(), self.length, self.flags);
        let mut list = in_three(start, length);
        let list = list.as_mut_ptr();
        let (whole, mut halves) = (message(list, 3), in_two_messages(list));
        // SAFETY: each pointer is to a live buffer of the size that goes with it, and the pattern is only read.
        let result = observe(&mut || unsafe {
            match self.form {
                Plain => libc::write(fd, start.cast(), length),
                Vector => libc::writev(fd, list, 3),
                VectorWithFlags => libc::pwritev2(fd, list, 3, -1, 0),
                Socket => libc::send(fd, start.cast(), length, flags),
                Address => libc::sendto(fd, start.cast(), length, flags, null(), 0),
                Message => libc::sendmsg(fd, &whole, flags),
                _ => libc::sendmmsg(fd, halves.as_mut_ptr(), 2, flags as _) as isize,
            }
        });
        match self.form {
            Messages => halves.iter().map(|half| half.msg_len as usize).sum(),
            _ => result.max(0) as usize,
        }
    }

    /// Beside `fd` it watches a descriptor that stays quiet.
    fn poll(&self, fd: i32, observe: Observe<'_>) -> Vec<i64> {
        let (quiet, millis) = (eventfd(), self.timeout.map_or(-1, |timeout| timeout.as_millis() as i32));
        let entry = |(fd, events)| libc::pollfd { fd, events, revents: 0 };
        let mut entries = [(fd, self.events), (-1, POLLIN), (quiet.as_raw_fd(), POLLIN)].map(entry);
        let (set, mut event) = (epoll(fd, self.events), libc::epoll_event { events: 0, u64: 0 });
        let time = self.timeout.map(timespec);
        let mut left = time.map(|time| libc::timeval { tv_sec: time.tv_sec, tv_usec: time.tv_nsec / 1000 });
        let (time_place, left_place) =
            (time.as_ref().map_or(null(), |time| time), left.as_mut().map_or(null_mut(), |left| left));
        // SAFETY: all zeros is an empty set, and each pointer is to a live value of the size that goes with it.
        unsafe {
            let mut sets = [POLLIN, POLLOUT, POLLPRI].map(|wanted| {
                let mut set = std::mem::zeroed();
                let members = entries.iter().filter(|entry| entry.fd >= 0 && entry.events & wanted != 0);
                members.for_each(|entry| libc::FD_SET(entry.fd, &mut set));
                set
            });
            let ([read, write, urgent], count) = (&mut sets, fd.max(quiet.as_raw_fd()) + 1);
            let set = set.as_ref().map_or(-1, |set| set.as_raw_fd());
            observe(&mut || {
                (match self.form {
                    Poll => libc::poll(entries.as_mut_ptr(), if self.length > 5 { 3 } else { 1 }, millis),
                    Ppoll => libc::ppoll(entries.as_mut_ptr(), 3, time_place, null()),
                    Select => libc::select(count, read, write, urgent, left_place),
                    Pselect => libc::pselect(count, read, write, urgent, time_place, null()),
                    _ => libc::epoll_wait(set, &mut event, 1, millis),
                }) as isize
            });
            let selected =
                sets.iter().flat_map(|set| [fd, quiet.as_raw_fd()].map(|fd| libc::FD_ISSET(fd, set).into()));
            let hours_left = left.map_or(-1, |left| (left.tv_sec + 600) / 3600);
            let others = [event.events.into(), event.u64 as i64, hours_left];
            entries.iter().map(|entry| entry.revents.into()).chain(selected).chain(others).collect()
        }
    }
}

type Observe<'a> = &'a mut dyn FnMut(&mut dyn FnMut() -> isize) -> isize;

/// The middle one is empty.
fn in_three(start: *mut u8, length: usize) -> [iovec; 3] {
    let (first, part) =
        (length / 2, |at, iov_len| iovec { iov_base: start.wrapping_add(at).cast(), iov_len });
    [part(0, first), part(first, 0), part(first, length - first)]
}

fn message(list: *mut iovec, count: usize) -> libc::msghdr {
    // SAFETY: all zeros is an empty message.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (list, count as _);
    message
}

fn in_two_messages(three: *mut iovec) -> [libc::mmsghdr; 2] {
    [message(three, 1), message(three.wrapping_add(1), 2)]
        .map(|msg_hdr| libc::mmsghdr { msg_hdr, msg_len: 0 })
}
