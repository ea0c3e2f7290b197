//! Blocks for glibc, from version 2.34 on, linked either way.

mod renewal;
mod setxid;
mod symbols;
mod teardown;
mod template;
mod thread_list;
#[cfg(not(target_feature = "crt-static"))]
pub(super) mod trials;

use super::ControlBlock;
use super::image::Image;
use super::layout::{MARK_WORD, Shape};
use super::module::Module;
use super::thread_pointer::{self, at};
use super::{robust, storage};
use crate::sys::fork::OnlyThread;
use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Release;
use symbols::{Symbols, UNFAMILIAR};
use template::Sample;
use thread_list::ThreadList;

/// What `sched_getcpu` takes as a sign that it must ask the kernel.
const RSEQ_UNREGISTERED: i32 = -2;
/// Another thread may start between the two anchors, with a stack of its own, and so come between them on the list.
const TRIES: usize = 4;

/// Offsets count from the thread pointer.
pub(super) struct Library {
    symbols: Symbols,
    descriptor: Image,
    libc_locals: Image,
    /// Those of libc's thread-locals that point into their own block.
    relative_locals: Image,
    /// What `renewal` copies whole: the thread-locals of the program and its libraries, as far as libc's.
    renewed: Vec<Range<isize>>,
    /// The thread pointer of the block that `renewal` copies from.
    model: AtomicUsize,
    /// The module that gmp is in, if its thread-locals may be dynamic.
    own_module: Option<Module>,
    resolver: Option<isize>,
    robust_head: isize,
    /// Where the descriptor has the start of the stack. The size follows.
    #[cfg(target_feature = "crt-static")]
    stack: isize,
    list: ThreadList,
}

impl Library {
    pub(super) fn discover() -> Result<(Self, Shape), &'static str> {
        let symbols = Symbols::find()?;
        let (sample, list) = anchors(&symbols)?;
        let relative_locals: Image = sample.libc_locals.words().filter(|word| word.relative).collect();
        let kept = relative_locals.words().map(|word| word.offset).chain(sample.cache_words.iter().copied());
        let is_marked = sample.descriptor.words().any(|word| word.offset == MARK_WORD)
            // SAFETY: a word of a thread that has ended, and is never joined.
            || unsafe { at::<usize>(sample.thread_pointer, MARK_WORD).read() } != 0;
        if is_marked || sample.resolver.is_some_and(|state| !symbols.descriptor.contains(&state)) {
            return Err(UNFAMILIAR);
        }
        let shape = Shape {
            extent: symbols.extent.clone(),
            alignment: symbols.alignment,
            descriptor: symbols.descriptor.clone(),
            thread_id: symbols.thread_id,
            host_words: sample.cache_words.clone(),
            // In a static link libc's thread-locals cannot be told from the program's.
            own_words: template::words(&symbols)
                .filter(|word| !cfg!(target_feature = "crt-static") || symbols.descriptor.contains(word))
                .filter(|&word| !template::is_written_by_others(&symbols, word))
                .collect(),
        };
        #[cfg(target_feature = "crt-static")]
        let stack =
            sample.descriptor.words().find(|word| word.value == sample.stack).ok_or(UNFAMILIAR)?.offset;
        let library = Self {
            renewed: stretches(symbols.early_locals(), kept.collect()),
            robust_head: robust::find_head(&sample.descriptor).ok_or(UNFAMILIAR)?,
            #[cfg(target_feature = "crt-static")]
            stack,
            own_module: Module::all().into_iter().find(|module| module.is_own),
            model: AtomicUsize::new(0),
            resolver: sample.resolver,
            descriptor: sample.descriptor,
            libc_locals: sample.libc_locals,
            relative_locals,
            symbols,
            list,
        };
        library.add_model()?;
        Ok((library, shape))
    }

    /// The last step of the self-test that comes before the first block.
    pub(super) fn take_over(&self) -> Result<(), &'static str> {
        setxid::redirect().then_some(()).ok_or("glibc's handler for setuid is not where it was expected")
    }

    /// The last step of the self-test, for a version that gmp has not been tested on.
    pub(super) fn try_out(&self, block: &mut ControlBlock) -> Result<(), &'static str> {
        #[cfg(not(target_feature = "crt-static"))]
        if trials::are_due() {
            return trials::run(block);
        }
        _ = block;
        Ok(())
    }

    /// In a forked child, whose list holds only the thread that forked, this gives new blocks a stretch of it.
    pub(super) fn prepare_process(&self) -> Result<(), &'static str> {
        if !self.list.is_anchored() && self.list.adopt(anchors(&self.symbols)?.1) {
            self.add_model()?;
        }
        Ok(())
    }

    /// Once for each process, before its blocks.
    fn add_model(&self) -> Result<(), &'static str> {
        let Symbols { extent, alignment, list_node, .. } = &self.symbols;
        let model = storage::map(extent.len() + alignment).and_then(|start| {
            let model = start.wrapping_add_signed(-extent.start).next_multiple_of(*alignment);
            // SAFETY: the memory is never unmapped. No kernel thread has that id.
            unsafe { self.build(model, i32::MAX as u32).map(|()| model) }
        });
        let model = model.map_err(|_| "there was no memory for a control block")?;
        // SAFETY: it is on the list for good.
        unsafe { self.list.keep_first(model.wrapping_add_signed(*list_node)) };
        self.model.store(model, Release);
        Ok(())
    }

    /// `host` is that of the block that has forked, if one has. glibc has taken the block for the one thread that is
    /// left, and is about to give the host's stack and descriptor to the next thread that starts.
    pub(super) fn enter_child(&'static self, host: Option<usize>, only_thread: &OnlyThread) {
        self.list.enter_child(only_thread);
        let Some(host) = host else { return };
        // SAFETY: the host's memory is still mapped.
        unsafe {
            thread_list::withdraw(host.wrapping_add_signed(self.symbols.list_node), only_thread);
            at::<i32>(host, self.symbols.thread_id).write(libc::getpid());
        }
    }

    /// # Safety
    /// `base` is the thread pointer of zeroed memory for a block, which keeps invariant 1, also after a failure.
    pub(super) unsafe fn build(&self, base: usize, id: u32) -> io::Result<()> {
        let symbols = &self.symbols;
        // SAFETY: the caller's promise. The block is listed before the loader fills it, so no `dlopen` can miss it.
        unsafe {
            self.descriptor.write_to(base);
            at::<u32>(base, symbols.thread_id).write(id);
            self.list.add(base.wrapping_add_signed(symbols.list_node));
            if (symbols.allocate_tls)(base).is_null() {
                self.unlist(base);
                return Err(io::ErrorKind::OutOfMemory.into());
            }
            self.libc_locals.write_to(base);
            symbols.rseq_cpu.inspect(|&cpu| at::<i32>(base, cpu).write(RSEQ_UNREGISTERED));
        }
        Ok(())
    }

    /// # Safety
    /// `base` is the thread pointer of a block that the caller owns.
    #[cfg(target_feature = "crt-static")]
    pub(super) unsafe fn set_stack(&self, base: usize, stack: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe { at::<[usize; 2]>(base, self.stack).write([stack.start, stack.len()]) };
    }

    /// # Safety
    /// `base` is the thread pointer of a block that is on the list.
    pub(super) unsafe fn unlist(&self, base: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.list.remove(base.wrapping_add_signed(self.symbols.list_node)) };
    }

    /// Returns once glibc cannot be looking at a block that was taken off the list before. False if that is unknown.
    pub(super) fn await_readers(&self) -> bool {
        thread_list::await_readers()
    }

    /// Frees the block's table of modules, and its dynamic thread-locals.
    ///
    /// # Safety
    /// Nothing can reach the block at `base` any more.
    pub(super) unsafe fn dismantle(&self, base: usize) {
        // SAFETY: the caller's promise.
        unsafe { (self.symbols.deallocate_tls)(base, false) };
    }
}

/// `whole`, but for the words at the offsets `kept`.
fn stretches(whole: Range<isize>, mut kept: Vec<isize>) -> Vec<Range<isize>> {
    kept.retain(|word| whole.contains(word));
    kept.sort_unstable();
    let starts = [whole.start].into_iter().chain(kept.iter().map(|word| word + 8));
    let ends = kept.iter().copied().chain([whole.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|stretch| !stretch.is_empty()).collect()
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

/// The id in a thread's descriptor, also where the self-test has not run or has failed.
///
/// # Safety
/// The thread has not been joined.
#[cfg(target_feature = "crt-static")]
pub(super) unsafe fn kernel_id(thread: libc::pthread_t) -> libc::c_int {
    // SAFETY: the caller's promise. Every glibc describes that field to debuggers, and the third number is its offset.
    let id =
        |field| unsafe { at::<i32>(thread as usize, at::<u32>(field, 8).read() as isize).read_volatile() };
    super::linking::linked!("_thread_db_pthread_tid").map_or(-1, id)
}
