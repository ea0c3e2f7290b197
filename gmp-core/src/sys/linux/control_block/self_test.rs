//! Showing, once for the process, that blocks work here.

use super::block::{self, LIBRARY, library};
use super::image::copy_words;
use super::layout::{ControlBlock, LAYOUT, Layout};
use super::library::Library;
use super::linking::linked;
use super::mount::{is_on_block, on_host, own_header};
use super::thread_pointer::{self, at};
use super::{pthread_calls, thread_id};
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
    /// A new block.
    pub(crate) fn create(self) -> io::Result<ControlBlock> {
        ControlBlock::new(self.layout)
    }

    /// Each process calls this before it makes a block. Only a forked child has anything to do.
    pub(crate) fn renew(self) -> Result<(), &'static str> {
        library().prepare_process()
    }

    /// Forgets the parent's blocks, but for the caller's.
    pub(crate) fn enter_child(self, only_thread: &OnlyThread) {
        self.layout.storage.enter_child(only_thread);
        library().enter_child(own_header().map(|header| header.host.load(Relaxed)), only_thread);
        thread_id::shuffle();
    }
}

/// Call this once.
///
/// # Errors
/// Why blocks cannot be used.
pub(crate) fn support() -> Result<Support, &'static str> {
    if !thread_pointer::is_writable() {
        return Err("the kernel does not let programs set the thread register");
    }
    if has_shadow_stack() {
        return Err("the processor keeps a shadow stack, which does not allow a switch of stacks");
    }
    if is_sanitized() {
        return Err("the program runs under a sanitizer");
    }
    let (found, shape) = Library::discover()?;
    let layout = Layout::new(shape)?;
    LIBRARY.get_or_init(|| found);
    let layout = LAYOUT.get_or_init(|| layout);
    library().take_over()?;
    thread_id::shuffle();
    let mut block = ControlBlock::new(layout).map_err(|_| "there was no memory for the self-test")?;
    if !is_a_thread_of_its_own(layout, &mut block) {
        return Err("the C library failed the self-test");
    }
    let allocator_keeps_heaps = allocation_leaves_state(layout, &mut block);
    if !ends_and_starts_anew(layout, &mut block) {
        return Err("the C library failed the self-test of a thread's end");
    }
    library().try_out(&mut block)?;
    pthread_calls::enable();
    Ok(Support { layout, allocator_keeps_heaps })
}

/// Whether the processor checks each return against a second stack: Intel's CET, or Arm's GCS.
fn has_shadow_stack() -> bool {
    let mut found = 0usize;
    // SAFETY: a processor that lacks the feature, or has it turned off, does nothing for these instructions.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("rdsspq {}", inout(reg) found, options(nomem, nostack, preserves_flags));
        // That is `chkfeat`, which clears the bit of each feature that is on.
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov x16, #1", "hint #40", "eor x16, x16, #1", inout("x16") found, options(nomem, nostack));
    }
    found != 0
}

/// A sanitizer keeps its own record of each thread's block. rustc links its runtime into the program and does not
/// export these symbols, so `dlsym` would not find them.
fn is_sanitized() -> bool {
    [linked!("__asan_init"), linked!("__tsan_init"), linked!("__msan_init")].iter().any(Option::is_some)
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
    let (base, shape) = (block.header().thread_pointer(), &layout.shape);
    let mut passed = false;
    mark(1);
    // SAFETY: calls with valid arguments, and words of the block. Nothing switches.
    block.call(&mut || unsafe {
        let mut on_the_host = 0;
        passed = libc::pthread_self() as usize == base.wrapping_add_signed(shape.descriptor.start)
            && is_on_block()
            && mark(2) == 42
            && shape.extent.contains(&thread_pointer::offset_of(libc::__errno_location().addr()))
            && !__ctype_b_loc().read().is_null()
            && mutex_owner() == at::<u32>(base, shape.thread_id).read()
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
        let own_id = at::<u32>(thread_pointer::get(), layout.shape.thread_id).read();
        for round in 1..=2 {
            let mut owner = 0;
            block.call(&mut || {
                owner = mutex_owner();
                // Registering a destructor takes glibc's loader lock, which the caller holds if it is a constructor.
                if cfg!(target_env = "gnu") {
                    at::<u32>(base, layout.shape.thread_id).write_volatile(own_id);
                }
                passed &= libc::pthread_getspecific(key).is_null()
                    && libc::pthread_setspecific(key, std::ptr::dangling()) == 0
                    && library().has_familiar_keys(base)
                    && USED.try_with(|used| used.0.replace(true)) == Ok(false);
                if passed {
                    block::run_destructors();
                    block::renew();
                }
            });
            passed &= DESTROYED.load(Relaxed) == 2 * round && owner != own_id && !owners.contains(&owner);
            owners.push(owner);
        }
        if !passed {
            at::<u32>(base, layout.shape.thread_id).write_volatile(block.header().id.load(Relaxed));
        }
        libc::pthread_key_delete(key);
    }
    passed
}

/// Whom a recursive mutex that the caller locks takes for its owner.
fn mutex_owner() -> u32 {
    // SAFETY: a mutex of our own. glibc's ABI has the owner follow the lock word and the count, and musl's has it in
    // the lock word, after the kind.
    unsafe {
        let (mut mutex, mut attributes) = std::mem::zeroed();
        libc::pthread_mutexattr_init(&mut attributes);
        libc::pthread_mutexattr_settype(&mut attributes, libc::PTHREAD_MUTEX_RECURSIVE);
        libc::pthread_mutex_init(&mut mutex, &attributes);
        libc::pthread_mutex_lock(&mut mutex);
        let owner =
            (&raw const mutex).cast::<u32>().add(if cfg!(target_env = "musl") { 1 } else { 2 }).read();
        libc::pthread_mutex_unlock(&mut mutex);
        owner
    }
}

/// Whether a first allocation sets a pthread key or registers a destructor, which shows in the C library's own words.
fn allocation_leaves_state(layout: &Layout, block: &mut ControlBlock) -> bool {
    let shape = &layout.shape;
    let words = || shape.own_words.iter().copied().filter(|word| !shape.host_words.contains(word));
    let mut copies = [(); 2].map(|()| vec![0; words().count()]);
    block.call(&mut || {
        for copy in &mut copies {
            // SAFETY: the caller's own errno, and words of its block.
            unsafe {
                *libc::__errno_location() = 0;
                copy_words(words(), copy);
            }
            drop(black_box(Box::new([0u8; 100])));
        }
    });
    copies[0] != copies[1]
}
