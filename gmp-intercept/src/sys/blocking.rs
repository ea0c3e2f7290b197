//! Making calls that cannot block behave as one that does.
//!
//! A descriptor's flags are shared with its duplicates and with other processes, so they are left alone, and nothing
//! is remembered about them. A call is first made with a flag of its own, such as `MSG_DONTWAIT`. Only if it would
//! block is the descriptor asked for its mode and its timeout.
//!
//! Those questions and the poller's cost four system calls. A receive spares them on a busy P by letting the other
//! goroutines run first, since the answer has often come by its next turn. That needs no knowledge of the socket: a
//! thread, too, may be preempted just before its call.

use super::errno::{Outcome, check};
use super::time::{self, Timeout};
use gmp_core::intercept::{Call, Descriptor, EndedBy, Interest, Woke};
use libc::{EAGAIN, EINTR, POLLIN, POLLOUT, c_int, c_short};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::time::Instant;

/// The most that Linux moves in one call.
const MOST_BYTES: usize = 0x7fff_f000;
/// After so many wake-ups that found nothing, it is worth asking whether readiness means anything for this call.
const FUTILE_WAKE_UPS: u32 = 3;

/// How often a receive lets the other goroutines run before it parks. A peer that has parked needs more than one.
const TURNS: u32 = 3;
/// After turns that were in vain, up to so many receives go without.
const LONGEST_PAUSE: u8 = 64;

/// When a goroutine's receives give way.
#[derive(Clone, Copy)]
struct Pause {
    /// How many are still to park at once.
    left: u8,
    /// How many are to do so after the next turns that are in vain.
    next: u8,
}

thread_local! {
    /// Only a receive that parks counts it down, so one on a non-blocking socket hardly ever gives way.
    static PAUSE: Cell<Pause> = const { Cell::new(Pause { left: 1, next: 1 }) };
}

/// How a call is to be made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// With the flag that keeps it from blocking.
    Try,
    /// As the caller made it.
    Block,
}

/// One call on one descriptor, in one direction.
pub(super) struct Blocking<'a> {
    call: &'a Call,
    /// The number that the caller gave.
    number: c_int,
    interest: [Interest; 1],
    is_socket: bool,
    /// Whether the descriptor is in blocking mode, once it has been asked.
    blocks: Option<bool>,
    deadline: Option<Instant>,
    /// It has been made in `Mode::Block`, and so has done all that it would.
    was_held: bool,
    /// It has moved some of its bytes, and so would not be restarted after a signal.
    pub(super) has_moved: bool,
}

impl<'a> Blocking<'a> {
    /// `events` is `POLLIN` or `POLLOUT`.
    #[inline]
    pub(super) fn new(call: &'a Call, fd: c_int, events: c_short) -> Self {
        let interest = [Interest { descriptor: Descriptor::new(fd), events }];
        Self {
            call,
            number: fd,
            interest,
            is_socket: false,
            blocks: None,
            deadline: None,
            was_held: false,
            has_moved: false,
        }
    }

    /// Like [`new`](Self::new), with the socket's timeout. As gmp's own sockets do, it first lets others have a turn.
    #[inline]
    pub(super) fn on_socket(call: &'a Call, fd: c_int, events: c_short) -> Self {
        gmp_core::parking::yield_point();
        Self { is_socket: true, ..Self::new(call, fd, events) }
    }

    /// The descriptor's number, which changes if the caller's is closed.
    pub(super) fn fd(&mut self) -> c_int {
        self.interest[0].descriptor.number()
    }

    fn events(&self) -> c_short {
        self.interest[0].events
    }

    /// False too if the descriptor is not open for this direction, which the call itself then reports.
    pub(super) fn blocks(&mut self) -> bool {
        self.blocks.unwrap_or_else(|| {
            let wrong_way = if self.events() == POLLIN { libc::O_WRONLY } else { libc::O_RDONLY };
            let blocks = flags(self.fd()).is_some_and(|flags| {
                flags & (libc::O_NONBLOCK | libc::O_PATH) == 0 && flags & libc::O_ACCMODE != wrong_way
            });
            if blocks {
                self.interest[0].descriptor.retain();
                self.restart_timeout();
            }
            *self.blocks.insert(blocks)
        })
    }

    fn restart_timeout(&mut self) {
        let name = if self.events() == POLLIN { libc::SO_RCVTIMEO } else { libc::SO_SNDTIMEO };
        let timeout = self.is_socket.then(|| option(self.fd(), name)).flatten();
        let timeout =
            timeout.as_ref().and_then(time::duration_of_timeval).filter(|timeout| !timeout.is_zero());
        self.deadline = timeout.map_or(Timeout::Never, Timeout::After).deadline();
    }

    pub(super) fn is_ready(&mut self) -> bool {
        poll_now(self.fd(), self.events()) != 0
    }

    /// Only once it [`blocks`](Self::blocks).
    pub(super) fn wait(&mut self) -> Woke {
        let restarts = self.deadline.is_none() && !self.has_moved;
        self.call.end_by(EndedBy::AnyHandler);
        match self.call.wait(&mut self.interest, true, self.deadline) {
            // As the kernel does, it starts again from the number, which the handler may have closed or changed.
            Woke::Interrupted if restarts && self.call.restart() => {
                (self.interest[0].descriptor, self.blocks) = (Descriptor::new(self.number), None);
                Woke::Ready
            }
            woke => woke,
        }
    }

    #[inline]
    pub(super) fn attempt(&mut self, call: impl FnOnce(c_int) -> Outcome) -> Outcome {
        self.interest[0].descriptor.attempt(call)
    }

    /// Makes the call as the caller did, with the thread.
    pub(super) fn hold(&mut self, call: impl FnOnce(c_int) -> Outcome) -> Outcome {
        self.was_held = true;
        self.call.hold(|| call(self.fd()))
    }

    /// Like [`retry`](Self::retry), and tries again after the other goroutines' turns before it parks.
    #[inline]
    pub(super) fn receive(&mut self, mut call: impl FnMut(c_int, Mode) -> Outcome) -> Outcome {
        match self.attempt(|fd| call(fd, Mode::Try)) {
            Err(EAGAIN) => self.give_way_and_retry(&mut call),
            outcome => outcome,
        }
    }

    /// For a `call` that has just failed with `EAGAIN`.
    fn give_way_and_retry(&mut self, call: &mut dyn FnMut(c_int, Mode) -> Outcome) -> Outcome {
        let Pause { left, next } = PAUSE.get();
        if left > 0 {
            PAUSE.set(Pause { left: left - u8::from(self.blocks()), next });
            return self.wait_and_retry(call);
        }
        self.interest[0].descriptor.retain();
        for _ in 0..TURNS {
            if !self.call.give_way() {
                break;
            }
            let outcome = self.attempt(|fd| call(fd, Mode::Try));
            if outcome != Err(EAGAIN) {
                PAUSE.set(Pause { left: 0, next: (next / 2).max(1) });
                return outcome;
            }
        }
        PAUSE.set(Pause { left: next, next: next.saturating_mul(4).min(LONGEST_PAUSE) });
        self.wait_and_retry(call)
    }

    /// Makes `call` until it does not fail with `EAGAIN`, waiting in between.
    #[inline]
    fn retry(&mut self, mut call: impl FnMut(c_int, Mode) -> Outcome) -> Outcome {
        match self.attempt(|fd| call(fd, Mode::Try)) {
            Err(EAGAIN) => self.wait_and_retry(&mut call),
            outcome => outcome,
        }
    }

    /// For a `call` that has just failed with `EAGAIN`.
    fn wait_and_retry(&mut self, call: &mut dyn FnMut(c_int, Mode) -> Outcome) -> Outcome {
        let (mut wake_ups, mut seemed_ready, mut failure) = (0, false, None);
        while failure.is_none() && self.blocks() {
            // A datagram socket is writable however full its recipient is, and one with a queued error is readable.
            let woke = if seemed_ready && self.is_ready() { Woke::Unwatchable } else { self.wait() };
            match woke {
                Woke::Ready => {
                    wake_ups += 1;
                    self.take_unix_send_error()?;
                }
                // What came before the deadline counts, even if the timer was seen first.
                Woke::TimedOut => failure = Some(EAGAIN),
                Woke::Interrupted => failure = Some(EINTR),
                Woke::Unwatchable => return self.hold(|fd| call(fd, Mode::Block)),
            }
            seemed_ready = wake_ups >= FUTILE_WAKE_UPS && self.is_ready();
            match self.attempt(|fd| call(fd, Mode::Try)) {
                Err(EAGAIN) => {}
                outcome => return outcome,
            }
        }
        Err(failure.unwrap_or(EAGAIN))
    }

    fn is_unix(&mut self) -> bool {
        self.is_socket && option(self.fd(), libc::SO_DOMAIN) == Some(libc::AF_UNIX)
    }

    /// A send that is blocked when a Unix socket's peer closes gets the reset. A new one would get `SIGPIPE`.
    fn take_unix_send_error(&mut self) -> Result<(), c_int> {
        let error = (self.events() == POLLOUT && self.is_unix()).then(|| option(self.fd(), libc::SO_ERROR));
        error.flatten().filter(|&error| error != 0).map_or(Ok(()), Err)
    }

    /// Like [`retry`](Self::retry), and goes on until `total` bytes have been moved. `call` is told how many have.
    #[inline]
    pub(super) fn whole(
        &mut self,
        total: impl FnOnce() -> usize,
        mut call: impl FnMut(c_int, usize, Mode) -> Outcome,
    ) -> Outcome {
        self.interest[0].descriptor.retain(); // all parts go to one file
        let done = self.retry(|fd, mode| call(fd, 0, mode))?;
        let total = total().min(MOST_BYTES);
        if done == 0 || done >= total { Ok(done) } else { Ok(self.finish(done, total, &mut call)) }
    }

    /// A failure now is the next call's to report, except on a Unix socket, which forgets it.
    #[inline(never)]
    fn finish(
        &mut self,
        mut done: usize,
        total: usize,
        call: &mut dyn FnMut(c_int, usize, Mode) -> Outcome,
    ) -> usize {
        let (is_unix, events) = (self.is_unix(), self.events());
        self.has_moved = true;
        let keeps_error = self.is_socket && !is_unix;
        while done < total && !self.was_held && self.blocks() {
            // A Unix socket's timeout is for each buffer that it sends.
            if self.deadline.is_some() && events == POLLOUT && is_unix {
                self.restart_timeout();
            }
            let more =
                |fd, mode| if keeps_error && would_fail(fd, events) { Ok(0) } else { call(fd, done, mode) };
            match self.retry(more).inspect_err(note_failure) {
                Ok(0) | Err(_) => break,
                Ok(more) => done += more,
            }
        }
        done
    }

    /// Parks until the descriptor is ready, if it blocks. Fails at a socket's timeout, or for a signal.
    pub(super) fn until_ready(&mut self) -> Result<(), c_int> {
        while self.blocks() && !self.is_ready() {
            match self.wait() {
                Woke::TimedOut if !self.is_ready() => return Err(EAGAIN),
                Woke::Interrupted if !self.is_ready() => return Err(EINTR),
                Woke::Unwatchable => break,
                _ => {}
            }
        }
        Ok(())
    }

    /// For a call that has no flag to keep it from blocking. If another takes what was ready, it holds the thread.
    pub(super) fn once_ready(&mut self, call: impl FnOnce(c_int) -> Outcome) -> Outcome {
        self.until_ready()?;
        if self.blocks() { self.hold(call) } else { call(self.fd()) }
    }
}

/// For every failure of a call, also one that is not reported. `EPIPE` comes with a signal, which the caller may block.
pub(super) fn note_failure(&error: &c_int) {
    if error == libc::EPIPE {
        gmp_core::intercept::signals::doubt_mask();
    }
}

/// Whether the next transfer would report the socket's error, and so clear it.
fn would_fail(fd: c_int, events: c_short) -> bool {
    let happened = poll_now(fd, 0);
    // Without a hang-up it may be only a message in the error queue.
    happened & libc::POLLERR != 0 && happened & libc::POLLHUP != 0 && !(events == POLLIN && has_data(fd))
}

pub(super) fn has_data(fd: c_int) -> bool {
    let mut bytes: c_int = 0;
    // SAFETY: it writes that number.
    unsafe { libc::ioctl(fd, libc::FIONREAD, &mut bytes) == 0 && bytes > 0 }
}

pub(super) fn poll_now(fd: c_int, events: c_short) -> c_short {
    let mut entry = libc::pollfd { fd, events, revents: 0 };
    // SAFETY: it is one live entry.
    unsafe { libc::poll(&mut entry, 1, 0) };
    if fd < 0 { libc::POLLNVAL } else { entry.revents }
}

/// The open file's status flags.
pub(super) fn flags(fd: c_int) -> Option<c_int> {
    // SAFETY: it takes no pointer.
    check(unsafe { libc::fcntl(fd, libc::F_GETFL) }).ok().map(|flags| flags as c_int)
}

/// Made of numbers, so that any bytes are one.
pub(super) trait Plain {}
impl Plain for c_int {}
impl Plain for libc::timeval {}

/// An option at `SOL_SOCKET`.
pub(super) fn option<T: Plain>(fd: c_int, name: c_int) -> Option<T> {
    let (mut value, mut size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as libc::socklen_t);
    // SAFETY: it writes at most `size` bytes, and `T` is plain.
    unsafe {
        let result = libc::getsockopt(fd, libc::SOL_SOCKET, name, value.as_mut_ptr().cast(), &mut size);
        (result == 0).then(|| value.assume_init())
    }
}
