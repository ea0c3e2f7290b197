//! The threaded workloads on goroutines, whose calls into std are intercepted.

use gmp::spawn;

#[path = "../threaded.rs"]
mod threaded;

#[gmp::main]
fn main() {
    threaded::run();
}
