//! What gmp looks up in glibc at run time. All of it is there from version 2.34 on.

use super::thread_pointer;
use libc::{c_int, c_void};
use std::ffi::CStr;
use std::mem::transmute;
use std::ops::Range;

const TOO_OLD: &str = "glibc is older than 2.34, or lacks a symbol that describes its threads";
const UNFAMILIAR: &str = "glibc describes its threads in an unfamiliar way";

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
    /// libc's own thread-locals.
    pub libc_locals: Range<isize>,
    pub thread_id: isize,
    pub list_node: isize,
    pub cancel_state: isize,
    /// The resolver's state, which is in the descriptor. The first sample tells where.
    pub resolver: isize,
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
    pub call_tls_destructors: unsafe extern "C" fn(),
    pub resolver_state: unsafe extern "C" fn() -> *mut c_void,
    pub close_resolver: unsafe extern "C" fn(*mut c_void),
    /// glibc's own, whatever else the program calls by these names.
    pub malloc: unsafe extern "C" fn(usize) -> *mut c_void,
    pub free: unsafe extern "C" fn(*mut c_void),
    pub getrandom: unsafe extern "C" fn(*mut c_void, usize, libc::c_uint) -> isize,
}

/// libc and the loader.
struct Library(*mut c_void);

impl Library {
    fn find(&self, name: &CStr) -> Result<*mut c_void, &'static str> {
        // SAFETY: a live handle and a C string.
        let address = unsafe { libc::dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            // SAFETY: it takes nothing. This keeps the failure from the program's next `dlerror`.
            unsafe { libc::dlerror() };
            return Err(TOO_OLD);
        }
        Ok(address)
    }

    /// A field as glibc describes it to debuggers: its size in bits, its count, and its offset.
    fn field(&self, name: &CStr) -> Result<Range<isize>, &'static str> {
        // SAFETY: each such symbol is three 32-bit numbers.
        let [bits, count, offset] = unsafe { self.find(name)?.cast::<[u32; 3]>().read() }.map(|n| n as isize);
        Ok(offset..offset + bits / 8 * count)
    }

    fn size(&self, name: &CStr) -> Result<isize, &'static str> {
        // SAFETY: each such symbol is one 32-bit number.
        Ok(unsafe { self.find(name)?.cast::<u32>().read() } as isize)
    }
}

/// Whether the program runs under a sanitizer, which keeps its own record of each thread's block.
pub(super) fn is_sanitized() -> bool {
    [c"__asan_init", c"__tsan_init", c"__msan_init"]
        .iter()
        .any(|name| Library(libc::RTLD_DEFAULT).find(name).is_ok())
}

impl Symbols {
    #[expect(clippy::missing_transmute_annotations, reason = "each field has its function's type")]
    pub(super) fn find() -> Result<Self, &'static str> {
        // SAFETY: a C string. The library is loaded already, so no code runs.
        let glibc =
            Library(unsafe { libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) });
        if glibc.0.is_null() {
            return Err("the C library is not the shared glibc");
        }
        let (mut size, mut alignment) = (0isize, 0usize);
        // SAFETY: that is the function's signature, and both pointers are valid.
        unsafe {
            let describe: unsafe extern "C" fn(*mut isize, *mut usize) =
                transmute(glibc.find(c"_dl_get_tls_static_info")?);
            describe(&mut size, &mut alignment);
        }
        let descriptor_size = glibc.size(c"_thread_db_sizeof_pthread")?;
        let (descriptor, extent) = match cfg!(target_arch = "x86_64") {
            true => (0..descriptor_size, descriptor_size - size..descriptor_size),
            false => (-descriptor_size..0, -descriptor_size..size),
        };
        let member =
            |name| glibc.field(name).map(|at| descriptor.start + at.start..descriptor.start + at.end);
        let (thread_id, list_node) =
            (member(c"_thread_db_pthread_tid")?, member(c"_thread_db_pthread_list")?);
        // SAFETY: it takes nothing.
        let familiar = thread_pointer::offset_of(unsafe { libc::pthread_self() } as usize)
            == descriptor.start
            && alignment.is_power_of_two()
            && (thread_id.len(), list_node.len()) == (4, 16)
            && glibc.field(c"_thread_db_list_t_next")? == (0..8)
            && glibc.size(c"_thread_db_sizeof_pthread_key_struct")? == size_of::<Key>() as isize
            && glibc.field(c"_thread_db_pthread_key_struct_destr")? == (8..16);
        let libc_locals =
            libc_locals().filter(|locals| extent.start <= locals.start && locals.end <= extent.end);
        let libc_locals = libc_locals.filter(|_| familiar).ok_or(UNFAMILIAR)?;
        let key_count = glibc.field(c"_thread_db___pthread_keys")?.len() / size_of::<Key>();
        // SAFETY: `__rseq_offset` is a `ptrdiff_t`, and the functions have these signatures in glibc's source.
        unsafe {
            Ok(Self {
                key_tables: member(c"_thread_db_pthread_specific")?,
                rseq_cpu: glibc.find(c"__rseq_offset").ok().map(|offset| offset.cast::<isize>().read() + 4),
                keys: (glibc.find(c"__pthread_keys")?.expose_provenance(), key_count),
                allocate_tls: transmute(glibc.find(c"_dl_allocate_tls")?),
                deallocate_tls: transmute(glibc.find(c"_dl_deallocate_tls")?),
                call_tls_destructors: transmute(glibc.find(c"__call_tls_dtors")?),
                resolver_state: transmute(glibc.find(c"__res_state")?),
                close_resolver: transmute(glibc.find(c"__res_nclose")?),
                malloc: transmute(glibc.find(c"__libc_malloc")?),
                free: transmute(glibc.find(c"__libc_free")?),
                getrandom: transmute(glibc.find(c"getrandom")?),
                cancel_state: member(c"_thread_db_pthread_cancelhandling")?.start,
                resolver: 0,
                static_bytes: static_bytes(&glibc, &libc_locals, size as usize),
                thread_id: thread_id.start,
                list_node: list_node.start,
                extent,
                alignment,
                descriptor,
                libc_locals,
            })
        }
    }
}

impl Symbols {
    /// The static thread-locals from the thread pointer to the far end of libc's. No `dlopen` changes which they are.
    pub(super) fn early_locals(&self) -> Range<isize> {
        // On aarch64 two words of glibc's come first.
        if cfg!(target_arch = "x86_64") { self.libc_locals.start..0 } else { 16..self.libc_locals.end }
    }

    /// The whole words of the other static thread-locals that there are just now.
    #[inline]
    pub(super) fn late_locals(&self) -> Range<isize> {
        // SAFETY: a word of the loader's, which it may be writing.
        let used = self
            .static_bytes
            .map(|count| unsafe { crate::sys::arch::peek(count) }.next_multiple_of(8) as isize);
        match cfg!(target_arch = "x86_64") {
            true => used.map_or(self.extent.start, |used| -used)..self.libc_locals.start,
            false => self.libc_locals.end..used.unwrap_or(self.extent.end),
        }
    }
}

/// glibc tells debuggers where its list of modules is. The highest module's number lies before that, and after it come
/// the number of modules that the program started with, and the count.
fn static_bytes(glibc: &Library, libc_locals: &Range<isize>, size: usize) -> Option<usize> {
    let list = glibc.field(c"_thread_db_rtld_global__dl_tls_dtv_slotinfo_list").ok()?.start;
    let list = glibc.find(c"_rtld_global").ok()?.expose_provenance().wrapping_add_signed(list);
    // SAFETY: words in the middle of the loader's state.
    let [highest, first, count] =
        [list - 8, list + 8, list + 16].map(|word| unsafe { crate::sys::arch::peek(word) });
    let least = libc_locals.start.unsigned_abs().max(libc_locals.end.unsigned_abs());
    ((1..=highest).contains(&first) && highest < 1 << 16 && (least..size).contains(&count))
        .then_some(list + 16)
}

/// The whole words of the module's thread-locals that errno is among.
fn libc_locals() -> Option<Range<isize>> {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, found: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description with its headers, and `found` is the one given below.
        unsafe {
            let (info, found) = (&*info, &mut *found.cast::<Option<Range<isize>>>());
            let mut headers = (0..usize::from(info.dlpi_phnum)).map(|index| &*info.dlpi_phdr.add(index));
            let len =
                headers.find(|header| header.p_type == libc::PT_TLS).map_or(0, |tls| tls.p_memsz as usize);
            let start = info.dlpi_tls_data.addr();
            if start % 8 == 0 && (start..start + len).contains(&libc::__errno_location().addr()) {
                let start = thread_pointer::offset_of(start);
                *found = Some(start..start + (len & !7) as isize);
            }
        }
        0
    }
    let mut found = None::<Range<isize>>;
    // SAFETY: `visit` expects just this pointer.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut found).cast()) };
    found
}
