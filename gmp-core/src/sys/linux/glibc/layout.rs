//! All that is known of this process's blocks, and the header that gmp puts in front of each.

use super::block::ControlBlock;
use super::float_mode::FloatMode;
use super::renewal;
use super::storage::Storage;
use super::symbols::Symbols;
use super::template::{Image, Sample};
use super::thread_id::{self, THREAD_IDS};
use super::thread_list::ThreadList;
use super::thread_pointer::{self, at};
use crate::sys::memory;
use std::cell::Cell;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicUsize};

const MOST_HOST_WORDS: usize = 8;
/// Another thread may start between the two anchors, with a stack of its own, and so come between them on the list.
const TRIES: usize = 4;

/// Set once blocks can be made, which is before they have been tested.
pub(super) static LAYOUT: OnceLock<Layout> = OnceLock::new();

thread_local! {
    /// Null in a real thread's block.
    pub(super) static HEADER: Cell<*const Header> = const { Cell::new(std::ptr::null()) };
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

/// Offsets count from the thread pointer.
pub(super) struct Layout {
    host_words: [isize; MOST_HOST_WORDS],
    host_word_count: usize,
    /// The host word, if any, that lies in the descriptor: `getrandom`'s state. A forked child frees that of every
    /// descriptor on the list, so no two may hold the same. It is moved, where the others are copied.
    pub moved_word: Option<isize>,
    /// The whole of a block's memory, from its header on.
    pub place: Range<isize>,
    /// Where [`HEADER`] is.
    pub header_word: isize,
    pub descriptor: Image,
    pub libc_locals: Image,
    /// The thread pointer of the block that `renewal` copies.
    pub model: AtomicUsize,
    /// What it copies whole: the thread-locals of the program and its libraries, as far as libc's.
    pub renewed: Vec<Range<isize>>,
    pub symbols: Symbols,
    pub list: ThreadList,
    pub storage: Storage,
}

impl Layout {
    /// `own_words` are the addresses of the calling thread's host words that are gmp's.
    pub(super) fn discover(own_words: &[usize]) -> Result<Self, &'static str> {
        let mut symbols = Symbols::find()?;
        let header_word = thread_pointer::offset_of(HEADER.with(Cell::as_ptr).addr());
        let mut words: Vec<_> = own_words.iter().map(|&word| thread_pointer::offset_of(word)).collect();
        if !words.iter().chain([&header_word]).all(|word| symbols.extent.contains(word)) {
            return Err("gmp is part of a library that was loaded with dlopen");
        }
        if symbols.alignment > memory::page_size() {
            return Err("a thread-local is aligned to more than a page");
        }
        let (sample, list) = anchors(&symbols)?;
        symbols.resolver = sample.resolver;
        let (moved, copied): (Vec<_>, Vec<_>) =
            sample.cache_words.iter().partition(|word| symbols.descriptor.contains(word));
        if moved.len() > 1 {
            return Err("glibc keeps more in a thread's descriptor than expected");
        }
        words.extend(copied);
        let mut host_words = [0; MOST_HOST_WORDS];
        let room = host_words.get_mut(..words.len());
        room.ok_or("glibc keeps more for a thread's malloc than expected")?.copy_from_slice(&words);
        let round =
            |bytes: usize| bytes.next_multiple_of(symbols.alignment.max(align_of::<Header>())) as isize;
        let below = round(symbols.extent.start.unsigned_abs() + size_of::<Header>());
        let place = -below..round(symbols.extent.end as usize);
        let (storage, host_word_count) = (Storage::new(place.len()), words.len());
        let Sample { descriptor, libc_locals, .. } = sample;
        words.push(header_word);
        words.extend(libc_locals.relative_words());
        Ok(Self {
            model: AtomicUsize::new(0),
            renewed: renewal::stretches(symbols.early_locals(), words),
            host_words,
            host_word_count,
            moved_word: moved.first().copied(),
            place,
            header_word,
            descriptor,
            libc_locals,
            symbols,
            list,
            storage,
        })
    }

    #[inline(always)]
    pub(super) fn host_words(&self) -> &[isize] {
        &self.host_words[..self.host_word_count.min(MOST_HOST_WORDS)]
    }

    /// Whether a new thread is to keep the word as it is.
    pub(super) fn is_kept(&self, word: isize) -> bool {
        word == self.header_word || self.host_words().contains(&word)
    }

    /// In a forked child, whose list holds only the thread that forked, this gives new blocks a stretch of it.
    pub(super) fn anchor(&'static self) -> Result<(), &'static str> {
        if !self.list.is_anchored() && self.list.adopt(anchors(&self.symbols)?.1) {
            self.add_model()?;
        }
        Ok(())
    }

    /// Once for each process, before its other blocks.
    pub(super) fn add_model(&'static self) -> Result<(), &'static str> {
        thread_id::shuffle();
        let model = ControlBlock::untouched(self).map_err(|_| "there was no memory for a control block")?;
        let model = model.header().thread_pointer();
        // SAFETY: it is on the list, and is never finished.
        unsafe { self.list.keep_first(model.wrapping_add_signed(self.symbols.list_node)) };
        self.model.store(model, std::sync::atomic::Ordering::Release);
        Ok(())
    }

    /// The header of the block at a thread pointer, unless that is a real thread's. A signal handler may call this.
    ///
    /// # Safety
    /// The block is alive for as long as the result is used.
    pub(super) unsafe fn header_at<'a>(&self, block: usize) -> Option<&'a Header> {
        // SAFETY: the caller's promise. Only gmp's blocks have such ids.
        unsafe {
            let id = at::<u32>(block, self.symbols.thread_id).read_volatile();
            THREAD_IDS.contains(&id).then(|| &*at(block, self.place.start))
        }
    }
}

fn anchors(symbols: &Symbols) -> Result<(Sample, ThreadList), &'static str> {
    let sample = || match Sample::take(symbols) {
        Ok(sample) => sample.ok_or("glibc keeps a thread's id in an unfamiliar place"),
        Err(_) => Err("the system refused the thread that shows what a control block holds"),
    };
    let node = |sample: &Sample| sample.thread_pointer.wrapping_add_signed(symbols.list_node);
    let mut last = sample()?;
    for _ in 0..TRIES {
        let first = sample()?;
        // SAFETY: a sample's thread is never joined.
        let list = unsafe { ThreadList::between(node(&first), node(&last)) };
        // A `setuid` of another thread's may have changed a word of one of them.
        if let Some(list) = list.filter(|_| first.cache_words == last.cache_words) {
            return Ok((first, list));
        }
        last = first;
    }
    Err("glibc lists its threads in an unfamiliar way")
}
