//! A descriptor of each kind, its peer, and what may happen to them between calls.

use super::SHORT;
use super::calls::PATTERN;
use crate::util::*;
use fastrand::Rng;
use socket2::{Domain, SockRef, Socket, Type};
use std::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tcp,
    UnixStream,
    UnixPackets,
    UnixDatagrams,
    Udp,
    PipeReader,
    PipeWriter,
    /// Opened by name, a pipe has no `RWF_NOWAIT`.
    FifoReader,
    FifoWriter,
    Eventfd,
    Terminal,
    File,
}
use Kind::*;

impl Kind {
    pub const ALL: [Self; 12] = [
        Tcp,
        UnixStream,
        UnixPackets,
        UnixDatagrams,
        Udp,
        PipeReader,
        PipeWriter,
        FifoReader,
        FifoWriter,
        Eventfd,
        Terminal,
        File,
    ];

    pub fn is_socket(self) -> bool {
        matches!(self, Tcp | UnixStream | UnixPackets | UnixDatagrams | Udp)
    }

    pub fn can_read(self) -> bool {
        !matches!(self, PipeWriter | FifoWriter)
    }

    pub fn can_write(self) -> bool {
        !matches!(self, PipeReader | FifoReader)
    }

    /// Whether it stays full until the peer reads.
    pub fn can_fill(self) -> bool {
        matches!(self, UnixStream | UnixPackets | UnixDatagrams | PipeWriter | FifoWriter)
    }

    /// Whether closing the peer ends a call, in one way only. A terminal's read races with its hang-up.
    pub fn shows_hang_up(self) -> bool {
        !matches!(self, UnixDatagrams | Udp | Eventfd | Terminal | File)
    }

    pub fn open(self) -> (OwnedFd, OwnedFd) {
        fn pair(own: impl Into<OwnedFd>, peer: impl Into<OwnedFd>) -> (OwnedFd, OwnedFd) {
            (own.into(), peer.into())
        }
        let unix = |kind| Socket::pair(Domain::UNIX, kind, None).map(|(own, peer)| pair(own, peer)).unwrap();
        let by_name = |end: &dyn AsRawFd, writes: bool| {
            let path = format!("/proc/self/fd/{}", end.as_raw_fd());
            std::fs::File::options().read(!writes).write(writes).open(path).unwrap()
        };
        let (reader, writer) = std::io::pipe().unwrap();
        match self {
            Tcp => {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                SockRef::from(&listener).set_recv_buffer_size(100 << 10).unwrap();
                let own = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                SockRef::from(&own).set_send_buffer_size(100 << 10).unwrap();
                let peer = listener.accept().unwrap().0;
                [&own, &peer].iter().for_each(|end| end.set_nodelay(true).unwrap());
                pair(own, peer)
            }
            UnixStream => unix(Type::STREAM),
            UnixPackets => unix(Type::SEQPACKET),
            UnixDatagrams => unix(Type::DGRAM),
            Udp => {
                let [own, peer] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
                own.connect(peer.local_addr().unwrap()).unwrap();
                peer.connect(own.local_addr().unwrap()).unwrap();
                pair(own, peer)
            }
            PipeReader => pair(reader, writer),
            PipeWriter => pair(writer, reader),
            FifoReader => pair(by_name(&reader, false), writer),
            FifoWriter => pair(by_name(&writer, true), reader),
            Eventfd => Some(eventfd()).map(|own| pair(own.try_clone().unwrap(), own)).unwrap(),
            Terminal => terminal(),
            File => pair(file_of(&PATTERN[..150]), file_of(&[])),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// These two are made by system calls that gmp cannot see.
    Nonblocking(bool),
    Timeout(Option<Duration>),
    /// The number comes to stand for a new file, unseen. The old file may stay open, and become ready.
    Replace {
        keeps_old: bool,
    },
    LowWater(i32),
    /// The descriptor is replaced by a duplicate.
    Duplicate,
    Shutdown(Shutdown),
    PeerSends(usize),
    PeerShutsDown,
    PeerCloses,
    PeerResets,
}

impl Change {
    pub fn random(rng: &mut Rng) -> Self {
        match rng.u8(..54) {
            0..8 => Self::Nonblocking(rng.u8(..3) == 0),
            8..22 => Self::Timeout([None, Some(SHORT), Some(SHORT), Some(HOUR)][rng.usize(..4)]),
            22..25 => Self::LowWater([1, 4][rng.usize(..2)]),
            25..30 => Self::Duplicate,
            30 => Self::Shutdown([Shutdown::Read, Shutdown::Write, Shutdown::Both][rng.usize(..3)]),
            31 => Self::PeerShutsDown,
            32 => Self::PeerCloses,
            33 => Self::PeerResets,
            34..40 => Self::Replace { keeps_old: rng.bool() },
            _ => Self::PeerSends([1, 2, 3, 8, 30][rng.usize(..5)]),
        }
    }
}

pub struct Endpoints {
    pub kind: Kind,
    own: OwnedFd,
    peer: Option<OwnedFd>,
    /// The socket has the timeout `SHORT`.
    pub times_out: bool,
    /// A poll for room may never end.
    pub is_shut_down: bool,
    sent: usize,
    /// How many zeros come before the next write's bytes, and what the peer has read of both.
    filling: usize,
    received: Vec<u8>,
    /// The file that the number stood for before.
    former: Option<Box<Endpoints>>,
}

impl Endpoints {
    pub fn new(kind: Kind) -> Self {
        let (own, peer) = kind.open();
        Self {
            kind,
            own,
            peer: Some(peer),
            times_out: false,
            is_shut_down: false,
            sent: 0,
            filling: 0,
            received: Vec::new(),
            former: None,
        }
    }

    pub fn own(&self) -> i32 {
        self.own.as_raw_fd()
    }

    pub fn apply(&mut self, change: Change) {
        let (kind, own) = (self.kind, SockRef::from(&self.own));
        match (change, &self.peer) {
            (Change::Nonblocking(on), _) => unseen::set_nonblocking(self.own(), on),
            (Change::Replace { keeps_old }, _) => self.replace(keeps_old),
            (Change::Duplicate, _) => self.own = self.own.try_clone().unwrap(),
            (Change::Timeout(timeout), _) if kind.is_socket() => {
                unseen::set_timeouts(self.own(), timeout);
                self.times_out = timeout == Some(SHORT);
            }
            (Change::LowWater(bytes), _) if kind.is_socket() => {
                let (level, name) = (libc::SOL_SOCKET, libc::SO_RCVLOWAT);
                // SAFETY: it reads that number.
                outcome(unsafe { libc::setsockopt(self.own(), level, name, (&raw const bytes).cast(), 4) })
                    .unwrap();
            }
            (Change::PeerSends(size), Some(_)) if kind.can_read() => self.send(size),
            _ if !kind.shows_hang_up() => {}
            (Change::Shutdown(how), _) => self.is_shut_down |= own.shutdown(how).is_ok(),
            (Change::PeerShutsDown, Some(peer)) => _ = SockRef::from(peer).shutdown(Shutdown::Write),
            (Change::PeerCloses, _) => self.peer = None,
            (Change::PeerResets, Some(peer)) => {
                _ = SockRef::from(peer).set_linger(Some(Duration::ZERO));
                self.peer = None;
            }
            _ => {}
        }
    }

    fn replace(&mut self, keeps_old: bool) {
        let mut old = std::mem::replace(self, Self::new(self.kind));
        let old_file = old.own.try_clone().unwrap();
        let number = std::mem::replace(&mut old.own, old_file);
        let new_file = std::mem::replace(&mut self.own, number);
        unseen::replace(self.own(), new_file);
        old.apply(Change::PeerSends(1));
        self.former = keeps_old.then(|| Box::new(old));
    }

    fn send(&mut self, size: usize) {
        let (number, unread) = ((size as u64).to_ne_bytes(), self.unread());
        let bytes = if self.kind == Eventfd { &number } else { &PATTERN[self.sent..][..size] };
        _ = write(self.peer.as_ref().unwrap().as_raw_fd(), bytes);
        self.sent += size;
        // Input reaches a terminal through a kernel thread. A call that finds none waits for that by itself.
        while self.kind == Terminal && unread > 0 && self.unread() == unread {
            std::thread::sleep(MS / 10);
        }
    }

    fn unread(&self) -> i32 {
        let mut entry = libc::pollfd { fd: self.own(), events: libc::POLLIN, revents: 0 };
        let mut bytes = 0;
        // SAFETY: each writes the value that it is given. Polling an empty terminal lets earlier input arrive.
        unsafe {
            libc::poll(&mut entry, 1, 0);
            libc::ioctl(entry.fd, libc::FIONREAD, &mut bytes);
        }
        bytes
    }

    pub fn fill(&mut self) {
        self.filling = fill(self.own());
    }

    /// The peer reads what there is. It does not use non-blocking mode, which an eventfd's two ends would share.
    pub fn drain(&mut self) {
        let Some(peer) = self.peer.as_ref().filter(|_| self.kind.can_write()) else { return };
        let mut entry = libc::pollfd { fd: peer.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        let (mut buffer, mut empty_reads) = (vec![0; 1 << 16], 0);
        // SAFETY: it is one live entry.
        while empty_reads < 3 && unsafe { libc::poll(&mut entry, 1, 0) } == 1 {
            match read(entry.fd, &mut buffer) {
                Ok(size @ 1..) => self.received.extend_from_slice(&buffer[..size]),
                _ => empty_reads += 1,
            }
        }
    }

    /// Describes what has reached the peer of a call that reports `written` bytes.
    pub fn delivery(&mut self, written: usize) -> String {
        let (began, comes_late) =
            (Instant::now(), matches!(self.kind, Tcp | Terminal) && self.peer.is_some());
        self.drain();
        while comes_late && self.received.len() < written && began.elapsed() < crate::support::patience() / 8
        {
            std::thread::sleep(MS / 10);
            self.drain();
        }
        let (received, filling) = (std::mem::take(&mut self.received), std::mem::take(&mut self.filling));
        match self.kind {
            _ if self.peer.is_none() => "the peer is gone".into(),
            Eventfd | File => format!("{received:?}"),
            _ if received.get(filling..) == Some(&PATTERN[..written]) => "just what was written".into(),
            _ => format!("{} bytes for {filling} and {written}", received.len()),
        }
    }
}
