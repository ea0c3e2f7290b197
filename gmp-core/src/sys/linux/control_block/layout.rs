//! All that is known of this process's blocks, and the header that gmp puts in front of each.

use super::float_mode::FloatMode;
use super::storage::Storage;
use super::thread_pointer::at;
use crate::sys::{arch, memory};
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

const MOST_HOST_WORDS: usize = 8;

/// Set once blocks can be made, which is before they have been tested.
pub(super) static LAYOUT: OnceLock<Layout> = OnceLock::new();

/// A word of the descriptor that the C library does not use while a thread runs. glibc has set it aside for good, and
/// musl keeps a thread's result there.
pub(super) const MARK_WORD: isize = match (cfg!(target_env = "musl"), cfg!(target_arch = "x86_64")) {
    (false, true) => 56,
    (false, false) => 8,
    (true, true) => 112,
    (true, false) => -104,
};

/// What a block has at [`MARK_WORD`]. No real thread has it there, and nor has a block of another copy of gmp, which
/// another library may have brought into the process.
#[inline(always)]
pub(super) fn mark() -> usize {
    std::ptr::from_ref(&LAYOUT).addr()
}

/// The thread-locals, errno, pthread keys and identity of one virtual thread at a time. Dropping one leaks it.
pub(crate) struct ControlBlock(pub(super) NonNull<Header>);

// SAFETY: what is in it is used only while a thread pointer is at it, and to that code it is one thread throughout.
unsafe impl Send for ControlBlock {}

impl ControlBlock {
    #[inline]
    pub(crate) fn address(&self) -> usize {
        self.0.addr().get()
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: invariant 1.
        unsafe { self.0.as_ref() }
    }
}

/// Starts loading what mounting touches of the block at this [address](ControlBlock::address), which may be stale.
#[inline]
pub(crate) fn prefetch(address: usize) {
    let Some(layout) = LAYOUT.get() else { return };
    let base = address.wrapping_add_signed(-layout.place.start);
    arch::prefetch(address, 1);
    arch::prefetch(base, 1);
    layout.host_words().iter().for_each(|&word| arch::prefetch(base.wrapping_add_signed(word), 1));
}

/// It starts a block's memory.
pub(super) struct Header {
    pub layout: &'static Layout,
    /// The host's thread pointer while the block is in use, and else 0.
    pub host: AtomicUsize,
    /// The ends of its goroutine's stack.
    pub stack: [AtomicUsize; 2],
    /// From `pthread_setname_np`; empty if it has none.
    pub name: [AtomicU8; 16],
    pub float_mode: FloatMode,
    /// Its thread id. The descriptor has it too, until a fork puts the child's there.
    pub id: AtomicU32,
    /// Its code is in the middle of something that must end on the same host.
    pub stays: AtomicBool,
}

impl Header {
    #[inline(always)]
    pub(super) fn thread_pointer(&self) -> usize {
        std::ptr::from_ref(self).addr().wrapping_add_signed(-self.layout.place.start)
    }
}

/// What a C library's blocks look like. Offsets count from the thread pointer.
pub(super) struct Shape {
    /// All of a block but its header.
    pub extent: Range<isize>,
    pub alignment: usize,
    /// What a `pthread_t` points to.
    pub descriptor: Range<isize>,
    pub thread_id: isize,
    /// The words that belong to the kernel thread.
    pub host_words: Vec<isize>,
    /// The words that the library keeps for a thread, and that only the thread itself changes.
    pub own_words: Vec<isize>,
}

/// Offsets count from the thread pointer.
pub(super) struct Layout {
    host_words: [isize; MOST_HOST_WORDS],
    host_word_count: usize,
    /// The host word, if any, that lies in the descriptor: `getrandom`'s state. A forked child frees that of every
    /// descriptor on the list, so no two may hold the same. It is moved, where the others are copied.
    pub moved_word: Option<isize>,
    /// The whole of a block's memory, from its header on.
    pub place: Range<isize>,
    pub shape: Shape,
    pub storage: Storage,
}

impl Layout {
    pub(super) fn new(shape: Shape) -> Result<Self, &'static str> {
        if shape.alignment > memory::page_size() {
            return Err("a thread-local is aligned to more than a page");
        }
        let (moved, copied): (Vec<_>, Vec<_>) =
            shape.host_words.iter().partition(|word| shape.descriptor.contains(word));
        if moved.len() > 1 || copied.len() > MOST_HOST_WORDS {
            return Err("the C library keeps more for each kernel thread than expected");
        }
        let mut host_words = [0; MOST_HOST_WORDS];
        host_words[..copied.len()].copy_from_slice(&copied);
        let round = |bytes: usize| bytes.next_multiple_of(shape.alignment.max(align_of::<Header>())) as isize;
        let below = round(shape.extent.start.unsigned_abs() + size_of::<Header>());
        let place = -below..round(shape.extent.end as usize);
        Ok(Self {
            host_words,
            host_word_count: copied.len(),
            moved_word: moved.first().copied(),
            storage: Storage::new(place.len()),
            place,
            shape,
        })
    }

    /// Those that are copied.
    #[inline(always)]
    pub(super) fn host_words(&self) -> &[isize] {
        &self.host_words[..self.host_word_count.min(MOST_HOST_WORDS)]
    }
}

/// Whether a thread pointer is at one of gmp's blocks. A signal handler may call this.
///
/// # Safety
/// It is a live thread's or block's.
#[inline(always)]
pub(super) unsafe fn is_block(base: usize) -> bool {
    // SAFETY: the caller's promise. Every descriptor reaches that far.
    unsafe { at::<usize>(base, MARK_WORD).read_volatile() == mark() }
}

/// The header of the block at a thread pointer, unless that is a real thread's. A signal handler may call this.
///
/// # Safety
/// The block is alive for as long as the result is used.
#[inline(always)]
pub(super) unsafe fn header_at<'a>(base: usize) -> Option<&'a Header> {
    // SAFETY: the caller's promise, and a marked block has a header.
    unsafe { is_block(base).then(|| LAYOUT.get()).flatten().map(|layout| &*at(base, layout.place.start)) }
}
