//! The memory of blocks. It is mapped in chunks, and given back page by page.

use super::lock::lock;
use super::thread_pointer::at;
use crate::sys::fork::OnlyThread;
use crate::sys::memory;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::{io, ptr};

const PER_CHUNK: usize = u64::BITS as usize;

/// Zeroed memory that, unlike a stack's, a forked child and a core file get too.
pub(super) fn map(len: usize) -> io::Result<usize> {
    let (access, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: a new mapping at an address of the kernel's choice.
    match unsafe { libc::mmap(ptr::null_mut(), len, access, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        start => Ok(start.expose_provenance()),
    }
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
    /// A bit for each place.
    taken: u64,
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
            None => {
                let start = map(PER_CHUNK * self.stride)?;
                chunks.by_address.insert(start, Chunk { taken: 0 });
                chunks.with_room.insert(start);
                start
            }
        };
        let chunk = chunks.by_address.get_mut(&start).expect("a listed chunk");
        let index = chunk.taken.trailing_ones() as usize;
        chunk.taken |= 1 << index;
        if chunk.taken == u64::MAX {
            chunks.with_room.remove(&start);
        }
        Ok(start + index * self.stride)
    }

    /// # Safety
    /// Each place came from [`take`](Self::take), and nothing uses it any more.
    pub(super) unsafe fn give(&self, mut places: Vec<usize>) {
        places.sort_unstable();
        let (mut places, len) = (&places[..], PER_CHUNK * self.stride);
        while let Some(&first) = places.first() {
            let chunks = &mut *lock(&self.chunks);
            let (&start, chunk) =
                chunks.by_address.range_mut(..=first).next_back().expect("the place's chunk");
            let of_chunk = places.split_off(..places.partition_point(|&place| place < start + len));
            of_chunk
                .into_iter()
                .flatten()
                .for_each(|place| chunk.taken &= !(1 << ((place - start) / self.stride)));
            // SAFETY: none of its places is in use. Unmapping fails if that would take one mapping too many.
            if chunk.taken == 0 && unsafe { libc::munmap(at(start, 0), len) } == 0 {
                chunks.by_address.remove(&start);
                chunks.with_room.remove(&start);
            } else {
                self.release_free_pages(start, chunk.taken);
                chunks.with_room.insert(start);
            }
        }
    }

    /// Under the lock, so that nobody takes a place meanwhile.
    fn release_free_pages(&self, start: usize, taken: u64) {
        let (page, mut free_from) = (memory::page_size(), 0);
        for index in (0..=PER_CHUNK).filter(|&index| index == PER_CHUNK || taken >> index & 1 == 1) {
            let pages = (free_from * self.stride).next_multiple_of(page)..index * self.stride / page * page;
            if !pages.is_empty() {
                // SAFETY: whole pages of ours, which no place that is in use reaches into.
                unsafe { libc::madvise(at(start + pages.start, 0), pages.len(), libc::MADV_DONTNEED) };
            }
            free_from = index + 1;
        }
    }
}
