//! Where libc's functions cannot be replaced, the macro only records that it was used.

/// Runs before `main`.
pub extern "C" fn start() {
    gmp_core::intercept::install(Err("it needs Linux and a dynamically linked glibc"));
}

#[doc(hidden)]
#[macro_export]
macro_rules! __define_symbols {
    () => {
        #[used]
        #[cfg_attr(target_os = "linux", unsafe(link_section = ".init_array"))]
        #[cfg_attr(target_os = "macos", unsafe(link_section = "__DATA,__mod_init_func"))]
        static START: extern "C" fn() = $crate::sys::start;
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __define_test_symbols {
    () => {};
}
