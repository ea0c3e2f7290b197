//! The workloads on may. It has no bounded or rendezvous channel, so its
//! fastest cloneable one, the unbounded mpsc, stands in where that is the same job.

#[path = "../stackful.rs"]
mod stackful;

mod runtime {
    pub use may::coroutine::{sleep, yield_now};
    pub use may::go;
    pub use may::net::{TcpListener, TcpStream};
    pub use may::sync::Mutex;
    pub use may::sync::mpmc::channel as shared_channel;
    pub use may::sync::mpsc::{Receiver, Sender};

    pub fn bounded<T>(_: usize) -> (Sender<T>, Receiver<T>) {
        may::sync::mpsc::channel()
    }
}

fn own_workload(name: &str) -> f64 {
    panic!("may has no way to run {name}")
}

fn main() {
    // A coroutine that cannot get a stack would otherwise leave the run hanging.
    std::panic::set_hook(Box::new(|_| std::process::exit(1)));
    let figure = may::go!(|| stackful::run(&compare::workload())).join();
    println!("{:.1}", figure.unwrap());
    std::process::exit(0);
}
