//! What gmp looks up in glibc. All of it is there from version 2.34 on.

use super::super::thread_pointer::{self, at};
use crate::sys::arch::peek;
use libc::c_void;
use std::mem::transmute;
use std::ops::Range;

const TOO_OLD: &str = "glibc is older than 2.34, or lacks a symbol that describes its threads";
pub(super) const UNFAMILIAR: &str = "glibc describes its threads in an unfamiliar way";

/// An entry of glibc's table of pthread keys.
#[repr(C)]
pub(super) struct Key {
    /// Odd while the key is in use.
    pub sequence: usize,
    pub destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// Offsets count from the thread pointer.
pub(super) struct Symbols {
    /// All of a block.
    pub extent: Range<isize>,
    pub alignment: usize,
    /// `struct pthread`, which is what a `pthread_t` points to.
    pub descriptor: Range<isize>,
    /// The thread-locals of the module that libc is in.
    pub libc_locals: Range<isize>,
    pub thread_id: isize,
    pub list_node: isize,
    pub cancel_state: isize,
    /// The address of the loader's count of the bytes that static thread-locals take, if that was found.
    static_bytes: Option<usize>,
    /// Pointers to the tables of pthread keys' values. The first table is in the descriptor.
    pub key_tables: Range<isize>,
    /// Where the kernel writes the number of the CPU, for a thread that has registered for that.
    pub rseq_cpu: Option<isize>,
    /// The address of the first [`Key`], and their number.
    pub keys: (usize, usize),

    pub allocate_tls: unsafe extern "C" fn(thread_pointer: usize) -> *mut c_void,
    pub deallocate_tls: unsafe extern "C" fn(thread_pointer: usize, free_block: bool),
    /// A static link leaves it out unless something can register such a destructor.
    pub call_tls_destructors: Option<unsafe extern "C" fn()>,
    /// A static link leaves both out unless something can use the resolver.
    pub resolver_state: Option<unsafe extern "C" fn() -> *mut c_void>,
    pub close_resolver: Option<unsafe extern "C" fn(*mut c_void)>,
    /// glibc's own, whatever else the program calls by these names. A static link has only those that it uses.
    pub malloc: Option<unsafe extern "C" fn(usize) -> *mut c_void>,
    pub free: Option<unsafe extern "C" fn(*mut c_void)>,
    pub getrandom: Option<unsafe extern "C" fn(*mut c_void, usize, libc::c_uint) -> isize>,
}

#[cfg(target_feature = "crt-static")]
use super::super::linking::linked as find;

/// The address of a symbol of libc or the loader.
#[cfg(not(target_feature = "crt-static"))]
macro_rules! find {
    ($name:literal) => {
        look_up(concat!($name, "\0"))
    };
}

#[cfg(not(target_feature = "crt-static"))]
fn look_up(name: &str) -> Option<usize> {
    // SAFETY: C strings. The library is loaded already, so no code runs. `dlerror` keeps a failure from the program.
    unsafe {
        let glibc = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let address = if glibc.is_null() { glibc } else { libc::dlsym(glibc, name.as_ptr().cast()) };
        libc::dlerror();
        Some(address.expose_provenance()).filter(|&address| address != 0)
    }
}

/// A field as glibc describes it to debuggers: its size in bits, its count, and its offset.
fn field(symbol: Option<usize>) -> Result<Range<isize>, &'static str> {
    // SAFETY: each such symbol is three 32-bit numbers.
    let [bits, count, offset] =
        unsafe { at::<[u32; 3]>(symbol.ok_or(TOO_OLD)?, 0).read() }.map(|n| n as isize);
    Ok(offset..offset + bits / 8 * count)
}

fn size(symbol: Option<usize>) -> Result<isize, &'static str> {
    // SAFETY: each such symbol is one 32-bit number.
    Ok(unsafe { at::<u32>(symbol.ok_or(TOO_OLD)?, 0).read() } as isize)
}

impl Symbols {
    #[expect(clippy::missing_transmute_annotations, reason = "each field has its function's type")]
    pub(super) fn find() -> Result<Self, &'static str> {
        // In a static link, older versions have the other symbols too, but keep their threads differently.
        #[cfg(target_feature = "crt-static")]
        find!("_thread_db__dl_stack_user").ok_or(TOO_OLD)?;
        let (mut whole, mut alignment) = (0isize, 0usize);
        let describe = find!("_dl_get_tls_static_info").ok_or(TOO_OLD)?;
        // SAFETY: that is the function's signature, and both pointers are valid.
        unsafe {
            transmute::<_, unsafe extern "C" fn(*mut isize, *mut usize)>(describe)(&mut whole, &mut alignment)
        };
        let descriptor_size = size(find!("_thread_db_sizeof_pthread"))?;
        let (descriptor, extent) = match cfg!(target_arch = "x86_64") {
            true => (0..descriptor_size, descriptor_size - whole..descriptor_size),
            false => (-descriptor_size..0, -descriptor_size..whole),
        };
        let member = |symbol| field(symbol).map(|at| descriptor.start + at.start..descriptor.start + at.end);
        let thread_id = member(find!("_thread_db_pthread_tid"))?;
        let list_node = member(find!("_thread_db_pthread_list"))?;
        // SAFETY: it takes nothing.
        let familiar = thread_pointer::offset_of(unsafe { libc::pthread_self() } as usize)
            == descriptor.start
            && alignment.is_power_of_two()
            && (thread_id.len(), list_node.len()) == (4, 16)
            && field(find!("_thread_db_list_t_next"))? == (0..8)
            && size(find!("_thread_db_sizeof_pthread_key_struct"))? == size_of::<Key>() as isize
            && field(find!("_thread_db_pthread_key_struct_destr"))? == (8..16)
            && field(find!("_thread_db_pthread_key_data_data"))? == (8..16)
            && field(find!("_thread_db_dtv_dtv"))?.start == 0
            && field(find!("_thread_db_dtv_t_pointer_val"))? == (0..8);
        let libc_locals =
            libc_locals().filter(|locals| extent.start <= locals.start && locals.end <= extent.end);
        let libc_locals = libc_locals.filter(|_| familiar).ok_or(UNFAMILIAR)?;
        let key_count = field(find!("_thread_db___pthread_keys"))?.len() / size_of::<Key>();
        let optional = |address: Option<usize>| match cfg!(target_feature = "crt-static") {
            true => Ok(address.unwrap_or(0)),
            false => address.ok_or(TOO_OLD),
        };
        // SAFETY: `__rseq_offset` is a `ptrdiff_t`, and the functions have these signatures in glibc's source.
        unsafe {
            Ok(Self {
                key_tables: member(find!("_thread_db_pthread_specific"))?,
                cancel_state: member(find!("_thread_db_pthread_cancelhandling"))?.start,
                rseq_cpu: find!("__rseq_offset").map(|offset| at::<isize>(offset, 0).read() + 4),
                keys: (find!("__pthread_keys").ok_or(TOO_OLD)?, key_count),
                allocate_tls: transmute(find!("_dl_allocate_tls").ok_or(TOO_OLD)?),
                deallocate_tls: transmute(find!("_dl_deallocate_tls").ok_or(TOO_OLD)?),
                call_tls_destructors: transmute(optional(find!("__call_tls_dtors"))?),
                resolver_state: transmute(optional(find!("__res_state"))?),
                close_resolver: transmute(optional(find!("__res_nclose"))?),
                malloc: transmute(optional(find!("__libc_malloc"))?),
                free: transmute(optional(find!("__libc_free"))?),
                #[cfg(not(target_feature = "crt-static"))]
                getrandom: transmute(find!("getrandom").ok_or(TOO_OLD)?),
                // Naming the public symbol would make the program's own references to it weak.
                #[cfg(target_feature = "crt-static")]
                getrandom: transmute(optional(find!("__getrandom"))?),
                static_bytes: static_bytes().filter(|&count| {
                    let least = libc_locals.start.unsigned_abs().max(libc_locals.end.unsigned_abs());
                    (least..whole as usize).contains(&peek(count).next_multiple_of(8))
                }),
                thread_id: thread_id.start,
                list_node: list_node.start,
                extent,
                alignment,
                descriptor,
                libc_locals,
            })
        }
    }

    /// The static thread-locals from the thread pointer to the far end of libc's. No `dlopen` changes which they are.
    pub(super) fn early_locals(&self) -> Range<isize> {
        locals_within(self.libc_locals.start.unsigned_abs().max(self.libc_locals.end.unsigned_abs()))
    }

    /// The whole words of the other static thread-locals that there are just now.
    #[inline]
    pub(super) fn late_locals(&self) -> Range<isize> {
        // SAFETY: a word of the loader's, which it may be writing.
        let all =
            self.static_bytes.map_or(self.extent.clone(), |count| locals_within(unsafe { peek(count) }));
        match cfg!(target_arch = "x86_64") {
            true => all.start..self.libc_locals.start,
            false => self.libc_locals.end..all.end,
        }
    }
}

/// The whole words of thread-locals that lie within that distance of the thread pointer.
#[inline]
fn locals_within(bytes: usize) -> Range<isize> {
    let bytes = bytes.next_multiple_of(8) as isize;
    // On aarch64 two words of glibc's come first.
    if cfg!(target_arch = "x86_64") { -bytes..0 } else { 16..bytes }
}

#[cfg(target_feature = "crt-static")]
fn static_bytes() -> Option<usize> {
    find!("_dl_tls_static_used")
}

/// glibc tells debuggers where its list of modules is. The highest module's number lies before that, and after it come
/// the number of modules that the program started with, and the count.
#[cfg(not(target_feature = "crt-static"))]
fn static_bytes() -> Option<usize> {
    let list = field(find!("_thread_db_rtld_global__dl_tls_dtv_slotinfo_list")).ok()?.start;
    let list = find!("_rtld_global")?.wrapping_add_signed(list);
    // SAFETY: words in the middle of the loader's state.
    let [highest, first] = [list - 8, list + 8].map(|word| unsafe { peek(word) });
    ((1..=highest).contains(&first) && highest < 1 << 16).then_some(list + 16)
}

/// The program is the only module.
#[cfg(target_feature = "crt-static")]
fn libc_locals() -> Option<Range<isize>> {
    // SAFETY: a word of the loader's.
    static_bytes().map(|count| locals_within(unsafe { peek(count) }))
}

/// The whole words of the module's thread-locals that errno is among.
#[cfg(not(target_feature = "crt-static"))]
fn libc_locals() -> Option<Range<isize>> {
    // SAFETY: it takes nothing.
    let errno = unsafe { libc::__errno_location() }.addr();
    let mut all = super::super::module::Module::all().into_iter().map(|module| module.locals);
    let locals = all.find(|locals| locals.contains(&errno) && locals.start.is_multiple_of(8))?;
    let start = thread_pointer::offset_of(locals.start);
    Some(start..start + (locals.len() & !7) as isize)
}
