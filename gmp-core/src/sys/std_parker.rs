//! Two facts that a `std::thread::Thread` does not tell: how many handles it has, and whether it has its token.
//!
//! On Linux the handle is an `Arc`, and the token is a futex word inside it. That is private to std, so the word is
//! found by watching a handle change. If anything is not as expected, nothing is known, and callers do without.

use super::arch;

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicUsize};
use std::ptr;
use std::thread::{self, Thread};
use std::time::Duration;

/// How many words of the `Arc` may come before the end of the token.
const WORDS: usize = 6;
const UNKNOWN: usize = 0;

static TOKEN_OFFSET: AtomicUsize = AtomicUsize::new(UNKNOWN);

fn address(thread: &Thread) -> usize {
    // SAFETY: a `Thread` holds at least a pointer, and so has that size and alignment.
    unsafe { ptr::from_ref(thread).cast::<*const u8>().read() }.expose_provenance()
}

/// Looks for the token, unless it has been found. For a thread whose handle nobody else uses.
pub(crate) fn learn() {
    if !cfg!(target_os = "linux")
        || size_of::<Thread>() != size_of::<usize>()
        || TOKEN_OFFSET.load(Relaxed) != UNKNOWN
    {
        return;
    }
    let probe = || {
        let thread = thread::current();
        // SAFETY: the handle's one word is the address of an allocation. The words read lie within its size class.
        let look = || -> [usize; WORDS] {
            std::array::from_fn(|word| unsafe { arch::peek(address(&thread) + 8 * word) })
        };
        let (before, copy) = (look(), thread.clone());
        copy.unpark();
        let unparked = look();
        drop(copy);
        thread::park_timeout(Duration::ZERO);
        let half = |words: &[usize; WORDS], index: usize| (words[index / 2] >> (32 * (index % 2))) as u32;
        let mut changed = (2..2 * WORDS).filter(|&index| half(&before, index) != half(&unparked, index));
        let token =
            changed.next().filter(|&index| (half(&before, index), half(&unparked, index)) == (0, 1))?;
        (changed.next().is_none() && unparked[0] == before[0] + 1 && look() == before).then_some(4 * token)
    };
    probe().inspect(|&offset| TOKEN_OFFSET.store(offset, Relaxed));
}

/// How many handles there are to this thread.
pub(crate) fn handles(thread: &Thread) -> Option<usize> {
    // SAFETY: `learn` has seen the `Arc`'s count in its first word.
    (TOKEN_OFFSET.load(Relaxed) != UNKNOWN).then(|| {
        unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address(thread))) }.load(Acquire)
    })
}

/// Takes the thread's token if it has one, as std's `park` does first.
pub(crate) fn take_token(thread: &Thread) -> Option<bool> {
    let offset = Some(TOKEN_OFFSET.load(Relaxed)).filter(|&offset| offset != UNKNOWN)?;
    // SAFETY: `learn` has seen the futex word there, which is 1 with a token and 0 without.
    let token = unsafe { AtomicU32::from_ptr(ptr::with_exposed_provenance_mut(address(thread) + offset)) };
    Some(token.compare_exchange(1, 0, Acquire, Relaxed).is_ok())
}
