//! The end of a virtual thread and of a block: what glibc does as a thread ends, in the same order.

use super::block::ControlBlock;
use super::mount::own_header;
use super::symbols::{Key, Symbols};
use super::thread_pointer::at;
use super::{thread_id, thread_list};
use crate::sys::arch::peek;
use libc::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

/// How often a key's destructor may set a value anew, as POSIX has it.
const DESTRUCTOR_ROUNDS: usize = 4;
/// Where `resolv.h` has the count of name servers. It is 0 until the state is in use.
const RESOLVER_SERVERS: isize = 16;
/// The size of `struct __res_state`.
const RESOLVER_SIZE: usize = 568;
const KEYS_PER_TABLE: usize = 32;

/// An entry of a table of pthread keys' values.
#[repr(C)]
struct Value {
    /// That of the key when the value was set. If the key has another by now, it has been deleted since.
    sequence: usize,
    data: *mut c_void,
}

/// A block whose destructors have run, and which glibc's list no longer leads to.
pub(crate) struct Finished(ControlBlock);

impl ControlBlock {
    /// Runs the destructors of its thread-locals and pthread keys. For a real thread, with its host words set up.
    pub(crate) fn finish(mut self) -> Finished {
        let (layout, base) = (self.header().layout, self.header().thread_pointer());
        self.set_stack(0..0);
        // SAFETY: this is the last code to run on the block, which is on the list.
        unsafe {
            self.call(&mut || run_destructors());
            layout.list.remove(base.wrapping_add_signed(layout.symbols.list_node));
        }
        thread_id::release(self.header().id.load(Relaxed));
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

/// Does for the caller's block what the C library does as a thread ends. A destructor may park, and come back on
/// another host. On a real thread's block this does nothing.
///
/// # Safety
/// Nothing refers to a thread-local of the block any more.
#[inline(never)]
pub(crate) unsafe fn run_destructors() {
    let Some(header) = own_header() else { return };
    let (symbols, base) = (&header.layout.symbols, header.thread_pointer());
    // SAFETY: the caller's promise, and its own block.
    unsafe {
        (symbols.call_tls_destructors)();
        for _ in 0..DESTRUCTOR_ROUNDS {
            if !has_keys(symbols, base).replace(false) {
                break;
            }
            destroy_key_values(symbols, base);
        }
        forget_keys(symbols, base);
        close_resolver(symbols, base);
        // The first call delivers a pending message, and the second frees it.
        if !libc::dlerror().is_null() {
            libc::dlerror();
        }
    }
}

/// glibc's flag for a value that has been set. It follows the pointers to the tables.
pub(super) fn has_keys(symbols: &Symbols, base: usize) -> *mut bool {
    at(base, symbols.key_tables.end)
}

/// Calls `visit` with the number of each table of values that there is, and the word that points to it.
///
/// # Safety
/// `base` is the caller's thread pointer.
#[inline(always)]
unsafe fn each_table(symbols: &Symbols, base: usize, mut visit: impl FnMut(usize, *mut *mut Value)) {
    let tables = at::<*mut Value>(base, symbols.key_tables.start);
    for number in 0..symbols.key_tables.len() / 8 {
        // SAFETY: a word of the caller's descriptor.
        unsafe {
            if !tables.add(number).read().is_null() {
                visit(number, tables.add(number));
            }
        }
    }
}

/// One round. Unless a destructor sets a value anew, it leaves only the first table, with no value in it.
///
/// # Safety
/// As for [`run_destructors`].
unsafe fn destroy_key_values(symbols: &Symbols, base: usize) {
    let (first, count) = symbols.keys;
    let mut has_more_tables = false;
    // SAFETY: entries of the block's tables, and of glibc's table of keys, which another thread may be writing.
    unsafe {
        each_table(symbols, base, |number, table| {
            has_more_tables |= number > 0;
            for index in 0..KEYS_PER_TABLE.min(count.saturating_sub(number * KEYS_PER_TABLE)) {
                let value = table.read().add(index);
                if (*value).data.is_null() {
                    continue;
                }
                let data = (&raw mut (*value).data).replace(ptr::null_mut());
                let key = at::<Key>(first, 0).add(number * KEYS_PER_TABLE + index);
                if peek(key.addr()) == (*value).sequence {
                    (*key).destructor.inspect(|destructor| destructor(data));
                }
            }
        });
        if has_more_tables && !has_keys(symbols, base).read() {
            clear_tables(symbols, base);
        }
    }
}

/// Drops the values that are left, without their destructors.
///
/// # Safety
/// As for [`run_destructors`].
#[inline]
pub(super) unsafe fn forget_keys(symbols: &Symbols, base: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if has_keys(symbols, base).read() {
            clear_tables(symbols, base);
        }
    }
}

#[cold]
unsafe fn clear_tables(symbols: &Symbols, base: usize) {
    // SAFETY: the caller's own block. Every table but the first came from `calloc`. That one is cleared last, in
    // case the allocator sets a key.
    unsafe {
        each_table(symbols, base, |number, table| {
            if number > 0 {
                libc::free(table.replace(ptr::null_mut()).cast());
            }
        });
        at::<*mut Value>(base, symbols.key_tables.start).read().write_bytes(0, KEYS_PER_TABLE);
        has_keys(symbols, base).write(false);
    }
}

/// # Safety
/// As for [`run_destructors`].
#[inline]
pub(super) unsafe fn close_resolver(symbols: &Symbols, base: usize) {
    let state = base.wrapping_add_signed(symbols.resolver);
    // SAFETY: the caller's own state. It begins with the settings that a program may change before its first use.
    unsafe {
        if at::<[usize; 3]>(state, 0).read() != [0; 3] {
            if at::<c_int>(state, RESOLVER_SERVERS).read() != 0 {
                (symbols.close_resolver)(at(state, 0));
            }
            at::<u8>(state, 0).write_bytes(0, RESOLVER_SIZE);
        }
    }
}
