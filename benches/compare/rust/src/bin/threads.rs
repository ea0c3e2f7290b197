//! The threaded workloads on real threads.

use std::thread::spawn;

#[path = "../threaded.rs"]
mod threaded;

fn main() {
    threaded::run();
}
