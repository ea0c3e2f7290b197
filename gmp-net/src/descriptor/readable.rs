//! The channel behind `readable`, which holds a message while a read would not wait.
//!
//! An event only says that something has happened: its data may have been read since. So the kernel is asked, and
//! the channel is [updated](Readable::update), whenever the answer may have changed: at an event, at the deadline,
//! after each read, and in `readable` itself. Updates take turns under a lock, so once a read has returned, no
//! message from before it is left.

use super::gate::Gate;
use crate::clock::DeadlineTimer;
use crate::sys;
use gmp_core::io::{Direction::Read, WatchKey};
use gmp_sync::chan::{self, Receiver, Sender};
use std::os::fd::BorrowedFd;
use std::task::{Context, Waker};

pub(super) struct Readable {
    sender: Sender<()>,
    pub receiver: Receiver<()>,
    /// No poller reports this descriptor's events. The channel stays ready, and so leaves the error to a read.
    pub is_unwatchable: bool,
    /// Leads to `update`.
    waker: Waker,
    listed: Option<WatchKey>,
    timer: DeadlineTimer,
}

impl Readable {
    pub fn new(waker: Waker) -> Self {
        let (sender, receiver) = chan::bounded(1);
        Self { sender, receiver, is_unwatchable: false, waker, listed: None, timer: DeadlineTimer::default() }
    }

    /// Never switches goroutines, and never leads to a call of its own waker.
    pub fn update(&mut self, gate: &Gate, fd: BorrowedFd<'_>) {
        loop {
            // This comes first: `check` on an expired context calls the listed wakers, and ours would re-enter here.
            self.listed.take().inspect(|&key| gate.readiness().unwatch(key));
            let seen = gate.readiness().snapshot(Read);
            if self.is_unwatchable || gate.check(Read).is_err() || sys::is_ready(fd, Read).unwrap_or(true) {
                // One for each receiver that waits, and one for the next to come.
                while gmp_sync::__private::send_now(&self.sender, ()) {}
                return;
            }
            gmp_sync::__private::recv_now(&self.receiver);
            if self.timer.poll(gate.deadline(Read), &mut Context::from_waker(&self.waker)).is_pending() {
                self.listed = gate.readiness().watch(Read, seen, self.waker.clone());
                if self.listed.is_some() {
                    return;
                }
            }
        }
    }
}
