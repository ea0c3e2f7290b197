//! What kind of file a descriptor stands for, and guesses that spare most calls the asking.
//!
//! A guess is only ever *file* or *socket*, which do no harm if they are out of date: a socket call on another file
//! fails, and a call that holds its thread is always right.

use super::blocking::option;
use super::errno::{Outcome, check};
use gmp_core::intercept::Call;
use libc::{c_int, c_void};
use std::cell::Cell;
use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

/// The major number of `/dev/null`, `/dev/zero` and `/dev/urandom`.
const MEMORY_DEVICES: u32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// It cannot be polled.
    File = 1,
    Socket,
    Pipe,
    /// A terminal, or another character device.
    Device,
    /// An eventfd, a timerfd, an inotify instance or the like.
    Other,
}

/// By descriptor: 0, or a kind.
static GUESSES: [AtomicU8; 1 << 20] = [const { AtomicU8::new(0) }; 1 << 20];

/// The hashes of paths that have led to a file, each at the place that its lowest bits give.
static PATHS_OF_FILES: [AtomicU32; 1 << 12] = [const { AtomicU32::new(0) }; 1 << 12];

thread_local! {
    /// The descriptor that this goroutine has last opened without a guess, and the hash of its path.
    static OPENED: Cell<Option<(c_int, u32)>> = const { Cell::new(None) };
}

/// Some socket has been seen with `SO_RCVLOWAT`, so each receive must ask for it.
static LOW_WATER_IS_USED: AtomicBool = AtomicBool::new(false);

#[inline]
fn is_guessed(fd: c_int, kind: Kind) -> bool {
    GUESSES.get(fd as usize).is_some_and(|guess| guess.load(Relaxed) == kind as u8)
}

#[inline]
fn store(fd: c_int, code: u8) {
    if let Some(guess) = GUESSES.get(fd as usize).filter(|guess| guess.load(Relaxed) != code) {
        guess.store(code, Relaxed);
    }
}

#[inline]
pub(super) fn forget(fd: c_int) {
    store(fd, 0);
}

impl Kind {
    #[inline]
    pub(super) fn guess(fd: c_int) -> Self {
        [Self::File, Self::Socket]
            .into_iter()
            .find(|&kind| is_guessed(fd, kind))
            .unwrap_or_else(|| Self::of(fd))
    }

    /// A bad descriptor counts as a file.
    pub(super) fn of(fd: c_int) -> Self {
        let mut status = MaybeUninit::<libc::stat>::uninit();
        // SAFETY: it writes that `stat`, unless it fails.
        let Some(status) =
            (unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) })
        else {
            return Self::File;
        };
        let kind = match status.st_mode & libc::S_IFMT {
            libc::S_IFSOCK => Self::Socket,
            libc::S_IFIFO => Self::Pipe,
            libc::S_IFCHR if libc::major(status.st_rdev) != MEMORY_DEVICES => Self::Device,
            0 => Self::Other,
            _ => Self::File,
        };
        if let Some((_, path)) = OPENED.take().filter(|&(opened, _)| (opened, kind) == (fd, Self::File)) {
            place_of(path).store(path, Relaxed);
        }
        match kind {
            Self::File => store(fd, kind as u8),
            Self::Socket => meet_socket(fd),
            _ => forget(fd),
        }
        kind
    }
}

fn place_of(path: u32) -> &'static AtomicU32 {
    &PATHS_OF_FILES[path as usize % PATHS_OF_FILES.len()]
}

/// Makes `open`, which opens `path`. A path that has led to a file before is guessed to do so again.
#[inline]
pub(super) unsafe fn open(call: &Call, path: *const c_void, open: impl FnOnce() -> c_int) -> Outcome {
    let fd = call.hold(|| check(open()))?;
    // SAFETY: invariant 1, and the kernel has accepted it.
    let path = unsafe { CStr::from_ptr(path.cast()) }.to_bytes();
    // These name descriptors, as `/dev/stdin` does, and so lead to another kind each time.
    if path.starts_with(b"/dev/") || path.starts_with(b"/proc/") {
        forget(fd as c_int);
        return Ok(fd);
    }
    let path = path.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33) ^ u32::from(byte));
    if place_of(path).load(Relaxed) == path {
        store(fd as c_int, Kind::File as u8);
    } else {
        OPENED.set(Some((fd as c_int, path)));
    }
    Ok(fd)
}

/// A socket may have got its low-water mark elsewhere, so each is asked once.
#[inline]
fn meet_socket(fd: c_int) {
    if !is_guessed(fd, Kind::Socket)
        && let Some(mark) = option::<c_int>(fd, libc::SO_RCVLOWAT)
    {
        if mark > 1 {
            LOW_WATER_IS_USED.store(true, Relaxed);
        }
        store(fd, Kind::Socket as u8);
    }
}

/// For any caller of `setsockopt`.
pub(super) fn note_option(level: c_int, name: c_int) {
    if (level, name) == (libc::SOL_SOCKET, libc::SO_RCVLOWAT) {
        LOW_WATER_IS_USED.store(true, Relaxed);
    }
}

/// Whether a receive that blocks would wait for more than one byte, on a stream.
#[inline]
pub(super) fn has_low_water(fd: c_int) -> bool {
    meet_socket(fd);
    LOW_WATER_IS_USED.load(Relaxed) && option(fd, libc::SO_RCVLOWAT) > Some(1)
}
