//! Learning what a new thread's descriptor and libc's thread-locals hold, from a thread that is started for that.

use super::super::image::{Image, Word, copy_words};
use super::super::storage;
use super::symbols::Symbols;
use super::thread_pointer::{self, at};
use crate::sys::memory;
use libc::c_void;
use std::ops::Range;
use std::sync::atomic::{AtomicI32, Ordering};
use std::{io, mem, ptr};

/// Beside its thread-locals. It is never touched, unless a signal's handler runs there.
const STACK: usize = 256 << 10;

/// What a short-lived thread has shown. It is never joined, so its block stays on glibc's list for good.
pub(super) struct Sample {
    pub thread_pointer: usize,
    pub descriptor: Image,
    pub libc_locals: Image,
    /// Where the resolver's state is.
    pub resolver: Option<isize>,
    /// The start of its stack.
    #[cfg(target_feature = "crt-static")]
    pub stack: usize,
    /// The words that its first `malloc`, `free` and `getrandom` changed: where glibc keeps their caches.
    pub cache_words: Vec<isize>,
}

/// The offsets of the words that glibc itself keeps in a block.
pub(super) fn words(symbols: &Symbols) -> impl Iterator<Item = isize> + use<> {
    symbols.descriptor.clone().step_by(8).chain(symbols.libc_locals.clone().step_by(8))
}

/// Whether a word may change at any time: the links of the list, and the area that the kernel keeps for `rseq`.
pub(super) fn is_written_by_others(symbols: &Symbols, word: isize) -> bool {
    let within = |start: isize, len| (start..start + len).contains(&word);
    within(symbols.list_node, 16) || symbols.rseq_cpu.is_some_and(|cpu| within(cpu - 4, 32))
}

struct Job<'a> {
    symbols: &'a Symbols,
    fresh: Vec<usize>,
    used: Vec<usize>,
    has_own_id: bool,
    resolver: Option<isize>,
    /// Gets the thread's id, as the last thing that it does with the job.
    done: &'a AtomicI32,
}

extern "C" fn observe(job: *mut c_void) -> *mut c_void {
    // SAFETY: `Sample::take` lends it until this thread has ended. The calls get valid arguments.
    unsafe {
        let job = &mut *job.cast::<Job<'_>>();
        let symbols = job.symbols;
        *libc::__errno_location() = 0;
        copy_words(words(symbols), &mut job.fresh);
        symbols.malloc.zip(symbols.free).inspect(|(malloc, free)| free(malloc(64)));
        symbols.getrandom.inspect(|draw| _ = draw([0u8; 8].as_mut_ptr().cast(), 8, libc::GRND_NONBLOCK));
        *libc::__errno_location() = 0;
        copy_words(words(symbols), &mut job.used);
        let (id, done) = (libc::syscall(libc::SYS_gettid) as i32, job.done);
        job.has_own_id = at::<i32>(thread_pointer::get(), symbols.thread_id).read() == id;
        job.resolver = symbols.resolver_state.map(|state| thread_pointer::offset_of(state().addr()));
        done.store(id, Ordering::Release);
    }
    ptr::null_mut()
}

impl Sample {
    /// `None` if the thread's id is not where glibc says.
    pub(super) fn take(symbols: &Symbols) -> io::Result<Option<Self>> {
        let (blank, done) = (vec![0; words(symbols).count()], AtomicI32::new(0));
        let mut job = Job {
            symbols,
            fresh: blank.clone(),
            used: blank,
            has_own_id: false,
            resolver: None,
            done: &done,
        };
        let size = (STACK + 2 * symbols.extent.len()).next_multiple_of(memory::page_size());
        let (stack, mut thread) = (storage::map(size)?, 0);
        // SAFETY: the stack is never unmapped, and `job` is left alone until the thread has ended.
        let base = unsafe {
            let mut attributes = mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstack(&mut attributes, at(stack, 0), size);
            let status = libc::pthread_create(&mut thread, &attributes, observe, (&raw mut job).cast());
            libc::pthread_attr_destroy(&mut attributes);
            if status != 0 {
                return Err(io::Error::from_raw_os_error(status));
            }
            await_end(&done);
            (thread as usize).wrapping_add_signed(-symbols.descriptor.start)
        };
        let image = |part: &Range<isize>| {
            let of_part = words(symbols)
                .zip(&job.fresh)
                .filter(|&(offset, &value)| part.contains(&offset) && value != 0);
            of_part
                .map(|(offset, &value)| Word::seen(offset, value, base, &symbols.extent))
                .collect::<Image>()
        };
        let changed =
            words(symbols).zip(job.fresh.iter().zip(&job.used)).filter(|(_, (fresh, used))| fresh != used);
        Ok(job.has_own_id.then(|| Self {
            thread_pointer: base,
            resolver: job.resolver,
            #[cfg(target_feature = "crt-static")]
            stack,
            descriptor: image(&symbols.descriptor),
            libc_locals: image(&symbols.libc_locals),
            cache_words: changed
                .map(|(offset, _)| offset)
                .filter(|&offset| !is_written_by_others(symbols, offset))
                .collect(),
        }))
    }
}

/// Joining would take the thread off the list. It lives for some microseconds.
fn await_end(done: &AtomicI32) {
    // SAFETY: calls without pointers. Signal 0 only asks whether the thread exists.
    let exists = |id: i32| id == 0 || unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) } == 0;
    while exists(done.load(Ordering::Acquire)) {
        std::thread::sleep(std::time::Duration::from_micros(20));
    }
}
