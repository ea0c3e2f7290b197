use super::resolve;
use crate::descriptor::{Descriptor, Io};
use crate::sys;
use gmp_core::io::Direction::{Read, Write};
use std::io;
use std::net::{self, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};

/// A UDP socket, like [`std::net::UdpSocket`].
///
/// ```
/// # mod gmp { pub use gmp_net::*; }
/// let socket = gmp::net::UdpSocket::bind("127.0.0.1:0")?;
/// socket.send_to(b"note to self", socket.local_addr()?)?;
/// let mut buf = [0; 64];
/// let (len, _) = socket.recv_from(&mut buf)?;
/// assert_eq!(&buf[..len], b"note to self");
/// # std::io::Result::Ok(())
/// ```
pub struct UdpSocket(Descriptor<net::UdpSocket>);

impl Io for net::UdpSocket {}

impl UdpSocket {
    /// Binds to the first of the addresses that can be bound. Port 0 asks for any free port.
    pub fn bind<A: ToSocketAddrs>(addr: A) -> io::Result<Self> {
        let socket = resolve::first_that_works(resolve::resolve(&addr)?, |address| {
            sys::call(|| net::UdpSocket::bind(address))
        })?;
        Descriptor::fresh(socket).map(Self)
    }

    /// Chooses the peer that `send` sends to, and from then on receives from no other.
    pub fn connect<A: ToSocketAddrs>(&self, addr: A) -> io::Result<()> {
        let addresses = resolve::resolve_within(&addr, self.0.gate())?;
        resolve::first_that_works(addresses, |address| self.0.with(|io| io.connect(address)))
    }

    /// Waits for a datagram, and returns its length and sender. What does not fit in `buf` is lost.
    pub fn recv_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.retry(Read, |io| io.recv_from(buf))
    }

    /// Like [`recv_from`](Self::recv_from), and leaves the datagram in the queue.
    pub fn peek_from(&self, buf: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.0.retry(Read, |io| io.peek_from(buf))
    }

    /// Sends one datagram to the first of the addresses.
    pub fn send_to<A: ToSocketAddrs>(&self, buf: &[u8], addr: A) -> io::Result<usize> {
        let address =
            resolve::resolve_within(&addr, self.0.gate())?.next().ok_or_else(resolve::no_address)?;
        self.0.retry(Write, |io| io.send_to(buf, address))
    }

    /// Waits for a datagram, and returns its length. What does not fit in `buf` is lost.
    pub fn recv(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.retry(Read, |io| io.recv(buf))
    }

    /// Like [`recv`](Self::recv), and leaves the datagram in the queue.
    pub fn peek(&self, buf: &mut [u8]) -> io::Result<usize> {
        self.0.retry(Read, |io| io.peek(buf))
    }

    /// Sends one datagram to the connected peer.
    pub fn send(&self, buf: &[u8]) -> io::Result<usize> {
        self.0.retry(Write, |io| io.send(buf))
    }

    forward! {
        /// The address of the connected peer.
        fn peer_addr() -> SocketAddr;
        /// The address that this is bound to.
        fn local_addr() -> SocketAddr;
        /// Chooses whether this may send to broadcast addresses (`SO_BROADCAST`).
        fn set_broadcast(broadcast: bool) -> ();
        /// Whether this may send to broadcast addresses.
        fn broadcast() -> bool;
        /// Chooses whether this host receives the IPv4 multicasts that this sends (`IP_MULTICAST_LOOP`).
        fn set_multicast_loop_v4(multicast_loop_v4: bool) -> ();
        /// Whether this host receives the IPv4 multicasts that this sends.
        fn multicast_loop_v4() -> bool;
        /// Sets the time to live of IPv4 multicasts (`IP_MULTICAST_TTL`).
        fn set_multicast_ttl_v4(multicast_ttl_v4: u32) -> ();
        /// The time to live of IPv4 multicasts.
        fn multicast_ttl_v4() -> u32;
        /// Chooses whether this host receives the IPv6 multicasts that this sends (`IPV6_MULTICAST_LOOP`).
        fn set_multicast_loop_v6(multicast_loop_v6: bool) -> ();
        /// Whether this host receives the IPv6 multicasts that this sends.
        fn multicast_loop_v6() -> bool;
        /// Sets the time to live of outgoing packets (`IP_TTL`).
        fn set_ttl(ttl: u32) -> ();
        /// The time to live of outgoing packets.
        fn ttl() -> u32;
        /// Joins an IPv4 group on the interface with the given address, or on any for `UNSPECIFIED`.
        fn join_multicast_v4(multiaddr: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Joins an IPv6 group on the interface with the given index, or on any for 0.
        fn join_multicast_v6(multiaddr: &Ipv6Addr, interface: u32) -> ();
        /// Leaves an IPv4 group.
        fn leave_multicast_v4(multiaddr: &Ipv4Addr, interface: &Ipv4Addr) -> ();
        /// Leaves an IPv6 group.
        fn leave_multicast_v6(multiaddr: &Ipv6Addr, interface: u32) -> ();
    }

    socket_timeouts!();
    socket_methods!(net::UdpSocket);
}

socket_traits!(UdpSocket);
