//! The kinds of file whose readiness the poller may wait for in a caller's place.
//!
//! That is right only if asking a file for its readiness changes nothing, and gives every thread the same answer. A
//! perf event, `/proc/mounts` and a pressure trigger each report an event once, so the poller would take it from the
//! caller. A signalfd and an io_uring answer for the thread that asks. A driver may do anything. So this is a list of
//! the kinds that are known to be right, and a call on any other holds its thread.

use std::os::fd::RawFd;

/// Whether a file may be watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub(crate) enum Verdict {
    Yes,
    No,
    /// It is an epoll set, which asks its members whenever it is asked.
    AsItsMembers,
    Closed,
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn verdict(_: RawFd) -> Verdict {
    Verdict::No
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn check_members(_: RawFd) -> Result<(), Option<RawFd>> {
    Err(None)
}

#[cfg(target_os = "linux")]
pub(crate) use linux::{check_members, verdict};

#[cfg(target_os = "linux")]
mod linux {
    use super::{RawFd, Verdict};
    use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX, AF_VSOCK, c_int};
    use std::mem::MaybeUninit;

    pub(crate) fn verdict(fd: RawFd) -> Verdict {
        let is_known = match family(fd) {
            Some(family) => {
                matches!(family, AF_INET | AF_INET6 | AF_UNIX | AF_NETLINK | AF_PACKET | AF_VSOCK)
            }
            None => match status(fd).map(|status| status.st_mode & libc::S_IFMT) {
                None => return Verdict::Closed,
                Some(libc::S_IFIFO) => true,
                // SAFETY: it takes no pointer.
                Some(libc::S_IFCHR) => (unsafe { libc::isatty(fd) }) == 1,
                Some(_) => return verdict_by_name(fd),
            },
        };
        if is_known { Verdict::Yes } else { Verdict::No }
    }

    /// Files without an inode of their own differ only in the name that `/proc` gives them.
    fn verdict_by_name(fd: RawFd) -> Verdict {
        let name = std::fs::read_link(format!("/proc/thread-self/fd/{fd}")).unwrap_or_default();
        match name.to_str().and_then(|name| name.strip_prefix("anon_inode:")) {
            Some("[eventfd]" | "[timerfd]" | "[pidfd]" | "inotify") => Verdict::Yes,
            Some("[eventpoll]") => Verdict::AsItsMembers,
            _ => Verdict::No,
        }
    }

    /// Fails unless every member of an epoll set may be watched, with the member that may not, if that is known.
    pub(crate) fn check_members(set: RawFd) -> Result<(), Option<RawFd>> {
        check_nested(set, MOST_NESTED)
    }

    /// How deep Linux nests epoll sets.
    const MOST_NESTED: u32 = 5;

    fn check_nested(set: RawFd, depth: u32) -> Result<(), Option<RawFd>> {
        let listing = std::fs::read_to_string(format!("/proc/thread-self/fdinfo/{set}")).map_err(|_| None)?;
        listing.lines().filter_map(|line| line.strip_prefix("tfd:")).try_for_each(|line| {
            let member = parse_member(line).ok_or(None)?;
            match verdict(member) {
                Verdict::Yes => Ok(()),
                Verdict::AsItsMembers if depth > 0 => check_nested(member, depth - 1),
                Verdict::No => Err(Some(member)),
                _ => Err(None),
            }
        })
    }

    /// The number in a line such as `5 events: 19 data: 7 pos:0 ino:61af sdev:7`, if it still stands for that inode.
    fn parse_member(line: &str) -> Option<RawFd> {
        let mut words = line.split_whitespace();
        let member = words.next()?.parse().ok()?;
        let inode = u64::from_str_radix(words.find_map(|word| word.strip_prefix("ino:"))?, 16).ok()?;
        (status(member)?.st_ino == inode).then_some(member)
    }

    /// `None` unless it is a socket.
    fn family(fd: RawFd) -> Option<c_int> {
        let (mut family, mut size) = (0, size_of::<c_int>() as libc::socklen_t);
        // SAFETY: it writes at most `size` bytes.
        let result = unsafe {
            libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_DOMAIN, (&raw mut family).cast(), &mut size)
        };
        (result == 0).then_some(family)
    }

    fn status(fd: RawFd) -> Option<libc::stat> {
        let mut status = MaybeUninit::uninit();
        // SAFETY: it writes that `stat`, unless it fails.
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) }
    }
}
