//! A UDP echo server: one socket, shared by a goroutine per P.

mod support;

use gmp::net::UdpSocket;
use support::or_exit;

const USAGE: &str = "\
Usage: udp_echo [ADDR]

Sends each datagram back to its sender. ADDR is HOST:PORT or a port (default 127.0.0.1:7000).";

#[gmp::main]
fn main() {
    let address = support::Args::new(USAGE).address("127.0.0.1:7000");
    let socket = or_exit(format!("bind {address}"), UdpSocket::bind(support::with_host(&address)));
    println!("listening on {}", or_exit("find the address", socket.local_addr()));
    gmp::scope(|s| {
        for _ in 0..gmp::procs() {
            s.spawn(|| echo(&socket));
        }
    });
}

fn echo(socket: &UdpSocket) {
    let mut datagram = vec![0; 65_536];
    loop {
        let (len, sender) = or_exit("receive", socket.recv_from(&mut datagram));
        if let Err(error) = socket.send_to(&datagram[..len], sender) {
            eprintln!("{sender}: {error}");
        }
    }
}
