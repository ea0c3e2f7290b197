//! A program that deadlocks, and so prints a report that says where. End it with Ctrl-C.
//!
//! The fault: `main` waits for the workers before it reads their results, and they wait for it to read.
//! See `docs/debugging.md`.

use gmp::chan::{self, Sender};
use gmp::sync::WaitGroup;

fn measure(word: &str, lengths: &Sender<usize>) {
    lengths.send(word.len()).unwrap();
}

#[gmp::main]
fn main() {
    let (sender, lengths) = chan::bounded(1);
    let workers = WaitGroup::new();
    for word in ["every", "worker", "has", "an", "answer"] {
        let sender = sender.clone();
        workers.go(move || measure(word, &sender));
    }
    drop(sender);
    workers.wait();
    println!("{} letters", lengths.iter().sum::<usize>());
}
