//! What repeated bursts of connections leave of the heap.

use super::{MS, memory, verdict};
use gmp::net::{TcpListener, TcpStream};
use gmp::sync::Barrier;
use std::io::{BufRead, BufReader, Write};

const BURSTS: usize = 8;
const CONNECTIONS: usize = 5000;

/// Each connection has its goroutine, which holds 40 KB of heap until all have come. A few make a blocking call, so
/// that the Ps change threads.
pub fn bursts() -> bool {
    let Some([before, _]) = memory() else {
        println!("  not measured: this system has no /proc/self/status");
        return true;
    };
    let mebibytes = || memory().unwrap()[0].saturating_sub(before) >> 20;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let burst = || {
        let all_there = Barrier::new(CONNECTIONS + 1);
        let serve = |number: usize, connection: TcpStream| {
            let (mut reader, mut line) = (BufReader::new(connection), String::new());
            reader.read_line(&mut line).unwrap();
            if number.is_multiple_of(200) {
                gmp::blocking(|| std::thread::sleep(3 * MS));
            }
            let rows: Vec<_> = (0..24).map(|row| vec![1u8; 40 << (row % 8)]).collect();
            all_there.wait();
            all_there.wait();
            std::hint::black_box(rows);
        };
        let peak = gmp::scope(|scope| {
            for number in 0..CONNECTIONS {
                // The client leaves at once, so that the burst takes one descriptor for each connection.
                TcpStream::connect(listener.local_addr().unwrap()).unwrap().write_all(b"hello\n").unwrap();
                let (connection, _) = listener.accept().expect("5,000 descriptors; raise ulimit -n");
                scope.spawn(move || serve(number, connection));
            }
            all_there.wait();
            let peak = mebibytes();
            all_there.wait();
            peak
        });
        gmp::sleep(2000 * MS);
        (peak, mebibytes())
    };
    let (peaks, left): (Vec<_>, Vec<_>) =
        gmp::scope(|scope| scope.spawn(|| (0..BURSTS).map(|_| burst()).unzip()).join().unwrap());
    println!("  {BURSTS} bursts of {CONNECTIONS} connections peak at {peaks:?} MiB");
    println!("  2 s after each, {left:?} MiB are left");
    let met =
        peaks.iter().all(|&peak| peak <= peaks[0] * 5 / 4) && left.iter().all(|&left| left <= peaks[0] / 4);
    verdict("no peak is a quarter above the first, and at most a quarter of that is left", met)
}
