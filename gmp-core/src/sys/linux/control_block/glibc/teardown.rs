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
/// As for [`Library::end_thread`].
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
        each_table(symbols, base, |number, table| {
            if number > 0 {
                libc::free(table.replace(ptr::null_mut()).cast());
            }
        });
        at::<*mut Value>(base, symbols.key_tables.start).read().write_bytes(0, KEYS_PER_TABLE);
        has_keys(symbols, base).write(false);
    }
}
