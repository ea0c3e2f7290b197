//! What glibc does as a thread ends, in the same order.

use super::symbols::{Key, Symbols};
use super::thread_pointer::at;
use super::{Library, robust};
use crate::sys::arch::peek;
use libc::{c_int, c_void};
use std::ptr;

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

impl Library {
    /// # Safety
    /// `base` is the caller's thread pointer, and nothing refers to its thread-locals any more.
    #[inline]
    pub(in super::super) unsafe fn end_thread(&self, base: usize) {
        let symbols = &self.symbols;
        // SAFETY: the caller's promise.
        unsafe {
            symbols.call_tls_destructors.inspect(|call| call());
            for _ in 0..DESTRUCTOR_ROUNDS {
                if !has_keys(symbols, base).replace(false) {
                    break;
                }
                destroy_key_values(symbols, base);
            }
            forget_keys(symbols, base);
            self.close_resolver(base);
            // The first call delivers a pending message, and the second frees it.
            if !libc::dlerror().is_null() {
                libc::dlerror();
            }
            robust::abandon_all(base.wrapping_add_signed(self.robust_head));
        }
    }

    /// # Safety
    /// As for [`end_thread`](Self::end_thread).
    #[inline]
    pub(super) unsafe fn close_resolver(&self, base: usize) {
        let Some(state) = self.resolver.map(|state| base.wrapping_add_signed(state)) else { return };
        // SAFETY: the caller's own state. It begins with the settings that a program may change before its first use.
        unsafe {
            if at::<[usize; 3]>(state, 0).read() != [0; 3] {
                if at::<c_int>(state, RESOLVER_SERVERS).read() != 0 {
                    self.symbols.close_resolver.inspect(|close| close(at(state, 0)));
                }
                at::<u8>(state, 0).write_bytes(0, RESOLVER_SIZE);
            }
        }
    }

    /// Whether the caller's block, in which a key has just been set, is as `end_thread` expects it.
    pub(in super::super) fn has_familiar_keys(&self, base: usize) -> bool {
        // SAFETY: words of the descriptor.
        let (first_table, flag) = unsafe {
            (
                at::<usize>(base, self.symbols.key_tables.start).read(),
                has_keys(&self.symbols, base).cast::<u8>().read(),
            )
        };
        self.symbols.descriptor.contains(&(first_table.wrapping_sub(base) as isize)) && flag == 1
    }
}

/// glibc's flag for a value that has been set. It follows the pointers to the tables.
fn has_keys(symbols: &Symbols, base: usize) -> *mut bool {
    at(base, symbols.key_tables.end)
}

/// The word that points to a table of values, or is null.
fn table(symbols: &Symbols, base: usize, number: usize) -> *mut *mut Value {
    at::<*mut Value>(base, symbols.key_tables.start).wrapping_add(number)
}

/// One round. Unless a destructor sets a value anew, it leaves only the first table, with no value in it.
///
/// # Safety
/// As for [`Library::end_thread`].
unsafe fn destroy_key_values(symbols: &Symbols, base: usize) {
    let (first, count) = symbols.keys;
    let (mut index, mut has_more_tables) = (0, false);
    // SAFETY: entries of the block's tables, and of glibc's table of keys, which another thread may be writing.
    unsafe {
        let key = |index| at::<Key>(first, 0).add(index);
        // glibc hands out the lowest free key, so none has ever been used beyond the first that has not.
        while index < count && peek(key(index).addr()) != 0 {
            let values = table(symbols, base, index / KEYS_PER_TABLE).read();
            if values.is_null() {
                index += KEYS_PER_TABLE;
                continue;
            }
            has_more_tables |= index >= KEYS_PER_TABLE;
            let value = values.add(index % KEYS_PER_TABLE);
            let data = (&raw mut (*value).data).replace(ptr::null_mut());
            if !data.is_null() && peek(key(index).addr()) == (*value).sequence {
                (*key(index)).destructor.inspect(|destructor| destructor(data));
            }
            index += 1;
        }
        if has_more_tables && !has_keys(symbols, base).read() {
            clear_tables(symbols, base);
        }
    }
}

/// Drops the values that are left, without their destructors.
///
/// # Safety
/// As for [`Library::end_thread`].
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
        for number in 1..symbols.key_tables.len() / 8 {
            libc::free(table(symbols, base, number).replace(ptr::null_mut()).cast());
        }
        table(symbols, base, 0).read().write_bytes(0, KEYS_PER_TABLE);
        has_keys(symbols, base).write(false);
    }
}
