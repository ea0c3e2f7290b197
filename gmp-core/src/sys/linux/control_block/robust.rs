//! Robust mutexes that a virtual thread still holds as it ends. For a real thread, the kernel or musl does this.
//!
//! The descriptor has the head of a circular list that runs through those mutexes. It is the kernel's
//! `robust_list_head`, and the head is its first word.

use super::image::Image;
use super::thread_pointer::at;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Relaxed, Release};

const OWNER_DIED: u32 = 1 << 30;
const HAS_WAITERS: u32 = 1 << 31;
/// From a mutex's link to its lock word. Programs allocate mutexes, so this is part of the library's ABI.
const LOCK_WORD: isize = if cfg!(target_env = "musl") { -28 } else { -32 };

/// Where a new thread's descriptor has the head, which points to itself. On x86-64 so does the very first word.
pub(super) fn find_head(descriptor: &Image) -> Option<isize> {
    let mut heads = descriptor.words().filter(|word| word.relative && word.value as isize == word.offset);
    heads.find(|word| word.offset != 0).map(|word| word.offset)
}

/// Has the next thread that locks each of them learn that its owner has died.
///
/// # Safety
/// `head` is the address of the caller's own head.
#[inline]
pub(super) unsafe fn abandon_all(head: usize) {
    #[cold]
    unsafe fn abandon(link: usize) {
        // SAFETY: a mutex lives for as long as it is locked. A wake-up at an address that is freed does no harm.
        unsafe {
            let word = at::<u32>(link, LOCK_WORD);
            _ = AtomicU32::from_ptr(word)
                .fetch_update(Release, Relaxed, |old| Some(old & HAS_WAITERS | OWNER_DIED));
            for scope in [0, libc::FUTEX_PRIVATE_FLAG] {
                libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE | scope, 1);
            }
        }
    }
    // SAFETY: only the owner changes its list. A link's lowest bit is a flag.
    unsafe {
        loop {
            let first = at::<usize>(head, 0).read() & !1;
            if first == head {
                return;
            }
            at::<usize>(head, 0).write(at::<usize>(first, 0).read());
            abandon(first);
        }
    }
}
