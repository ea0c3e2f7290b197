//! Unix socket scenarios. `unix` is std's or gmp's.

use super::unix::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use crate::parity::Log;
use crate::util::{MOMENT, TempDir, beside, noise, read_all, woken_by};
use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;

pub fn unix_streams(log: &mut Log) {
    let (mut a, b) = UnixStream::pair().unwrap();
    log.shape(&a);
    log.result(a.peer_addr());
    log.result(a.write_vectored(&[IoSlice::new(b"ab"), IoSlice::new(b"c")]));
    log.result((&b).read_vectored(&mut [IoSliceMut::new(&mut [0; 2]), IoSliceMut::new(&mut [0; 2])]));
    log.result(b.set_read_timeout(Some(MOMENT)).and_then(|()| b.read_timeout()));
    let mut b = UnixStream::from(OwnedFd::from(b));
    log.result(b.read(&mut [0; 8]));
    b.set_read_timeout(None).unwrap();
    b.set_nonblocking(true).unwrap();
    log.result(b.try_clone().unwrap().read(&mut [0; 8]));
    b.set_nonblocking(false).unwrap();

    let bytes = noise(2, 2 << 20);
    let writer = || a.write(&bytes).and_then(|count| a.shutdown(Shutdown::Write).map(|()| count));
    let (written, received) = beside(writer, || read_all(&b));
    log.result(written);
    log.value(received == bytes);
    log.result(b.set_write_timeout(Some(MOMENT)).and_then(|()| b.write_timeout()));
    log.result(b.write_all(&bytes));
    drop(a);
    // Another test's child process may hold `a` open until it calls `exec`.
    crate::support::eventually("the unread bytes are reported", || b.take_error().unwrap().is_some());
    log.result(b.write(b"x"));
}

pub fn unix_listeners(log: &mut Log) {
    let dir = TempDir::new();
    let path = dir.join("socket");
    log.result(UnixStream::connect(&path).map(drop));
    log.result(UnixStream::connect("nul\0inside").map(drop));
    log.result(UnixListener::bind(dir.join(&"long".repeat(40))).map(drop));
    let listener = UnixListener::bind(&path).unwrap();
    log.shape(&listener);
    log.result(UnixListener::bind(&path).map(drop));
    log.result(listener.local_addr().map(|address| address.as_pathname() == Some(&path)));
    log.result(listener.take_error());

    let greet = || UnixStream::connect(&path).unwrap().write_all(b"hi").unwrap();
    let (conn, peer) = woken_by(|| listener.accept(), greet).unwrap();
    log.value((read_all(conn), peer));
    greet();
    log.value((&listener).into_iter().next().map(|conn| read_all(conn.unwrap())));
    listener.try_clone().unwrap().set_nonblocking(true).unwrap();
    log.result(listener.incoming().next().unwrap().map(drop));
}

pub fn unix_abstract_names(log: &mut Log) {
    let dir = TempDir::new();
    let name = |suffix| SocketAddr::from_abstract_name(dir.join(suffix).as_os_str().as_bytes()).unwrap();
    log.result(UnixStream::connect_addr(&name("stream")).map(drop));
    let _listener = UnixListener::bind_addr(&name("stream")).unwrap();
    let peer = UnixStream::connect_addr(&name("stream")).unwrap().peer_addr().unwrap();
    log.value(peer.as_abstract_name() == name("stream").as_abstract_name());

    let (a, b) = (UnixDatagram::bind_addr(&name("a")).unwrap(), UnixDatagram::bind_addr(&name("b")).unwrap());
    log.result(a.send_to_addr(b"one", &name("b")));
    let (count, sender) = b.recv_from(&mut [0; 8]).unwrap();
    log.value((count, sender.as_abstract_name() == name("a").as_abstract_name()));
    log.result(b.connect_addr(&sender).and_then(|()| b.send(b"back")).and_then(|_| a.recv(&mut [0; 8])));
}

pub fn unix_datagrams(log: &mut Log) {
    let dir = TempDir::new();
    let path = dir.join("socket");
    let (receiver, sender) = (UnixDatagram::bind(&path).unwrap(), UnixDatagram::unbound().unwrap());
    log.shape((&receiver, &sender));
    log.result(sender.send(b"nowhere"));
    log.result(sender.peer_addr());
    log.result(sender.send_to(b"nowhere", dir.join("missing")));
    log.result(woken_by(|| receiver.recv_from(&mut [0; 4]), || _ = sender.send_to(b"too long", &path)));
    log.result(sender.connect(&path).and_then(|()| sender.send(b"")));
    log.result(receiver.recv(&mut [0; 4]));
    receiver.set_read_timeout(Some(MOMENT)).unwrap();
    log.result(receiver.recv(&mut [0; 4]));
    log.result(receiver.take_error());
}

pub fn unix_datagram_shutdown(log: &mut Log) {
    let (a, _b) = UnixDatagram::pair().unwrap();
    log.result(woken_by(|| a.recv(&mut [0; 8]), || a.shutdown(Shutdown::Both).unwrap()));
    log.result(a.recv_from(&mut [0; 8]));
    log.result(a.send(b"x"));
    a.set_nonblocking(true).unwrap();
    log.result(a.recv(&mut [0; 8]));
}

/// The queue is full of other senders' datagrams, so nothing that happens to it concerns our own buffer.
pub fn unix_full_receiver(log: &mut Log) {
    let dir = TempDir::new();
    let path = dir.join("socket");
    let (receiver, sender) = (UnixDatagram::bind(&path).unwrap(), UnixDatagram::unbound().unwrap());
    let fill = || -> std::io::Result<()> {
        loop {
            let other = UnixDatagram::unbound().unwrap();
            other.set_nonblocking(true).unwrap();
            other.send_to(b"filler", &path)?;
        }
    };
    log.result(fill());
    sender.set_write_timeout(Some(MOMENT)).unwrap();
    log.result(sender.send_to(b"late", &path));
    sender.set_write_timeout(None).unwrap();
    log.result(woken_by(|| sender.send_to(b"waits", &path), || _ = receiver.recv(&mut [0; 8])));
    sender.connect(&path).unwrap();
    log.result(woken_by(|| sender.send(b"waits"), || _ = receiver.recv(&mut [0; 8])));
}
