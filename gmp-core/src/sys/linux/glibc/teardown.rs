//! The end of a block: what glibc does as a thread ends, in the same order.

use super::block::ControlBlock;
use super::symbols::{Key, Symbols};
use super::thread_list;
use super::thread_pointer::{self, at};
use libc::c_int;

/// How often a key's destructor may set a value anew, as POSIX has it.
const DESTRUCTOR_ROUNDS: usize = 4;
/// Where `resolv.h` has the count of name servers. It is 0 until the state is in use.
const RESOLVER_SERVERS: usize = 16;

/// A block whose destructors have run, and which glibc's list no longer leads to.
pub(crate) struct Finished(ControlBlock);

impl ControlBlock {
    /// Runs the destructors of its thread-locals and pthread keys. For a real thread, with its host words set up.
    pub(crate) fn finish(mut self) -> Finished {
        let (layout, base) = (self.header().layout, self.header().thread_pointer());
        self.set_stack(0..0);
        // SAFETY: this is the last code to run on the block, which is on the list.
        unsafe {
            self.call(&mut || end_thread(&layout.symbols));
            layout.list.remove(base.wrapping_add_signed(layout.symbols.list_node));
        }
        Finished(self)
    }
}

/// Frees the blocks. If the system refuses a thread just now, they are left in place for another try.
pub(crate) fn free(blocks: &mut Vec<Finished>) {
    let Some(layout) = blocks.first().map(|block| block.0.header().layout) else { return };
    if !thread_list::await_readers() {
        return;
    }
    let deallocate = |Finished(block): Finished| {
        let base = block.header().thread_pointer();
        // SAFETY: nothing can reach the block any more.
        unsafe { (layout.symbols.deallocate_tls)(base, false) };
        base.wrapping_add_signed(layout.place.start)
    };
    // SAFETY: as above.
    unsafe { layout.storage.give(std::mem::take(blocks).into_iter().map(deallocate).collect()) };
}

/// # Safety
/// The caller's block is used for nothing else afterwards.
unsafe fn end_thread(symbols: &Symbols) {
    // SAFETY: the caller's promise. Every table of values but the first came from `calloc`, or is null.
    unsafe {
        (symbols.call_tls_destructors)();
        _ = (0..DESTRUCTOR_ROUNDS).all(|_| destroy_key_values(symbols));
        for table in symbols.key_tables.clone().step_by(8).skip(1) {
            libc::free(at::<*mut libc::c_void>(thread_pointer::get(), table).replace(std::ptr::null_mut()));
        }
        let resolver = (symbols.resolver_state)();
        if resolver.byte_add(RESOLVER_SERVERS).cast::<c_int>().read() != 0 {
            (symbols.close_resolver)(resolver);
        }
        // The first call delivers a pending message, and the second frees it.
        libc::dlerror();
        libc::dlerror();
    }
}

/// One round. Returns whether it called a destructor.
///
/// # Safety
/// As for [`end_thread`].
unsafe fn destroy_key_values(symbols: &Symbols) -> bool {
    let ((first, count), mut called) = (symbols.keys, false);
    for index in 0..count {
        // SAFETY: an entry of glibc's table. It has a value here only if this block has seen it made.
        unsafe {
            let key = at::<Key>(first, 0).add(index);
            if crate::sys::arch::peek(key.addr()).is_multiple_of(2) {
                continue;
            }
            let value = libc::pthread_getspecific(index as libc::pthread_key_t);
            if !value.is_null() {
                libc::pthread_setspecific(index as libc::pthread_key_t, std::ptr::null());
                (*key).destructor.inspect(|destructor| destructor(value));
                called = true;
            }
        }
    }
    called
}
