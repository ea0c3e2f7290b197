//! What can be told of the test harness, which std offers no stable way to ask.

use std::env;
use std::sync::OnceLock;

/// Whether the program is named as cargo names a test: with a dash and 16 hexadecimal digits at the end.
pub(crate) fn is_likely() -> bool {
    let program = env::args_os().next().unwrap_or_default();
    let program = program.to_string_lossy();
    program
        .rsplit_once('-')
        .is_some_and(|(_, hash)| hash.len() == 16 && u64::from_str_radix(hash, 16).is_ok())
}

/// For a program that is a test: whether the harness keeps each test's output, to show it if the test fails.
pub(crate) fn captures_output() -> bool {
    static CAPTURES: OnceLock<bool> = OnceLock::new();
    *CAPTURES.get_or_init(|| {
        !env::args_os().any(|word| word == "--nocapture" || word == "--no-capture")
            && env::var_os("RUST_TEST_NOCAPTURE").is_none_or(|value| value == "0")
    })
}
