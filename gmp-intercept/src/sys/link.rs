//! Defining libc's symbols in the program, and finding the definitions that those hide.

use super::errno;
use std::ffi::c_void;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// The stubs, unless this object file has them already. They are weak, so the linker keeps one copy.
///
/// `START` also makes the linker take this object out of a library, where nothing else may refer to it.
#[doc(hidden)]
#[macro_export]
macro_rules! __define_symbols {
    () => {
        $crate::__define_symbols!(gmp_intercept_start, $crate::sys::TABLE, $crate::__symbol_names!());
    };
    ($start:ident, $table:path, $names:expr) => {
        ::core::arch::global_asm!(
            ::core::concat!(".ifndef ", ::core::stringify!($start)),
            ".pushsection .text.gmp_intercept, \"ax\", %progbits",
            ".set .Lgmp_index, 0",
            ::core::concat!(".irp name, ", ::core::stringify!($start), $names),
            ".p2align 4",
            ".weak \\name",
            ".type \\name, %function",
            "\\name:",
            ".cfi_startproc",
            $crate::__jump_through_table!(),
            ".cfi_endproc",
            ".size \\name, 16",
            ".set .Lgmp_index, .Lgmp_index + 1",
            ".endr",
            ".popsection",
            ".endif",
            table = sym $table,
        );

        unsafe extern "C" {
            fn $start();
        }

        #[used]
        #[unsafe(link_section = ".init_array")]
        static START: unsafe extern "C" fn() = $start;
    };
}

/// The address of a function, in the table that the stubs jump through.
#[derive(Debug)]
#[repr(transparent)]
pub struct Entry(pub(super) *const ());

// SAFETY: it is the address of code.
unsafe impl Sync for Entry {}

/// The definition that gmp's hides: glibc's, or that of a preloaded library.
pub(super) struct Next {
    /// With a zero at its end.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Next {
    pub(super) const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    /// All are looked up before `main`, since a signal handler could not. Only a library's constructor comes sooner.
    #[inline(always)]
    pub(super) fn address(&self) -> *mut c_void {
        let address = self.address.load(Relaxed);
        if address.is_null() { self.look_up() } else { address }
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self) -> *mut c_void {
        const TWO_LAYOUTS: [&str; 4] = [
            "pthread_cond_wait\0",
            "pthread_cond_timedwait\0",
            "pthread_cond_signal\0",
            "pthread_cond_broadcast\0",
        ];
        /// For a function that is newer than this glibc. All of those return a number.
        extern "C" fn missing() -> isize {
            errno::set(libc::ENOSYS);
            -1
        }
        // SAFETY: the name ends with a zero. `dlerror` forgets a failure, which is not the program's.
        let address = errno::preserve(|| unsafe {
            // Before glibc 2.36, `dlsym` finds the version of these that is for another layout.
            let found = match cfg!(target_arch = "x86_64") && TWO_LAYOUTS.contains(&self.name) {
                true => libc::dlvsym(libc::RTLD_NEXT, self.name.as_ptr().cast(), c"GLIBC_2.3.2".as_ptr()),
                false => libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr().cast()),
            };
            if found.is_null() {
                libc::dlerror();
            }
            if found.is_null() { missing as *mut c_void } else { found }
        });
        self.address.store(address, Relaxed);
        address
    }
}

/// Whether `address` is in the program or one of its libraries, and not on a heap or a stack.
pub(super) fn is_static(address: usize) -> bool {
    // SAFETY: all zeros is a `Dl_info`, and the address is only compared.
    unsafe { libc::dladdr(address as *const c_void, &mut std::mem::zeroed()) != 0 }
}

/// Whether `address` is in the object that has the stubs.
pub(super) fn is_in_program(address: *const c_void) -> bool {
    unsafe extern "C" {
        fn gmp_intercept_start();
    }
    let object_of = |address: *const c_void| {
        // SAFETY: all zeros is a `Dl_info`, and the address is only compared.
        unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        }
    };
    object_of(address) == object_of(gmp_intercept_start as *const c_void)
}

/// Whether every library's futex calls come here. If some did not, their wake-ups would miss parked goroutines.
pub(super) fn check_exported() -> Result<(), &'static str> {
    // SAFETY: the name is a C string.
    match is_in_program(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"syscall".as_ptr()) }) {
        true => Ok(()),
        false => Err("the program does not export its definitions, as when gmp is in a shared library"),
    }
}

/// Defines the functions, and `TABLE` and the list of names in the same order.
///
/// - `parks`: for a caller that may be parked, `|call| outcome` stands in for the function.
/// - `holds`: such a caller's call is announced.
/// - `wraps`: the body runs for every caller.
/// - `jumps`: the function is written elsewhere.
///
/// `next::name` is the hidden definition. The functions may unwind, as `pthread_cancel` does.
macro_rules! entry_points {
    (
        parks { $(fn $parks:ident($($a:ident: $a_type:ty),*) -> $a_result:ty = $outcome:expr;)* }
        holds { $(fn $holds:ident($($b:ident: $b_type:ty),*) -> $b_result:ty;)* }
        wraps { $(fn $wraps:ident($($c:ident: $c_type:ty),*) -> $c_result:ty = $body:expr;)* }
        jumps { $($jumps:ident = $function:path;)* }
    ) => {
        $(unsafe extern "C-unwind" fn $parks($($a: $a_type),*) -> $a_result {
            // SAFETY: invariant 1.
            unsafe {
                match caller::may_be_parked().then(|| caller::run(&concat!(stringify!($parks), "()"), $outcome)) {
                    Some(Some(result)) => result as $a_result,
                    _ => next::$parks($($a),*),
                }
            }
        })*

        $(unsafe extern "C-unwind" fn $holds($($b: $b_type),*) -> $b_result {
            // SAFETY: invariant 1.
            let call = || unsafe { next::$holds($($b),*) };
            if caller::may_be_parked() { caller::hold(&concat!(stringify!($holds), "()"), call) } else { call() }
        })*

        $(unsafe extern "C-unwind" fn $wraps($($c: $c_type),*) -> $c_result {
            // SAFETY: invariant 1.
            unsafe { $body }
        })*

        $crate::sys::link::hidden_definitions! {
            $($parks($($a: $a_type),*) -> $a_result;)*
            $($holds($($b: $b_type),*) -> $b_result;)*
            $($wraps($($c: $c_type),*) -> $c_result;)*
        }

        /// What the stubs jump to.
        pub static TABLE: [Entry; ["start", $(stringify!($parks),)* $(stringify!($holds),)*
            $(stringify!($wraps),)* $(stringify!($jumps),)*].len()] = [
            Entry(start as _), $(Entry($parks as _),)* $(Entry($holds as _),)* $(Entry($wraps as _),)*
            $(Entry($function as _),)*
        ];

        #[doc(hidden)]
        #[macro_export]
        macro_rules! __symbol_names {
            () => {
                ::core::concat!($(",", ::core::stringify!($parks),)* $(",", ::core::stringify!($holds),)*
                    $(",", ::core::stringify!($wraps),)* $(",", ::core::stringify!($jumps),)*)
            };
        }
    };
}

macro_rules! hidden_definitions {
    ($($name:ident($($parameter:ident: $type:ty),*) -> $result:ty;)*) => {
        #[allow(non_snake_case, non_upper_case_globals, dead_code, clippy::too_many_arguments)]
        mod next {
            use super::*;

            mod address {
                use $crate::sys::link::Next;
                $(pub(super) static $name: Next = Next::new(concat!(stringify!($name), "\0"));)*
            }

            $(#[inline(always)]
            pub(super) unsafe fn $name($($parameter: $type),*) -> $result {
                type Function = unsafe extern "C-unwind" fn($($type),*) -> $result;
                // SAFETY: that is its signature, and invariant 1. Linux passes variadic arguments as fixed ones.
                unsafe { std::mem::transmute::<*mut c_void, Function>(address::$name.address())($($parameter),*) }
            })*

            pub(super) fn look_up_all() {
                $(address::$name.address();)*
            }
        }
    };
}

pub(super) use {entry_points, hidden_definitions};
