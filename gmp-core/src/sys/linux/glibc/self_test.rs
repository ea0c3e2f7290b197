//! Showing, once for the process, that blocks work here.

use super::block::ControlBlock;
use super::layout::{LAYOUT, Layout};
use super::mount::{is_on_block, on_host};
use super::thread_pointer::{self, at};
use super::{pthread_calls, renewal, setxid, symbols, teardown, template};
use crate::sys::fork::OnlyThread;
use std::cell::Cell;
use std::hint::black_box;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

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
    layout.add_model()?;
    let mut block = ControlBlock::new(layout).map_err(|_| "there was no memory for the self-test")?;
    if !is_a_thread_of_its_own(layout, &mut block) {
        return Err("glibc failed the self-test");
    }
    let allocator_keeps_heaps = allocation_leaves_state(layout, &mut block);
    if !ends_and_starts_anew(layout, &mut block) {
        return Err("glibc failed the self-test of a thread's end");
    }
    pthread_calls::enable();
    Ok(Support { layout, allocator_keeps_heaps })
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

/// Whether destructors run, and the next user of the block finds nothing of the last.
fn ends_and_starts_anew(layout: &Layout, block: &mut ControlBlock) -> bool {
    static DESTROYED: AtomicU32 = AtomicU32::new(0);
    struct Counted(Cell<bool>);
    impl Drop for Counted {
        fn drop(&mut self) {
            DESTROYED.fetch_add(1, Relaxed);
        }
    }
    unsafe extern "C" fn destroy(_: *mut libc::c_void) {
        DESTROYED.fetch_add(1, Relaxed);
    }
    thread_local!(static USED: Counted = const { Counted(Cell::new(false)) });
    let (base, mut key, mut owners, mut passed) = (block.header().thread_pointer(), 0, Vec::new(), true);
    // SAFETY: calls with valid arguments. Nothing refers to the block's thread-locals as it ends.
    unsafe {
        if libc::pthread_key_create(&mut key, Some(destroy)) != 0 {
            return false;
        }
        for round in 1..=2 {
            let mut owner = 0;
            block.call(&mut || {
                passed &= USED.try_with(|used| used.0.replace(true)) == Ok(false)
                    && libc::pthread_getspecific(key).is_null()
                    && libc::pthread_setspecific(key, std::ptr::dangling()) == 0
                    && teardown::has_keys(&layout.symbols, base).cast::<u8>().read() == 1;
                owner = mutex_owner();
                if passed {
                    teardown::run_destructors();
                    renewal::renew();
                }
            });
            passed &= DESTROYED.load(Relaxed) == 2 * round && !owners.contains(&owner);
            owners.push(owner);
        }
        libc::pthread_key_delete(key);
    }
    passed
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
