//! Peers that misbehave on request: an HTTP/2 server made of raw frames, and a balancer.

use gmp::net::{Shutdown, TcpListener, TcpStream};
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

pub const DATA: u8 = 0;
pub const HEADERS: u8 = 1;
pub const RESET: u8 = 3;
pub const SETTINGS: u8 = 4;
pub const PING: u8 = 6;
pub const GOAWAY: u8 = 7;
pub const WINDOW_UPDATE: u8 = 8;
pub const END_STREAM: u8 = 1;
pub const END_HEADERS: u8 = 4;
/// The fields of `GET http://a/` and of `POST http://a/`.
pub const GET: &[u8] = b"\x82\x86\x84\x01\x01a";
pub const POST: &[u8] = b"\x83\x86\x84\x01\x01a";

#[derive(Debug)]
pub struct Frame {
    pub kind: u8,
    pub flags: u8,
    pub id: u32,
    pub payload: Vec<u8>,
}

pub fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

pub fn read_frame(mut stream: impl Read) -> io::Result<Frame> {
    let mut head = [0; 9];
    stream.read_exact(&mut head)?;
    let mut payload = vec![0; u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize];
    stream.read_exact(&mut payload)?;
    Ok(Frame {
        kind: head[3],
        flags: head[4],
        id: u32::from_be_bytes(head[5..].try_into().unwrap()),
        payload,
    })
}

/// A 200 with this body.
pub fn answer(id: u32, body: &[u8]) -> Vec<u8> {
    [frame(HEADERS, END_HEADERS, id, b"\x88"), frame(DATA, END_STREAM, id, body)].concat()
}

/// A server that gives each connection to `script`, in a goroutine of its own.
pub fn listening(script: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> SocketAddr {
    let (listener, script) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(script));
    let address = listener.local_addr().unwrap();
    gmp::spawn(move || {
        for stream in listener.incoming().flatten() {
            let script = Arc::clone(&script);
            gmp::spawn(move || stream.set_nodelay(true).and_then(|()| script(stream)));
        }
    });
    address
}

/// An HTTP/2 server with wide windows. `script` gives the reply to each frame of a stream, from a state that each
/// connection has to itself.
pub fn scripted_http2<S: Default>(
    script: impl Fn(&mut S, Frame) -> Vec<u8> + Send + Sync + 'static,
) -> String {
    let address = listening(move |mut stream| {
        stream.read_exact(&mut [0; 24])?;
        stream.write_all(&frame(SETTINGS, 0, 0, b"\0\x04\x10\0\0\0"))?;
        stream.write_all(&frame(WINDOW_UPDATE, 0, 0, b"\x70\0\0\0"))?;
        let (mut state, mut input) = (S::default(), io::BufReader::new(&stream));
        loop {
            (&stream).write_all(&match read_frame(&mut input)? {
                Frame { kind: SETTINGS, flags: 0, .. } => frame(SETTINGS, 1, 0, b""),
                Frame { kind: PING, flags: 0, payload, .. } => frame(PING, 1, 0, &payload),
                Frame { id: 0, .. } => continue,
                other => script(&mut state, other),
            })?;
        }
    });
    format!("http://{address}/")
}

/// Passes connections on to a server.
pub struct Balancer {
    pub address: SocketAddr,
    streams: Arc<gmp::sync::Mutex<Vec<TcpStream>>>,
    /// The connections with a lower number carry nothing more.
    forgotten: Arc<AtomicUsize>,
}

impl Balancer {
    pub fn before(server: SocketAddr) -> Self {
        let (streams, forgotten) =
            (Arc::new(gmp::sync::Mutex::new(Vec::new())), Arc::new(AtomicUsize::new(0)));
        let (all, first_kept) = (Arc::clone(&streams), Arc::clone(&forgotten));
        let address = listening(move |near| {
            let far = TcpStream::connect(server)?;
            far.set_nodelay(true)?;
            let number =
                all.lock().map(|mut all| (all.len(), all.push(near.try_clone().unwrap())).0).unwrap();
            let copy = |mut from: &TcpStream, mut to: &TcpStream| {
                let (mut buffer, is_kept) = (vec![0; 1 << 16], || number >= first_kept.load(SeqCst));
                while let Ok(count @ 1..) = from.read(&mut buffer) {
                    if is_kept() && to.write_all(&buffer[..count]).is_err() {
                        break;
                    }
                }
                _ = is_kept().then(|| to.shutdown(Shutdown::Both));
            };
            gmp::scope(|scope| (scope.spawn(|| copy(&near, &far)), copy(&far, &near)).1);
            near.close()
        });
        Self { address, streams, forgotten }
    }

    pub fn connections(&self) -> usize {
        self.streams.lock().unwrap().len()
    }

    /// From now on the connections so far carry nothing, and nobody is told.
    pub fn forget(&self) {
        self.forgotten.store(self.connections(), SeqCst);
    }

    /// Closes the connections so far.
    pub fn cut(&self) {
        self.streams.lock().unwrap().iter().for_each(|stream| _ = stream.close());
    }
}
