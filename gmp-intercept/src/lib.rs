//! The definitions of libc's blocking functions behind `gmp::intercept!`. Depend on `gmp`, not on this.
//!
//! This crate defines no symbol of libc's, so it changes nothing in a program that does not use the macro. The
//! macro emits a weak stub for each function, which jumps through a table to the code in `sys`. The linker prefers
//! the program's definition to libc's, and exports it, so calls from shared libraries arrive there too.

#[doc(hidden)]
#[cfg_attr(
    not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))),
    path = "sys/unsupported.rs"
)]
pub mod sys;

/// Makes the blocking calls of std, of other crates and of linked C libraries park a virtual thread, as gmp's own
/// calls do. `#[gmp::main]` and `#[gmp::test]` include it, so this is for a program that builds its own runtime.
///
/// ```
/// gmp::intercept!();
///
/// fn main() -> std::io::Result<()> {
///     gmp::Runtime::builder().virtual_threads(true).build()?.run(|| {
///         gmp::scope(|scope| {
///             for _ in 0..1000 {
///                 scope.spawn(|| std::thread::sleep(std::time::Duration::from_millis(10)));
///             }
///         })
///     });
///     Ok(())
/// }
/// ```
///
/// Sockets, pipes and terminals, `poll` and its kin, sleeps, waits for a child, and the futexes under std's locks
/// and channels all park. Calls that cannot, such as those on files, hold a thread as they would in `blocking`.
/// Results and `errno` are libc's. Plain threads, pooled goroutines, signal handlers, forked children and code inside
/// `blocking` get libc's own functions.
///
/// It stands where an item may, any number of times in a program. It needs Linux and a dynamically linked glibc.
/// Elsewhere the calls are left alone, and `stats().interception` says why.
#[macro_export]
macro_rules! intercept {
    () => {
        const _: () = {
            // Inside a block, `global_asm!` needs a module.
            mod gmp_intercept {
                $crate::__define_symbols!();
            }
        };
    };
}

/// What `#[gmp::test]` expands to: [`intercept!`], and the functions that only a test needs.
#[doc(hidden)]
#[macro_export]
macro_rules! __intercept_in_test {
    () => {
        $crate::intercept!();
        const _: () = {
            mod gmp_intercept {
                $crate::__define_test_symbols!();
            }
        };
    };
}
