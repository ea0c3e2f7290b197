//! `#[gmp::main]` and `#[gmp::test]`. `gmp-macros` expands them.

pub mod expansion;

/// Runs `main` as a goroutine on the default runtime, with virtual threads and interception.
///
/// ```
/// #[gmp::main]
/// fn main() -> Result<(), Box<dyn std::error::Error>> {
///     let answer = gmp::spawn(|| "42".parse::<u32>());
///     assert_eq!(answer.join().unwrap()?, 42);
///     Ok(())
/// }
/// ```
///
/// `main` may return whatever it could without the attribute. When it returns, the process ends, whatever other
/// goroutines are doing. If it panics, the exit code is 101.
///
/// # Settings
///
/// Each setting calls the method of the same name on [`RuntimeBuilder`](crate::RuntimeBuilder), and so wins over the
/// environment. Its value is any expression.
///
/// ```
/// use std::time::Duration;
///
/// #[gmp::main(procs = 4, stack_size = 256 << 10, time_slice = Duration::from_millis(5))]
/// fn main() {
///     assert_eq!(gmp::procs(), 4);
/// }
/// ```
///
/// | setting | default |
/// |---|---|
/// | `procs`, `stack_size`, `max_threads`, `time_slice`, `on_panic` | the builder's |
/// | `virtual_threads` | `true`, whatever `GMP_VIRTUAL_THREADS` says |
/// | `intercept` | `true`. With `false` written here, the program leaves libc's functions alone |
/// | `intercept_threads` | the builder's. With `true`, `std::thread::spawn` starts a goroutine |
/// | `crate` | `::gmp`. It is the path of this crate, for a program that has renamed it |
///
/// If the runtime cannot start, as with `procs = 0`, the program says why and exits with code 1.
pub use gmp_macros::main;

/// Makes a test that runs as a goroutine on a runtime of its own, with virtual threads and interception.
///
/// ```
/// use std::time::Duration;
///
/// #[gmp::test(fake_time, no_leaks)]
/// fn an_hour_takes_no_time() {
///     let start = gmp::now();
///     gmp::spawn(|| gmp::sleep(Duration::from_secs(3600))).join().unwrap();
///     assert_eq!(gmp::now() - start, Duration::from_secs(3600));
/// }
/// ```
///
/// It may return what a `#[test]` may, and works with `#[should_panic]` and `#[ignore]`. It also fails, and says why
/// and where, if it deadlocks or if a goroutine's panic is never joined. What its goroutines print is shown with it.
///
/// # Settings
///
/// It takes those of [`#[gmp::main]`](macro@crate::main), and these:
///
/// | setting | effect |
/// |---|---|
/// | `fake_time` | The clock stands still while any goroutine can run, and then jumps to the next deadline. See [`now`](crate::now) and [`settle`](crate::settle) |
/// | `no_leaks` | Every goroutine must finish. The test fails, and names it, if one cannot, or has not after 5 s |
/// | `schedules = N` | Runs the test N times on one P, and a seed decides at each call that may switch who goes on. A failure prints its seed, and `GMP_SEED` replays it |
///
/// `docs/testing.md` has the details.
pub use gmp_macros::test;
