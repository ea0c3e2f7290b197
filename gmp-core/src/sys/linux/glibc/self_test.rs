//! Showing, once for the process, that blocks work here.

use super::block::{ControlBlock, is_on_block, on_host};
use super::layout::{LAYOUT, Layout};
use super::thread_pointer::{self, at};
use super::{pthread_calls, setxid, symbols, template};
use crate::sys::fork::OnlyThread;
use std::cell::Cell;
use std::hint::black_box;
use std::io;

/// The proof that blocks work in this process.
#[derive(Clone, Copy)]
pub(crate) struct Support {
    layout: &'static Layout,
    /// A first allocation has had the global allocator set something up, for the thread's end to take down.
    pub allocator_keeps_heaps: bool,
}

impl Support {
    /// A new block. For a real thread, with its host words set up.
    pub(crate) fn create(self) -> io::Result<ControlBlock> {
        ControlBlock::new(self.layout)
    }

    /// Each process calls this before it makes a block. Only a forked child has anything to do.
    pub(crate) fn renew(self) -> Result<(), &'static str> {
        self.layout.anchor()
    }

    /// Forgets the parent's blocks, but for the caller's.
    pub(crate) fn enter_child(self, only_thread: &OnlyThread) {
        self.layout.storage.enter_child(only_thread);
        self.layout.list.enter_child(only_thread);
        super::block::keep_host(only_thread);
    }
}

/// Call this once. `own_words` are the addresses of gmp's host words in the calling thread, which has set them up.
///
/// # Errors
/// Why blocks cannot be used.
pub(crate) fn support(own_words: &[usize]) -> Result<Support, &'static str> {
    if !thread_pointer::is_writable() {
        return Err("the kernel does not let programs set the thread register");
    }
    if symbols::is_sanitized() {
        return Err("the program runs under a sanitizer");
    }
    let layout = Layout::discover(own_words)?;
    let layout = LAYOUT.get_or_init(|| layout);
    if !setxid::redirect() {
        return Err("glibc's handler for setuid is not where it was expected");
    }
    let mut block = ControlBlock::new(layout).map_err(|_| "there was no memory for the self-test")?;
    if !is_a_thread_of_its_own(layout, &mut block) {
        return Err("glibc failed the self-test");
    }
    pthread_calls::enable();
    Ok(Support { layout, allocator_keeps_heaps: allocation_leaves_state(layout, &mut block) })
}

/// Each check is safe if those before it have passed.
fn is_a_thread_of_its_own(layout: &Layout, block: &mut ControlBlock) -> bool {
    thread_local!(static MARK: Cell<u32> = const { Cell::new(42) });
    #[inline(never)]
    fn mark(value: u32) -> u32 {
        MARK.replace(value)
    }
    unsafe extern "C" {
        fn __ctype_b_loc() -> *const *const u16;
    }
    let (base, symbols) = (block.header().thread_pointer(), &layout.symbols);
    let is_inside = |address: usize| symbols.extent.contains(&(address.wrapping_sub(base) as isize));
    let mut passed = false;
    mark(1);
    // SAFETY: calls with valid arguments, and words of the block. Nothing switches.
    block.call(&mut || unsafe {
        let mut on_the_host = 0;
        passed = libc::pthread_self() as usize == base.wrapping_add_signed(symbols.descriptor.start)
            && is_on_block()
            && mark(2) == 42
            && is_inside(libc::__errno_location().addr())
            && is_inside((symbols.resolver_state)().addr())
            && is_inside(at::<usize>(base, symbols.key_tables.start).read())
            && !__ctype_b_loc().read().is_null()
            && mutex_owner() == at::<u32>(base, symbols.thread_id).read()
            && (on_host(&mut || on_the_host = mark(1)), on_the_host).1 == 1;
    });
    passed && mark(0) == 1 && !is_on_block()
}

/// Whom a recursive mutex that the caller locks takes for its owner.
fn mutex_owner() -> u32 {
    let mut mutex = libc::PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
    // SAFETY: a mutex of our own. The ABI has the owner follow the lock word and the count.
    unsafe {
        libc::pthread_mutex_lock(&mut mutex);
        let owner = (&raw const mutex).cast::<u32>().add(2).read();
        libc::pthread_mutex_unlock(&mut mutex);
        owner
    }
}

/// Whether a first allocation sets a pthread key or registers a destructor, which shows in glibc's own words.
fn allocation_leaves_state(layout: &Layout, block: &mut ControlBlock) -> bool {
    let symbols = &layout.symbols;
    let mut copies = [(); 2].map(|()| vec![0; template::words(symbols).count()]);
    block.call(&mut || {
        for copy in &mut copies {
            // SAFETY: the caller's own errno.
            unsafe { *libc::__errno_location() = 0 };
            template::copy_words(symbols, copy);
            drop(black_box(Box::new([0u8; 100])));
        }
    });
    let changes_anyway = |word: &isize| {
        layout.host_words().contains(word)
            || layout.moved_word == Some(*word)
            || template::is_written_by_others(symbols, *word)
    };
    let mut pairs = template::words(symbols).zip(copies[0].iter().zip(&copies[1]));
    pairs.any(|(word, (before, after))| before != after && !changes_anyway(&word))
}
