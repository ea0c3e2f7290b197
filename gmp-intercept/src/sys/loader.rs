//! `dlopen`, during which nothing may park.
//!
//! A library's constructors run under the loader's lock, which a new thread needs in order to start. If the holder
//! were parked, and the Ms were blocked on that lock, nobody could resume it.
//!
//! glibc takes the search path from the object that the return address is in. So only the program's own calls are
//! wrapped, and a shared library's go straight on.

use super::arch::jump_where_told;
use super::caller;
use super::link::{self, Next};
use libc::{c_char, c_int, c_void};
use std::arch::naked_asm;

static DLOPEN: Next = Next::new("dlopen\0");

#[unsafe(naked)]
pub(super) unsafe extern "C" fn dlopen() {
    naked_asm!(jump_where_told!(), choose = sym choose)
}

extern "C" fn choose(return_address: *const c_void) -> *const c_void {
    match caller::may_be_parked() && link::is_in_program(return_address) {
        true => announced as _,
        false => DLOPEN.address(),
    }
}

unsafe extern "C-unwind" fn announced(path: *const c_char, flags: c_int) -> *mut c_void {
    type Function = unsafe extern "C-unwind" fn(*const c_char, c_int) -> *mut c_void;
    // SAFETY: that is its signature, and invariant 1.
    caller::hold(&"dlopen()", || unsafe {
        std::mem::transmute::<*mut c_void, Function>(DLOPEN.address())(path, flags)
    })
}
