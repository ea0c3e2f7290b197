//! The memory of blocks. It is mapped in chunks, and given back page by page.
//!
//! Once there are many blocks, each further chunk is one huge page, if the system has those. That spares a fault for
//! each new block, and a miss in the TLB for each switch.

use super::lock::lock;
use super::thread_pointer::at;
use crate::sys::fork::OnlyThread;
use crate::sys::memory;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::{io, ptr};

/// The places in a chunk that is no huge page.
const PER_CHUNK: usize = 64;
/// With base pages of 4 KiB. Where a huge page is larger, such a chunk simply gets none.
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed memory that, unlike a stack's, a forked child and a core file get too.
pub(super) fn map(len: usize) -> io::Result<usize> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: a new mapping at an address of the kernel's choice.
    match unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.expose_provenance()),
    }
}

/// Like [`map`], for one huge page.
fn map_huge_page() -> io::Result<usize> {
    let mapped = map(2 * HUGE_PAGE)?;
    // New mappings lie below older ones, so the upper part can merge with the last chunk.
    let start = (mapped + HUGE_PAGE) / HUGE_PAGE * HUGE_PAGE;
    // SAFETY: parts of the new mapping. A part that cannot be unmapped is never touched.
    unsafe {
        libc::munmap(at(mapped, 0), start - mapped);
        libc::munmap(at(start + HUGE_PAGE, 0), mapped + HUGE_PAGE - start);
        libc::madvise(at(start, 0), HUGE_PAGE, libc::MADV_HUGEPAGE);
    }
    Ok(start)
}

pub(super) struct Storage {
    /// The size of a place, a multiple of the alignment, which is at most a page.
    stride: usize,
    chunks: Mutex<Chunks>,
}

#[derive(Default)]
struct Chunks {
    by_address: BTreeMap<usize, Chunk>,
    with_room: BTreeSet<usize>,
}

struct Chunk {
    len: usize,
    /// The numbers of the places that are not in use, with the lowest last.
    free: Vec<u16>,
}

impl Storage {
    pub(super) fn new(stride: usize) -> Self {
        Self { stride, chunks: Mutex::default() }
    }

    /// The parent's places are leaked.
    pub(super) fn enter_child(&'static self, only_thread: &OnlyThread) {
        only_thread.reset(&self.chunks, Mutex::default());
    }

    /// The address of a place that is not in use. Its contents are arbitrary.
    pub(super) fn take(&self) -> io::Result<usize> {
        let chunks = &mut *lock(&self.chunks);
        let start = match chunks.with_room.first() {
            Some(&start) => start,
            None => self.add_chunk(chunks)?,
        };
        let free = &mut chunks.by_address.get_mut(&start).expect("a listed chunk").free;
        let index = free.pop().expect("a chunk with room");
        if free.is_empty() {
            chunks.with_room.remove(&start);
        }
        Ok(start + usize::from(index) * self.stride)
    }

    fn add_chunk(&self, chunks: &mut Chunks) -> io::Result<usize> {
        let small = PER_CHUNK * self.stride;
        let wants_huge_page = small <= HUGE_PAGE && chunks.by_address.len() * small >= HUGE_PAGE / 2;
        let (start, len) = match wants_huge_page.then(map_huge_page) {
            Some(Ok(start)) => (start, HUGE_PAGE),
            _ => (map(small)?, small),
        };
        chunks.by_address.insert(start, Chunk { len, free: (0..(len / self.stride) as u16).rev().collect() });
        chunks.with_room.insert(start);
        Ok(start)
    }

    /// # Safety
    /// Each place came from [`take`](Self::take), and nothing uses it any more.
    pub(super) unsafe fn give(&self, mut places: Vec<usize>) {
        places.sort_unstable();
        let mut places = &places[..];
        while let Some(&first) = places.first() {
            let chunks = &mut *lock(&self.chunks);
            let (&start, chunk) =
                chunks.by_address.range_mut(..=first).next_back().expect("the place's chunk");
            let of_chunk = places.split_off(..places.partition_point(|&place| place < start + chunk.len));
            chunk
                .free
                .extend(of_chunk.into_iter().flatten().map(|place| ((place - start) / self.stride) as u16));
            chunk.free.sort_unstable_by(|one, other| other.cmp(one));
            let is_unused = chunk.free.len() == chunk.len / self.stride;
            // SAFETY: none of its places is in use. Unmapping fails if that would take one mapping too many.
            if is_unused && unsafe { libc::munmap(at(start, 0), chunk.len) } == 0 {
                chunks.by_address.remove(&start);
                chunks.with_room.remove(&start);
            } else {
                self.release_free_pages(start, chunk);
                chunks.with_room.insert(start);
            }
        }
    }

    /// Under the lock, so that nobody takes a place meanwhile.
    fn release_free_pages(&self, start: usize, chunk: &Chunk) {
        if chunk.len == HUGE_PAGE {
            // SAFETY: advice that changes no contents. Without it the kernel would in time fill the holes again.
            unsafe { libc::madvise(at(start, 0), chunk.len, libc::MADV_NOHUGEPAGE) };
        }
        for run in chunk.free.chunk_by(|upper, lower| *upper == lower + 1) {
            let place = |index: usize| start + index * self.stride;
            let end = usize::from(run[0]) + 1;
            // SAFETY: no place that is in use reaches into this stretch.
            unsafe { memory::release_within(place(end - run.len())..place(end)) };
        }
    }
}
