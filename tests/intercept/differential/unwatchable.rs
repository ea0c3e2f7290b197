//! Waits that the poller cannot stand in for.

use super::scenes::{Cast, agrees};
use crate::parking::unix;
use crate::util::*;
use libc::POLLIN;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::mpsc;

/// A perf event that reports once, when it is told to. It samples the page faults of a thread of its own.
struct PerfEvent {
    fd: OwnedFd,
    trigger: mpsc::Sender<()>,
}

impl PerfEvent {
    /// `None` where the kernel or a sandbox refuses it.
    fn open() -> Option<Self> {
        const REFRESH: u32 = 0x2402;
        let (software, size, page_faults, period, wake_up_after) = (1, 64 << 32, 2, 1, 1);
        let (disabled, user_only) = (1, 3 << 5);
        let settings: [u64; 8] =
            [software | size, page_faults, period, 0, 0, disabled | user_only, wake_up_after, 0];
        let ((opened, is_open), (trigger, triggered)) = (mpsc::channel(), mpsc::channel());
        // SAFETY: the settings have the size that they state, and the page that is written has just been mapped.
        let sampled = move || unsafe {
            let map = |size, flags, fd| {
                libc::mmap(null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, fd, 0)
            };
            let fd = libc::syscall(libc::SYS_perf_event_open, &settings, 0, -1, -1, 0) as i32;
            let page = libc::sysconf(libc::_SC_PAGESIZE) as usize;
            let works = fd >= 0 && map(2 * page, libc::MAP_SHARED, fd) != libc::MAP_FAILED;
            opened.send(works.then(|| owned(fd))).unwrap();
            for () in triggered {
                let fresh = map(page, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1);
                libc::ioctl(fd, REFRESH as _, 1);
                fresh.cast::<u8>().write_volatile(1);
            }
        };
        std::thread::spawn(sampled);
        Some(Self { fd: is_open.recv().unwrap()?, trigger })
    }
}

fn epoll_wait(set: i32, millis: i32) -> i32 {
    // SAFETY: there is room for one event.
    unsafe { libc::epoll_wait(set, &mut std::mem::zeroed(), 1, millis) }
}

/// Long enough for any event to come, and short enough for a lost one to show as a result.
const PATIENCE: i32 = 10_000;

/// `wait` is given the event's descriptor, and starts a wait for it.
#[track_caller]
fn sees_a_perf_event(wait: impl Fn(Cast, i32) -> super::scenes::Join<i32> + Sync) {
    if PerfEvent::open().is_none() {
        return crate::support::skip("perf events are not allowed here");
    }
    let ready = agrees(|cast| {
        let event = PerfEvent::open().unwrap();
        let waiter = wait(cast, event.fd.as_raw_fd());
        event.trigger.send(()).unwrap();
        waiter()
    });
    assert_eq!(ready, 1);
}

#[test]
fn poll_and_select_see_a_perf_event() {
    sees_a_perf_event(|cast, fd| {
        cast.start("poll(), holding", move || {
            let quiet = eventfd();
            let mut entries =
                [quiet.as_raw_fd(), fd].map(|fd| libc::pollfd { fd, events: POLLIN, revents: 0 });
            // SAFETY: there are two entries.
            unsafe { libc::poll(entries.as_mut_ptr(), 2, PATIENCE) }
        })
    });
    alone(|| {
        sees_a_perf_event(|cast, fd| {
            // SAFETY: all zeros is an empty set, which has room for the number.
            cast.start("select(), holding", move || unsafe {
                let (mut set, mut time) = (std::mem::zeroed(), libc::timeval { tv_sec: 10, tv_usec: 0 });
                libc::FD_SET(fd, &mut set);
                libc::select(fd + 1, &mut set, null_mut(), null_mut(), &mut time)
            })
        });
    });
}

#[test]
fn an_epoll_set_sees_a_perf_event() {
    alone(|| {
        sees_a_perf_event(|cast, fd| {
            let set = epoll(fd, POLLIN).unwrap();
            cast.start("epoll_wait(), holding", move || epoll_wait(set.as_raw_fd(), PATIENCE))
        });
        // The event joins through a duplicate, while a call is parked on the set.
        sees_a_perf_event(|cast, fd| {
            let quiet = eventfd();
            let set = epoll(quiet.as_raw_fd(), POLLIN).unwrap();
            let duplicate = set.try_clone().unwrap();
            let waiter = cast.start("epoll_wait()", move || (epoll_wait(set.as_raw_fd(), PATIENCE), quiet).0);
            let mut event = libc::epoll_event { events: POLLIN as u32, u64: 0 };
            // SAFETY: the event is a live one.
            outcome(unsafe { libc::epoll_ctl(duplicate.as_raw_fd(), libc::EPOLL_CTL_ADD, fd, &mut event) })
                .unwrap();
            waiter
        });
    });
}

#[test]
fn a_read_of_a_perf_event_does_not_wait_for_a_sample() {
    match PerfEvent::open() {
        Some(event) => assert_eq!(agrees(|_| read(event.fd.as_raw_fd(), &mut [0; 8])), Ok(8)),
        None => crate::support::skip("perf events are not allowed here"),
    }
}

#[test]
fn a_poll_of_the_mount_table_holds_its_thread() {
    agrees(|cast| {
        let (mounts, (own, peer)) = (std::fs::File::open("/proc/self/mounts").unwrap(), unix());
        let waiter = cast.start("poll(), holding", move || {
            let wanted = [(mounts.as_raw_fd(), libc::POLLPRI), (own.as_raw_fd(), POLLIN)];
            let mut entries = wanted.map(|(fd, events)| libc::pollfd { fd, events, revents: 0 });
            // SAFETY: there are two entries.
            unsafe { libc::poll(entries.as_mut_ptr(), 2, -1) }
        });
        write(peer.as_raw_fd(), b"x").unwrap();
        waiter()
    });
}

/// The child asks to be traced only once its parent's wait has parked. Another child's wait must not be disturbed.
#[test]
fn a_wait_for_a_childs_end_reports_a_traced_stop() {
    // SAFETY: each child makes only system calls, and each wait writes the value that it is given.
    let scene = |cast: Cast| unsafe {
        let start = |body: fn()| {
            let (own, peer) = unix();
            match libc::fork() {
                0 => {
                    drop(own);
                    _ = read(peer.as_raw_fd(), &mut [0]);
                    body();
                    libc::_exit(3)
                }
                child => (child, move || write(own.as_raw_fd(), b"x").unwrap()),
            }
        };
        let (traced, release_traced) = start(|| {
            if libc::ptrace(libc::PTRACE_TRACEME, 0, 0usize, 0usize) == 0 {
                libc::kill(libc::getpid(), libc::SIGUSR1);
            }
        });
        let (other, release_other) = start(|| {});
        let status_of = |child| {
            let mut status = -1;
            (libc::waitpid(child, &mut status, 0) == child).then_some(status)
        };
        let other_waiter = cast.start("waitid()", move || {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            (libc::waitid(libc::P_PID, other as _, &mut info, libc::WEXITED), info.si_status())
        });
        let waiter = cast.start("waitpid()", move || status_of(traced));
        release_traced();
        let stop = waiter().unwrap();
        release_other();
        let end = libc::WIFSTOPPED(stop).then(|| (libc::kill(traced, libc::SIGKILL), status_of(traced)));
        (stop, end, other_waiter())
    };
    alone(|| match agrees(scene) {
        (stop, Some(_), _) => assert_eq!(libc::WSTOPSIG(stop), libc::SIGUSR1),
        _ => crate::support::skip("a child may not ask to be traced here"),
    });
}
