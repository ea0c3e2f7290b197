//! TCP and UDP scenarios. `net` is std's or gmp's.

use super::net::{Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, TcpStream, UdpSocket};
use crate::parity::Log;
use crate::util::{ANY_PORT, MOMENT, beside, closed_port, full_backlog, noise, read_all, reset, woken_by};
use socket2::SockRef;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, IntoRawFd, OwnedFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};

fn pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0)
}

fn udp_pair() -> (UdpSocket, UdpSocket) {
    (UdpSocket::bind(ANY_PORT).unwrap(), UdpSocket::bind(ANY_PORT).unwrap())
}

/// Writes until a write fails, and returns that failure.
fn flood(mut conn: &TcpStream) -> io::Result<()> {
    let chunk = vec![0; 1 << 20];
    while conn.write(&chunk)? > 0 {}
    Ok(())
}

pub fn addresses(log: &mut Log) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    let (address, (_held, closed)) = (listener.local_addr().unwrap(), closed_port());
    let client = TcpStream::connect(("localhost", address.port())).unwrap();
    let (server, peer) = listener.accept().unwrap();
    log.value([client.peer_addr().unwrap() == address, client.local_addr().unwrap() == peer]);
    log.shape((&listener, &server));
    log.result(TcpListener::bind(address).map(drop));
    log.result(TcpListener::bind(&[address, ANY_PORT.parse().unwrap()][..]).map(drop));
    log.result(TcpListener::bind("no port").map(drop));
    log.result(TcpStream::connect("127.0.0.1:65536").map(drop));
    log.result(TcpStream::connect(&[] as &[SocketAddr]).map(drop));
    log.result(TcpStream::connect(closed).map(drop));
    log.result(TcpStream::connect(&[closed, address][..]).map(drop));
    log.result(TcpStream::connect(address.to_string()).map(drop));
    log.value(listener.incoming().take(2).filter(Result::is_ok).count());
    log.result(TcpStream::connect_timeout(&closed, Duration::from_secs(60)).map(drop));
    log.result(TcpStream::connect_timeout(&address, Duration::ZERO).map(drop));
    log.result(TcpStream::connect_timeout(&address, Duration::MAX).map(drop));
    let ((_held, full), start) = (full_backlog(), Instant::now());
    log.result(TcpStream::connect_timeout(&full, MOMENT).map(drop));
    log.value(start.elapsed() >= MOMENT);
}

#[allow(deprecated)]
pub fn options(log: &mut Log) {
    let (listener, (conn, _peer)) = (TcpListener::bind(ANY_PORT).unwrap(), pair());
    log.result(conn.nodelay());
    log.result(conn.set_nodelay(true).and_then(|()| conn.nodelay()));
    log.result(conn.set_ttl(7).and_then(|()| conn.ttl()));
    log.result(conn.set_ttl(1000));
    log.result(listener.set_ttl(9).and_then(|()| listener.ttl()));
    log.result(listener.set_only_v6(true));
    log.result(listener.only_v6());
    log.result(conn.take_error());
    log.result(listener.take_error());
    log.result(SockRef::from(&listener).reuse_address());
    for fd in [conn.as_raw_fd(), _peer.as_raw_fd(), listener.as_raw_fd()] {
        // SAFETY: the descriptor is open.
        log.value(unsafe { libc::fcntl(fd, libc::F_GETFD) });
    }
}

pub fn timeouts(log: &mut Log) {
    let (mut conn, mut peer) = pair();
    for timeout in [Some(Duration::ZERO), Some(Duration::from_nanos(1)), Some(Duration::from_secs(3)), None] {
        log.result(conn.set_read_timeout(timeout).and_then(|()| conn.read_timeout()));
        log.result(conn.set_write_timeout(timeout).and_then(|()| conn.write_timeout()));
    }
    log.result(conn.set_read_timeout(Some(Duration::MAX)).and_then(|()| conn.read_timeout()));
    log.result(woken_by(|| conn.read(&mut [0; 8]), || peer.write_all(b"late").unwrap()));

    conn.set_read_timeout(Some(2 * MOMENT)).unwrap();
    let start = Instant::now();
    log.result(conn.read(&mut [0; 8]));
    log.value(start.elapsed() >= MOMENT);
    log.result(conn.peek(&mut [0; 8]));
    peer.write_all(b"again").unwrap();
    log.result(conn.read(&mut [0; 8]));

    conn.set_write_timeout(Some(MOMENT)).unwrap();
    let huge = vec![0; 64 << 20];
    log.result(conn.write(&huge).map(|count| 0 < count && count < huge.len()));
    log.result(flood(&conn));
    log.result(conn.write_all(&huge));
}

pub fn nonblocking_mode(log: &mut Log) {
    let listener = TcpListener::bind(ANY_PORT).unwrap();
    listener.set_nonblocking(true).unwrap();
    log.result(listener.accept().map(drop));
    log.result(listener.incoming().next().unwrap().map(drop));
    listener.set_nonblocking(false).unwrap();
    let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut conn = listener.accept().unwrap().0;
    conn.set_nonblocking(true).unwrap();
    log.result(conn.read(&mut [0; 8]));
    log.result(conn.peek(&mut [0; 8]));
    peer.set_nodelay(true).unwrap();
    for _ in 0..3 {
        peer.write_all(b"abc").unwrap();
        crate::support::eventually("the bytes arrive", || conn.peek(&mut [0]).is_ok());
        log.result(conn.read(&mut [0; 8]));
    }
    log.result(flood(&conn));
    conn.set_nonblocking(false).unwrap();
    log.result(woken_by(|| conn.read(&mut [0; 8]), || peer.write_all(b"late").unwrap()));
}

pub fn peeking(log: &mut Log) {
    let ((mut conn, mut peer), mut buf) = (pair(), [0; 8]);
    log.result(woken_by(|| conn.peek(&mut buf), || peer.write_all(b"abc").unwrap()));
    log.result(conn.peek(&mut buf[3..]));
    log.result(conn.read(&mut []));
    log.result(conn.read(&mut buf[6..]));
    log.value(buf);
    log.result(conn.read(&mut buf));
    drop(peer);
    log.result(conn.peek(&mut buf));
}

pub fn vectored_io(log: &mut Log) {
    let (mut conn, mut peer) = pair();
    log.result(conn.write(&[]));
    log.result(conn.write_vectored(&[]));
    log.result(peer.read_vectored(&mut []));
    log.result(peer.read_vectored(&mut [IoSliceMut::new(&mut [])]));
    log.result(conn.write_vectored(&[&b""[..], b"ab", b"", b"cde"].map(IoSlice::new)));
    let (mut first, mut second) = ([0; 1], [0; 8]);
    log.result(peer.read_vectored(&mut [&mut [][..], &mut first, &mut second].map(IoSliceMut::new)));
    log.value((first, second));
    log.result(conn.write_vectored(&vec![IoSlice::new(b"x"); 3000]));
    let mut cells = vec![[0; 1]; 3000];
    log.result(
        peer.read_vectored(&mut cells.iter_mut().map(|cell| IoSliceMut::new(cell)).collect::<Vec<_>>()),
    );
    log.result(conn.flush());
}

/// One blocking write sends everything, however much more that is than the kernel holds.
pub fn whole_writes(log: &mut Log) {
    let ((mut conn, peer), bytes) = (pair(), noise(1, 8 << 20));
    let writer = || {
        log.result(conn.write(&bytes));
        log.result(conn.write_vectored(&bytes.chunks(1_000_003).map(IoSlice::new).collect::<Vec<_>>()));
        conn.shutdown(Shutdown::Write).unwrap();
    };
    let received = beside(writer, || read_all(&peer)).1;
    log.value(received == bytes.repeat(2));
}

pub fn shutdowns(log: &mut Log) {
    let (conn, peer) = pair();
    log.result(woken_by(|| (&conn).read(&mut [0; 8]), || conn.shutdown(Shutdown::Read).unwrap()));
    log.result(woken_by(|| flood(&conn), || conn.shutdown(Shutdown::Write).unwrap()));
    log.result((&conn).write(b"x"));
    drop((conn, peer));

    let (mut conn, mut peer) = pair();
    conn.write_all(b"question").unwrap();
    conn.shutdown(Shutdown::Write).unwrap();
    log.value(read_all(&peer));
    log.result(peer.read(&mut [0; 8]));
    log.result(peer.write(b"answer"));
    log.result(peer.shutdown(Shutdown::Both));
    log.value(read_all(&conn));
}

pub fn resets(log: &mut Log) {
    let (mut conn, peer) = pair();
    log.result(woken_by(|| conn.read(&mut [0; 8]), || reset(peer)));
    log.result(conn.read(&mut [0; 8]));
    log.result(conn.write(b"x"));
    log.result(conn.peer_addr());
    log.result(conn.shutdown(Shutdown::Both));

    let (mut conn, peer) = pair();
    log.result(woken_by(|| conn.write_all(&vec![0; 64 << 20]), || reset(peer)));
}

pub fn clones(log: &mut Log) {
    let (conn, mut peer) = pair();
    let mut clone = conn.try_clone().unwrap();
    conn.set_read_timeout(Some(MOMENT)).unwrap();
    log.result(clone.read_timeout());
    log.result(clone.read(&mut [0; 8]));
    conn.set_read_timeout(None).unwrap();
    conn.set_nonblocking(true).unwrap();
    log.result(clone.read(&mut [0; 8]));
    conn.set_nonblocking(false).unwrap();
    let waker = || {
        drop(conn);
        peer.write_all(b"abc").unwrap();
    };
    log.result(woken_by(|| clone.read(&mut [0; 8]), waker));
    drop(clone);
    log.result(peer.read(&mut [0; 8]));
}

pub fn descriptors(log: &mut Log) {
    let (conn, mut peer) = pair();
    log.value(conn.as_fd().as_raw_fd() == conn.as_raw_fd());
    conn.set_read_timeout(Some(MOMENT)).unwrap();
    log.result((&conn).read(&mut [0; 8]));
    let number = conn.as_raw_fd();
    let fd = OwnedFd::from(conn);
    log.value(fd.as_raw_fd() == number);
    log.result(SockRef::from(&fd).nonblocking());
    let conn = TcpStream::from(fd);
    log.result((&conn).read(&mut [0; 8]));

    conn.set_read_timeout(None).unwrap();
    conn.set_nonblocking(true).unwrap();
    // SAFETY: the descriptor was just given up.
    let conn = unsafe { TcpStream::from_raw_fd(conn.into_raw_fd()) };
    log.result((&conn).read(&mut [0; 8]));

    conn.set_nonblocking(false).unwrap();
    let of_clone = OwnedFd::from(conn.try_clone().unwrap());
    log.value(of_clone.as_raw_fd() == number);
    log.result(SockRef::from(&of_clone).nonblocking());
    drop(of_clone);
    log.result(woken_by(|| (&conn).read(&mut [0; 8]), || peer.write_all(b"abc").unwrap()));

    let not_a_socket = || OwnedFd::from(io::pipe().unwrap().0);
    log.result(TcpStream::from(not_a_socket()).read(&mut [0; 8]));
    log.result(TcpListener::from(not_a_socket()).accept().map(drop));
}

pub fn ipv6(log: &mut Log) {
    let listener = TcpListener::bind("[::1]:0");
    log.result(listener.as_ref().map(drop).map_err(|error| error.kind().into()));
    let Ok(listener) = listener else { return crate::util::skip("this host has no IPv6 loopback") };
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut server, peer) = listener.accept().unwrap();
    log.value((peer.ip(), peer == client.local_addr().unwrap()));
    log.result(client.write(b"six").and_then(|_| server.read(&mut [0; 8])));

    let socket = UdpSocket::bind("[::1]:0").unwrap();
    log.result(socket.send_to(b"six", socket.local_addr().unwrap()));
    log.result(socket.recv_from(&mut [0; 8]).map(|(count, sender)| (count, sender.ip())));
    log.result(socket.set_multicast_loop_v6(false).and_then(|()| socket.multicast_loop_v6()));
    let (group, loopback_interface) = (Ipv6Addr::new(0xff01, 0, 0, 0, 0, 0, 0, 0x123), 1);
    log.result(socket.join_multicast_v6(&group, loopback_interface));
    log.result(socket.leave_multicast_v6(&group, loopback_interface));
    log.result(socket.leave_multicast_v6(&group, loopback_interface));
}

pub fn udp(log: &mut Log) {
    let ((a, b), mut buf) = (udp_pair(), [0; 4]);
    let (at_a, at_b) = (a.local_addr().unwrap(), b.local_addr().unwrap());
    let from_a = |(count, sender)| (count, sender == at_a);
    log.shape(&a);
    log.result(UdpSocket::bind(at_a).map(drop));
    log.result(a.peer_addr());
    log.result(a.send(b"nowhere"));
    log.result(a.send_to(b"nowhere", &[] as &[SocketAddr]));
    log.result(a.send_to(&vec![0; 70_000], at_b));
    log.result(woken_by(|| b.peek_from(&mut buf), || _ = a.send_to(b"too long", at_b)).map(from_a));
    log.result(b.recv_from(&mut buf).map(from_a));
    log.value(buf);

    log.result(a.connect(at_b.to_string()).and_then(|()| a.peer_addr()).map(|peer| peer == at_b));
    log.result(a.send(b"").and_then(|_| a.send(b"x")));
    log.result(b.recv(&mut buf));
    log.result(b.peek(&mut buf));
    log.result(b.try_clone().unwrap().recv(&mut buf));
    b.set_read_timeout(Some(MOMENT)).unwrap();
    log.result(b.recv(&mut buf));
    b.set_read_timeout(None).unwrap();
    b.set_nonblocking(true).unwrap();
    log.result(UdpSocket::from(OwnedFd::from(b)).recv_from(&mut buf));
}

pub fn udp_options(log: &mut Log) {
    let socket = UdpSocket::bind(ANY_PORT).unwrap();
    log.result(socket.set_broadcast(true).and_then(|()| socket.broadcast()));
    log.result(socket.set_ttl(5).and_then(|()| socket.ttl()));
    log.result(socket.set_multicast_ttl_v4(3).and_then(|()| socket.multicast_ttl_v4()));
    log.result(socket.set_multicast_loop_v4(false).and_then(|()| socket.multicast_loop_v4()));
    log.result(socket.set_write_timeout(Some(MOMENT)).and_then(|()| socket.write_timeout()));
    log.result(socket.set_read_timeout(Some(Duration::ZERO)));
    log.result(socket.multicast_loop_v6());
    log.result(socket.take_error());
}

pub fn udp_multicast(log: &mut Log) {
    let group = Ipv4Addr::new(239, 255, 71, 77);
    let (sender, member) = (UdpSocket::bind(ANY_PORT).unwrap(), UdpSocket::bind((group, 0)).unwrap());
    SockRef::from(&sender).set_multicast_if_v4(&Ipv4Addr::LOCALHOST).unwrap();
    sender.set_multicast_ttl_v4(0).unwrap();
    member.join_multicast_v4(&group, &Ipv4Addr::LOCALHOST).unwrap();
    log.result(member.join_multicast_v4(&group, &Ipv4Addr::LOCALHOST));
    sender.send_to(b"all", member.local_addr().unwrap()).unwrap();
    log.result(member.recv(&mut [0; 8]));
    log.result(member.leave_multicast_v4(&group, &Ipv4Addr::LOCALHOST));
    log.result(member.leave_multicast_v4(&group, &Ipv4Addr::LOCALHOST));
}

pub fn udp_refused(log: &mut Log) {
    // A socket that is connected elsewhere keeps its port, and refuses everybody else.
    let (socket, deaf) = udp_pair();
    deaf.connect(deaf.local_addr().unwrap()).unwrap();
    socket.connect(deaf.local_addr().unwrap()).unwrap();
    let refused = woken_by(|| socket.recv(&mut [0; 8]), || _ = socket.send(b"anyone?"));
    assert_eq!(refused.as_ref().unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    log.result(refused);
    socket.send(b"anyone?").unwrap();
    log.result(socket.recv(&mut [0; 8]));
}

pub fn auto_traits(log: &mut Log) {
    use super::unix::{UnixDatagram, UnixListener, UnixStream};
    fn has_niche<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe>() -> bool {
        size_of::<Option<T>>() == size_of::<T>()
    }
    log.value([has_niche::<TcpStream>(), has_niche::<TcpListener>(), has_niche::<UdpSocket>()]);
    log.value([has_niche::<UnixStream>(), has_niche::<UnixListener>(), has_niche::<UnixDatagram>()]);
}
