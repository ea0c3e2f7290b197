//! The workloads on gmp, with its default settings.

use compare::ns_per;
use gmp::chan::bounded;
use gmp::{go, select};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

#[path = "../programs/gmp.rs"]
mod programs;
#[path = "../stackful.rs"]
mod stackful;

mod runtime {
    pub use gmp::chan::{Receiver, Sender, bounded};
    pub use gmp::net::{TcpListener, TcpStream};
    pub use gmp::sync::Mutex;
    pub use gmp::{go, sleep, yield_now};

    pub fn shared_channel<T>() -> (Sender<T>, Receiver<T>) {
        bounded(0)
    }
}

fn mpmc() -> f64 {
    static SUM: AtomicUsize = AtomicUsize::new(0);
    let (start, (tx, rx)) = (Instant::now(), bounded::<usize>(128));
    stackful::fork(8, move |id| match id {
        ..4 => (0..1_000_000).for_each(|i| tx.send(i).unwrap()),
        _ => _ = SUM.fetch_add((0..1_000_000).map(|_| rx.recv().unwrap()).sum(), Relaxed),
    });
    assert_eq!(SUM.load(Relaxed), 4 * 499_999_500_000);
    ns_per(4_000_000, start)
}

fn fan_in() -> f64 {
    let start = Instant::now();
    let [(_a, a), (_b, b), (_c, c), (_d, d)] = [(); 4].map(|()| {
        let (tx, rx) = bounded::<usize>(16);
        let producer = tx.clone();
        go!(move || (0..500_000).for_each(|i| producer.send(i).unwrap()));
        (tx, rx)
    });
    let mut sum = 0;
    for _ in 0..2_000_000 {
        sum += select! {
            recv(a) -> v => v.unwrap(),
            recv(b) -> v => v.unwrap(),
            recv(c) -> v => v.unwrap(),
            recv(d) -> v => v.unwrap(),
        };
    }
    assert_eq!(sum, 4 * 124_999_750_000);
    ns_per(2_000_000, start)
}

fn own_workload(name: &str) -> f64 {
    match name {
        "mpmc" => mpmc(),
        "select" => fan_in(),
        "fanout" => programs::fan_out(),
        "lockstep" => programs::lockstep(),
        "crawler" => programs::crawler(),
        "chat" => programs::chat(),
        "cache" => programs::cache(),
        "batcher" => programs::batcher(),
        "announced" => stackful::disturbed(|| gmp::blocking(compare::block)),
        _ => panic!("no workload {name}"),
    }
}

fn main() {
    let figure = go!(|| stackful::run(&compare::workload())).join();
    println!("{:.1}", figure.unwrap());
    std::process::exit(0);
}
