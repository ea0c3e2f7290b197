//! Waits for the epoll sets that the poller cannot take.
//!
//! A parked `epoll_wait` nests the caller's set in the poller's. Linux lets one open file be in only 500 sets that
//! are nested so deeply, and every tokio runtime that handles signals has the same socket in its set. `poll` has no
//! such limit, but takes time for each descriptor. So the further sets go to threads that do nothing else, one for
//! each range of numbers.

use crate::goroutine::Ticket;
use crate::poller::one_shot::{self, Want, cause};
use crate::sched;
use crate::shim::{Mutex, lock};
use crate::sys::one_shot::{Events, wait_for_any};
use crate::util::fd_table::FdTable;
use crate::util::observer;
use std::io::{self, ErrorKind, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::time::Duration;

const NUMBERS_EACH: RawFd = 1024;
/// How often a thread forgets the waits that have timed out, and ends if it has had none since the last time.
const TIDY_EVERY: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Watcher {
    waits: Vec<(RawFd, Events, Ticket)>,
    /// Tells the thread of new waits. It is `None` while there is no thread.
    interrupt: Option<PipeWriter>,
    /// The pipe has its one byte.
    is_interrupted: bool,
}

static WATCHERS: FdTable<Mutex<Watcher>> = FdTable::new();

/// Starts a thread that waits in the kernel on behalf of parked calls.
///
/// # Errors
/// If no thread can be started.
pub fn start_watching_thread(body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    observer::spawn("gmp-watcher", body).map(drop)
}

/// Whether the poller has refused a descriptor for the way that it is nested.
pub(super) fn is_needed_after(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ELOOP))
}

/// Has `ticket` claimed when `fd` is ready.
#[cold]
pub(super) fn enlist(fd: RawFd, want: Want, ticket: Ticket) -> io::Result<()> {
    let shared = WATCHERS.get(fd / NUMBERS_EACH).ok_or(ErrorKind::Unsupported)?;
    let watcher = &mut *lock(shared);
    match &mut watcher.interrupt {
        Some(_) if watcher.is_interrupted => {}
        Some(interrupt) => {
            interrupt.write_all(&[0])?;
            watcher.is_interrupted = true;
        }
        None => {
            let (reader, writer) = io::pipe()?;
            start_watching_thread(move || watch(shared, &reader))?;
            watcher.interrupt = Some(writer);
        }
    }
    one_shot::enlist_unarmed(fd, want, ticket);
    watcher.waits.push((fd, want.events, ticket));
    Ok(())
}

fn watch(shared: &Mutex<Watcher>, mut interrupt: &PipeReader) {
    let mut was_idle = false;
    loop {
        let mut watcher = lock(shared);
        if std::mem::take(&mut watcher.is_interrupted) {
            _ = interrupt.read_exact(&mut [0]);
        }
        watcher.waits.retain(|(_, _, ticket)| ticket.slot.park.is_open(ticket.round));
        if watcher.waits.is_empty() && was_idle {
            *watcher = Watcher::default();
            return;
        }
        let waits = watcher.waits.clone();
        drop(watcher);

        let wanted = waits.iter().map(|&(fd, events, _)| (fd, events));
        let ready = wait_for_any(wanted.chain([(interrupt.as_raw_fd(), libc::POLLIN as Events)]), TIDY_EVERY);
        was_idle = waits.is_empty() && ready.is_empty();
        for &(fd, _, ticket) in ready.into_iter().filter_map(|index| waits.get(index)) {
            one_shot::delist(fd, ticket);
            ticket.claim(cause::READY).into_iter().for_each(sched::wake);
        }
    }
}
