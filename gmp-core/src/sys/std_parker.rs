//! What a `std::thread::Thread` does not offer: its count of handles, its token, and a way to give it a name.
//!
//! On Linux the handle is an `Arc`, which holds the token as a futex word and the name as an `Option<CString>`. That is
//! private to std, so both are found by looking at a handle. If anything is not as expected, nothing is known, and callers do without.

use super::arch;

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::ffi::CString;
use std::ptr;
use std::thread::{self, Thread};
use std::time::Duration;

/// How many words of the `Arc` may come before the end of the token.
const WORDS: usize = 6;
const UNKNOWN: usize = 0;

static TOKEN_OFFSET: AtomicUsize = AtomicUsize::new(UNKNOWN);
static NAME_OFFSET: AtomicUsize = AtomicUsize::new(UNKNOWN);

fn address(thread: &Thread) -> usize {
    // SAFETY: a `Thread` holds at least a pointer, and so has that size and alignment.
    unsafe { ptr::from_ref(thread).cast::<*const u8>().read() }.expose_provenance()
}

/// Looks for the token and the name, unless they have been found. For a thread with a name, whose handle nobody else uses.
pub(crate) fn learn() {
    if !cfg!(target_os = "linux")
        || size_of::<Thread>() != size_of::<usize>()
        || TOKEN_OFFSET.load(Relaxed) != UNKNOWN
    {
        return;
    }
    let probe = || {
        let thread = thread::current();
        let look = || -> [usize; WORDS] {
            // SAFETY: the handle's one word is the address of an allocation. The words read lie within its size class.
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
        (changed.next().is_none() && unparked[0] == before[0] + 1 && look() == before).then_some(())?;
        let name = thread.name().map(|name| [name.as_ptr().addr(), name.len() + 1]);
        let name = before.windows(2).position(|words| name.is_some_and(|name| words == name));
        NAME_OFFSET.store(name.filter(|_| is_address_and_size()).map_or(UNKNOWN, |word| 8 * word), Relaxed);
        Some(4 * token)
    };
    probe().inspect(|&offset| TOKEN_OFFSET.store(offset, Relaxed));
}

/// Whether an `Option<CString>` is an address and then a size.
fn is_address_and_size() -> bool {
    let name = Some(CString::from(c"x"));
    // SAFETY: it has at least that size and alignment, and no padding while it is `Some`.
    let words = || unsafe { ptr::from_ref(&name).cast::<[*const u8; 2]>().read() }.map(|word| word.addr());
    size_of_val(&name) == 16 && name.as_ref().is_some_and(|name| words() == [name.as_ptr().addr(), 2])
}

/// Gives the caller's `Thread` a name, unless it has one or somebody else has a handle.
pub(crate) fn name_caller(name: &str) {
    let (thread, offset) = (thread::current(), NAME_OFFSET.load(Relaxed));
    if offset != UNKNOWN && thread.name().is_none() && handles(&thread) == Some(2) {
        let place = ptr::with_exposed_provenance_mut::<Option<CString>>(address(&thread) + offset);
        // SAFETY: `learn` has seen the name there. The only other handle is the caller's thread-local, and nothing
        // borrows from that. The name is UTF-8, as std requires.
        unsafe { place.write_volatile(CString::new(name.replace('\0', "\u{fffd}")).ok()) };
    }
}

/// How many handles there are to this thread.
pub(crate) fn handles(thread: &Thread) -> Option<usize> {
    (TOKEN_OFFSET.load(Relaxed) != UNKNOWN).then(|| {
        // SAFETY: `learn` has seen the `Arc`'s count in its first word.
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

static ARE_UNPARKS_EXPECTED: AtomicBool = AtomicBool::new(!cfg!(target_os = "linux"));

/// Whether any code in the program calls [`expect_unparks`], now or later.
#[inline]
pub(crate) fn are_unparks_expected() -> bool {
    ARE_UNPARKS_EXPECTED.load(Relaxed)
}

/// For a generic function, which is compiled only into programs that use it. It gives those a constructor, so they say
/// so as they are loaded.
#[inline(always)]
pub(crate) fn expect_unparks() {
    extern "C" fn construct() {
        ARE_UNPARKS_EXPECTED.store(true, Relaxed);
    }
    // SAFETY: no instruction, only an entry in the list of functions that the loader calls.
    #[cfg(target_os = "linux")]
    unsafe {
        std::arch::asm!(
            ".pushsection .init_array.00101, \"aw\", %init_array",
            ".balign 8",
            ".quad {}",
            ".popsection",
            sym construct,
            options(nomem, nostack, preserves_flags),
        );
    }
    #[cfg(not(target_os = "linux"))]
    construct();
}
