//! Jobs whose virtual threads use only std, and so park in intercepted calls.

use fastrand::Rng;
use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, mpsc};
use std::time::Duration;

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> gmp::JoinHandle<T> {
    gmp::Builder::new().virtual_thread(true).spawn(work).unwrap()
}

/// Bytes go through a TCP connection, a pipe and a Unix socket, whose reads race timeouts.
pub fn sockets(rng: &mut Rng) {
    let (size, timeout) = (rng.usize(1..400_000), Duration::from_micros(rng.u64(1..500)));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let ((mut from_pipe, mut to_pipe), (mut near, mut far)) =
        (std::io::pipe().unwrap(), UnixStream::pair().unwrap());
    let stages = [
        spawn(move || std::io::copy(&mut listener.accept().unwrap().0, &mut to_pipe).unwrap()),
        spawn(move || std::io::copy(&mut from_pipe, &mut near).unwrap()),
        spawn(move || {
            let mut stream = TcpStream::connect(address).unwrap();
            let written = stream.write(&vec![7; size]).unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            written as u64
        }),
        spawn(move || {
            let mut all = Vec::new();
            far.set_read_timeout(Some(timeout)).unwrap();
            while let Err(error) = far.read_to_end(&mut all) {
                assert_eq!(error.kind(), ErrorKind::WouldBlock);
            }
            assert!(all == vec![7; size]);
            all.len() as u64
        }),
    ];
    assert_eq!(stages.map(|stage| stage.join().unwrap()), [size as u64; 4]);
}

/// Virtual threads and a plain one take turns, by waits with and without timeouts, and report through a channel.
pub fn locks(rng: &mut Rng) {
    let (players, turns) = (rng.usize(2..8), rng.usize(1..20));
    let (shared, (sender, receiver)) =
        (Arc::new((Mutex::new(0), Condvar::new())), mpsc::sync_channel(rng.usize(..3)));
    let mut player = |index| {
        let (shared, sender, mut rng) = (Arc::clone(&shared), sender.clone(), rng.fork());
        move || {
            for _ in 0..turns {
                let (mut turn, pause) = (shared.0.lock().unwrap(), Duration::from_micros(rng.u64(..200)));
                if rng.bool() {
                    turn = shared.1.wait_timeout(turn, pause).unwrap().0;
                }
                turn = shared.1.wait_while(turn, |turn| *turn % players != index).unwrap();
                sender.send(*turn).unwrap();
                *turn += 1;
                shared.1.notify_all();
                if rng.u8(..4) == 0 {
                    std::thread::sleep(pause);
                }
            }
        }
    };
    let thread = std::thread::spawn(player(0));
    let goroutines: Vec<_> = (1..players).map(|index| spawn(player(index))).collect();
    drop(sender);
    spawn(move || assert!(receiver.iter().eq(0..players * turns))).join().unwrap();
    goroutines.into_iter().for_each(|goroutine| goroutine.join().unwrap());
    spawn(|| thread.join().unwrap()).join().unwrap();
}
