//! A user's program that never returns, has renamed the crate, and turns the defaults off.

use gmp as goroutines;

#[goroutines::main(crate = goroutines, virtual_threads = false, intercept = false)]
fn main() -> ! {
    std::process::exit(if goroutines::in_goroutine() && !goroutines::is_virtual_thread() { 7 } else { 1 })
}
