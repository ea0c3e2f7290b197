//! Blocks for musl, linked statically. Such a program is one module, and its `malloc` keeps nothing for a thread.
//!
//! A block has the thread-locals, the descriptor, and then the table of modules and the values of pthread keys.

mod calls;

use super::image::{Image, Word, copy_words};
use super::layout::{MARK_WORD, Shape};
use super::linking::linked;
use super::module::Module;
use super::robust;
use super::thread_pointer::{self, at};
use crate::sys::fork::OnlyThread;
use libc::{c_int, c_void};
use std::mem::{offset_of, transmute};
use std::ops::Range;
use std::{io, ptr};

const UNFAMILIAR: &str = "musl describes its threads in an unfamiliar way";
/// `PTHREAD_KEYS_MAX`.
const KEYS: usize = 128;
const IS_X86: bool = cfg!(target_arch = "x86_64");

/// The start of musl's `struct pthread`, from version 1.2.3 on. `Sample` checks the fields that gmp uses.
#[repr(C)]
struct Descriptor {
    itself: usize,
    #[cfg(target_arch = "x86_64")]
    modules: usize,
    previous: *mut Descriptor,
    next: *mut Descriptor,
    /// The entry for system calls, and on x86-64 the stack protector's secret.
    inherited: [usize; 1 + IS_X86 as usize],
    id: c_int,
    errno: c_int,
    /// Whether it is detached or cancelled, flags, and its mapping.
    state: [usize; 4],
    stack_top: usize,
    stack_size: usize,
    guard_size: usize,
    result: usize,
    cleanup: usize,
    key_values: usize,
}

/// From the thread pointer to the descriptor. On aarch64 that ends there.
const DESCRIPTOR: isize = if IS_X86 { 0 } else { -200 };
/// Where the ABI has the pointer to the table of modules.
const MODULES: isize = if IS_X86 { 8 } else { -8 };

macro_rules! field {
    ($name:ident) => {
        DESCRIPTOR + offset_of!(Descriptor, $name) as isize
    };
}

// Only a thread's exit writes this word, and only a join reads it.
const _: () = assert!(MARK_WORD == field!(result));

/// Offsets count from the thread pointer.
pub(super) struct Library {
    program: Module,
    /// Where its thread-locals are.
    locals: isize,
    /// Where the table of modules and the keys' values are.
    tables: isize,
    descriptor: Image,
    /// The words of it that using a thread may change, and `renew` restores.
    renewed: Image,
    robust_head: isize,
    lock_list: unsafe extern "C" fn(),
    unlock_list: unsafe extern "C" fn(),
    /// What `pthread_exit` calls for the keys, for locked `FILE`s and for `dlerror`'s message.
    endings: [unsafe extern "C" fn(); 3],
}

/// What a short-lived thread has shown.
#[derive(Default)]
struct Sample {
    base: usize,
    descriptor: Range<isize>,
    words: Vec<usize>,
}

impl Sample {
    /// The most that a descriptor is expected to take, with the padding that aligns thread-locals.
    const ROOM: isize = 8192;

    fn take() -> Result<Self, &'static str> {
        let (mut sample, mut thread) =
            (Self { words: vec![0; Self::ROOM as usize / 8], ..Self::default() }, ptr::null_mut());
        // SAFETY: `sample` is left alone until the thread has ended.
        unsafe {
            if libc::pthread_create(&mut thread, ptr::null(), Self::observe, (&raw mut sample).cast()) != 0 {
                return Err("the system refused the thread that shows what a control block holds");
            }
            libc::pthread_join(thread, ptr::null_mut());
        }
        if sample.base == 0 { Err(UNFAMILIAR) } else { Ok(sample) }
    }

    extern "C" fn observe(sample: *mut c_void) -> *mut c_void {
        // SAFETY: `take` lends it. The descriptor is read only once it is known to lie where it is expected.
        unsafe {
            let (sample, base) = (&mut *sample.cast::<Self>(), thread_pointer::get());
            if thread_pointer::offset_of(libc::pthread_self().addr()) != DESCRIPTOR {
                return ptr::null_mut();
            }
            let own = at::<Descriptor>(base, DESCRIPTOR).read_volatile();
            // On x86-64 musl puts the keys' values straight after the descriptor.
            let end = if IS_X86 { thread_pointer::offset_of(own.key_values) } else { 0 };
            let is_familiar = own.itself == libc::pthread_self().addr()
                && own.id == libc::syscall(libc::SYS_gettid) as c_int
                && thread_pointer::offset_of(libc::__errno_location().addr()) == field!(errno)
                && (1..own.stack_size).contains(&own.stack_top.wrapping_sub((&raw const end).addr()))
                && own.result == 0
                && (size_of::<Descriptor>() as isize..Self::ROOM).contains(&(end - DESCRIPTOR));
            if is_familiar {
                (sample.base, sample.descriptor) = (base, DESCRIPTOR..end);
                copy_words(sample.descriptor.clone().step_by(8), &mut sample.words);
            }
        }
        ptr::null_mut()
    }
}

impl Library {
    pub(super) fn discover() -> Result<(Self, Shape), &'static str> {
        let Sample { base, descriptor, words } = Sample::take()?;
        let program =
            Module::all().pop().filter(|module| module.is_own && module.number == 1).ok_or(UNFAMILIAR)?;
        let locals = thread_pointer::offset_of(program.locals.start);
        if locals.unsigned_abs() > program.locals.len() + program.alignment + 16 {
            return Err(UNFAMILIAR);
        }
        let tables = descriptor.end.max(locals + program.locals.len().next_multiple_of(8) as isize);
        let tables = (tables as usize).next_multiple_of(8) as isize;
        let word = |(offset, &value)| match offset {
            MODULES => Word { offset, value: tables as usize, relative: true },
            _ if offset == field!(key_values) => Word { offset, value: tables as usize + 16, relative: true },
            _ => Word::seen(offset, value, base, &descriptor),
        };
        let image: Image = descriptor.clone().step_by(8).zip(&words).map(word).collect();
        let is_renewed =
            |word: &Word| word.offset > field!(id) && !(field!(stack_top)..=MARK_WORD).contains(&word.offset);
        let function = |address: Option<usize>| {
            // SAFETY: each of these takes nothing and returns nothing.
            address
                .map(|address| unsafe { transmute::<usize, unsafe extern "C" fn()>(address) })
                .ok_or(UNFAMILIAR)
        };
        // SAFETY: a `size_t` of musl's.
        let key_bytes = linked!("__pthread_tsd_size").map(|size| unsafe { at::<usize>(size, 0).read() });
        let library = Self {
            renewed: image.words().filter(is_renewed).collect(),
            robust_head: robust::find_head(&image).ok_or(UNFAMILIAR)?,
            descriptor: image,
            lock_list: function(linked!("__tl_lock"))?,
            unlock_list: function(linked!("__tl_unlock"))?,
            endings: [
                function(linked!("__pthread_tsd_run_dtors"))?,
                function(linked!("__do_orphaned_stdio_locks"))?,
                function(linked!("__dl_thread_cleanup"))?,
            ],
            locals,
            tables,
            program,
        };
        if key_bytes != Some(8 * KEYS) || !library.has_familiar_list() {
            return Err(UNFAMILIAR);
        }
        let shape = Shape {
            extent: locals.min(DESCRIPTOR)..tables + 16 + 8 * KEYS as isize,
            alignment: library.program.alignment.max(16),
            thread_id: field!(id),
            own_words: descriptor.clone().step_by(8).filter(|&word| word > field!(id)).collect(),
            host_words: Vec::new(),
            descriptor,
        };
        Ok((library, shape))
    }

    fn has_familiar_list(&self) -> bool {
        // SAFETY: under the lock, the caller's neighbours are alive.
        self.with_list(|own| unsafe { (*(*own).next).previous == own && (*(*own).previous).next == own })
    }

    /// Holds musl's lock on its circular list of threads, and gives `body` the caller's own place in it.
    fn with_list<T>(&self, body: impl FnOnce(*mut Descriptor) -> T) -> T {
        // SAFETY: musl asks that no signal handler run under this lock. The sets are valid.
        unsafe {
            let (mut all, mut old) = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut old);
            (self.lock_list)();
            let result = body(libc::pthread_self().cast());
            (self.unlock_list)();
            libc::pthread_sigmask(libc::SIG_SETMASK, &old, ptr::null_mut());
            result
        }
    }

    /// Puts a descriptor on the list, after the caller's.
    ///
    /// # Safety
    /// It is complete, is on no list, and keeps invariant 1.
    unsafe fn list(&self, added: *mut Descriptor) {
        // SAFETY: the caller's promise, and the others are on the list.
        self.with_list(|own| unsafe {
            ((*added).previous, (*added).next) = (own, (*own).next);
            (*(*own).next).previous = added;
            (*own).next = added;
        });
    }

    /// Nothing is left to show with a block: a static musl has no `dlopen`.
    pub(super) fn try_out(&self, _: &mut super::ControlBlock) -> Result<(), &'static str> {
        Ok(())
    }

    /// A forked child can use the list as it is.
    pub(super) fn prepare_process(&self) -> Result<(), &'static str> {
        Ok(())
    }

    /// musl has left only the caller's block on the list. `host` is that block's, if it has one.
    pub(super) fn enter_child(&self, host: Option<usize>, _: &OnlyThread) {
        let Some(host) = host else { return };
        // SAFETY: the host's memory is never freed, since no thread is left to exit there.
        unsafe {
            at::<c_int>(host, field!(id)).write(libc::getpid());
            self.list(at(host, DESCRIPTOR));
        }
    }

    /// # Safety
    /// `base` is the thread pointer of zeroed memory for a block, which keeps invariant 1.
    pub(super) unsafe fn build(&self, base: usize, id: u32) -> io::Result<()> {
        let locals = base.wrapping_add_signed(self.locals);
        // SAFETY: the caller's promise. The table has the number of modules, and then each one's thread-locals.
        unsafe {
            self.descriptor.write_to(base);
            at::<u32>(base, field!(id)).write(id);
            at::<[usize; 2]>(base, self.tables).write([1, locals]);
            self.program.restore(locals);
            self.list(at(base, DESCRIPTOR));
        }
        Ok(())
    }

    /// A new thread of musl's does nothing before its function.
    pub(super) fn start_thread(&self) {}

    /// # Safety
    /// `base` is the thread pointer of a block that the caller owns.
    pub(super) unsafe fn set_stack(&self, base: usize, stack: Range<usize>) {
        // SAFETY: the caller's promise. The top, the size and the guard's size follow one another.
        unsafe { at::<[usize; 3]>(base, field!(stack_top)).write([stack.end, stack.len(), 0]) };
    }

    /// # Safety
    /// `base` is the caller's thread pointer, and nothing refers to its thread-locals any more.
    #[inline]
    pub(super) unsafe fn end_thread(&self, base: usize) {
        // SAFETY: the caller's promise. The last two must not run twice on the same state, which is restored at once.
        unsafe {
            self.endings.iter().for_each(|ending| ending());
            robust::abandon_all(base.wrapping_add_signed(self.robust_head));
            self.clear_descriptor(base);
        }
    }

    /// Whether the caller's block, in which a key has just been set, is as `end_thread` expects it.
    pub(super) fn has_familiar_keys(&self, base: usize) -> bool {
        // SAFETY: words of the block.
        unsafe {
            at::<usize>(base, field!(state) + 8).read() != 0
                && at::<[usize; KEYS]>(base, self.tables + 16).read() != [0; KEYS]
        }
    }

    /// # Safety
    /// As for [`end_thread`](Self::end_thread).
    #[inline]
    pub(super) unsafe fn renew(&self, base: usize, id: u32) {
        // SAFETY: the caller's promise.
        unsafe {
            self.clear_descriptor(base);
            self.program.restore(base.wrapping_add_signed(self.locals));
            at::<[u32; 2]>(base, field!(id)).write_volatile([id, 0]); // and errno
        }
    }

    /// Also drops the keys' values that are left, without their destructors.
    #[inline]
    unsafe fn clear_descriptor(&self, base: usize) {
        // SAFETY: the caller's own block. The second word of the state has the flag for a value that has been set.
        unsafe {
            if at::<usize>(base, field!(state) + 8).read() != 0 {
                at::<usize>(base, self.tables + 16).write_bytes(0, KEYS);
            }
            self.renewed.write_to(base);
        }
    }

    /// # Safety
    /// `base` is the thread pointer of a block that is on the list.
    pub(super) unsafe fn unlist(&self, base: usize) {
        let removed = at::<Descriptor>(base, DESCRIPTOR);
        // SAFETY: the caller's promise.
        self.with_list(|_| unsafe {
            (*(*removed).next).previous = (*removed).previous;
            (*(*removed).previous).next = (*removed).next;
        });
    }

    /// musl reads its list only under the lock, so no reader is left at a block that has been taken off it.
    pub(super) fn await_readers(&self) -> bool {
        true
    }

    /// A block has no memory but its own.
    pub(super) unsafe fn dismantle(&self, _: usize) {}
}

/// The id in a thread's descriptor, also where the self-test has not run or has failed.
///
/// # Safety
/// The thread has not been joined.
pub(super) unsafe fn kernel_id(thread: libc::pthread_t) -> c_int {
    // SAFETY: the caller's promise. errno is in the descriptor, straight after the id.
    unsafe {
        let errno = libc::__errno_location().addr() - libc::pthread_self().addr();
        thread.byte_add(errno).cast::<c_int>().sub(1).read_volatile()
    }
}
