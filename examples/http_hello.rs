//! A small HTTP/1.1 server with keep-alive and pipelining, in plain blocking style.

mod support;

use gmp::net::{Shutdown, TcpStream};
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

const USAGE: &str = "\
Usage: http_hello [ADDR]

Answers /stats with the runtime's counters, and any other path with a greeting.
ADDR is HOST:PORT or a port (default 127.0.0.1:8080).";

/// The longest request head.
const MAX_HEAD: usize = 16 << 10;

/// How long a client may stay silent, or leave its answers unread.
const PATIENCE: Duration = Duration::from_secs(60);

struct Request {
    head_len: usize,
    body_len: u64,
    keep_alive: bool,
    expects_continue: bool,
    wants_body: bool,
    wants_stats: bool,
}

#[gmp::main]
fn main() {
    let listener = support::listen(&support::Args::new(USAGE).address("127.0.0.1:8080"));
    support::serve(listener, converse);
}

fn converse(mut conn: TcpStream) -> io::Result<()> {
    conn.set_read_timeout(Some(PATIENCE))?;
    conn.set_write_timeout(Some(PATIENCE))?;
    let (mut input, mut filled, mut output) = (vec![0; 1024], 0, Vec::new());
    loop {
        match parse(&input[..filled]) {
            Ok(Some(request)) => {
                let end = request.body_len.saturating_add(request.head_len as u64);
                let used = end.min(filled as u64) as usize;
                if end > used as u64 {
                    if request.expects_continue {
                        output.extend(b"HTTP/1.1 100 Continue\r\n\r\n");
                    }
                    flush(&conn, &mut output)?;
                    io::copy(&mut (&conn).take(end - used as u64), &mut io::sink())?;
                }
                input.copy_within(used..filled, 0);
                filled -= used;
                answer(&request, &mut output)?;
                if !request.keep_alive {
                    return hang_up(conn, &output);
                }
            }
            Ok(None) => {
                // Pipelined requests are answered in one write, just before waiting for more.
                flush(&conn, &mut output)?;
                if filled == input.len() {
                    input.resize(filled * 2, 0);
                }
                match conn.read(&mut input[filled..])? {
                    0 => return Ok(()),
                    count => filled += count,
                }
            }
            Err(status) => {
                write!(output, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")?;
                return hang_up(conn, &output);
            }
        }
    }
}

/// Gives `None` if the head is not complete yet, and an error status if it is not acceptable.
#[inline(never)] // keeps the header table off the stack of a parked connection
fn parse(input: &[u8]) -> Result<Option<Request>, &'static str> {
    const BAD: &str = "400 Bad Request";
    const TOO_LARGE: &str = "431 Request Header Fields Too Large";
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut head = httparse::Request::new(&mut headers);
    let head_len = match head.parse(input) {
        Ok(httparse::Status::Complete(len)) => len,
        Ok(httparse::Status::Partial) if input.len() < MAX_HEAD => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(TOO_LARGE),
        Err(_) => return Err(BAD),
    };
    let values = |name: &'static str| {
        let named = head.headers.iter().filter(move |header| header.name.eq_ignore_ascii_case(name));
        named.flat_map(|header| header.value.split(|&byte| byte == b',')).map(<[u8]>::trim_ascii)
    };
    let has = |name, token: &str| values(name).any(|value| value.eq_ignore_ascii_case(token.as_bytes()));
    if values("transfer-encoding").next().is_some() {
        return Err("411 Length Required");
    }
    let mut lengths = values("content-length");
    let body_len = match (lengths.next(), lengths.next()) {
        (None, _) => 0,
        (Some(digits), None) => String::from_utf8_lossy(digits).parse().map_err(|_| BAD)?,
        _ => return Err(BAD),
    };
    Ok(Some(Request {
        head_len,
        body_len,
        keep_alive: !has("connection", "close")
            && (head.version == Some(1) || has("connection", "keep-alive")),
        expects_continue: has("expect", "100-continue"),
        wants_body: head.method != Some("HEAD"),
        wants_stats: head.path == Some("/stats"),
    }))
}

fn answer(request: &Request, output: &mut Vec<u8>) -> io::Result<()> {
    let stats = request.wants_stats.then(|| format!("{:?}\n", gmp::stats()));
    let body = stats.as_deref().unwrap_or("Hello, world!\n");
    let connection = if request.keep_alive { "keep-alive" } else { "close" };
    write!(output, "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\n", body.len())?;
    write!(output, "Connection: {connection}\r\n\r\n{}", if request.wants_body { body } else { "" })
}

fn flush(mut conn: &TcpStream, output: &mut Vec<u8>) -> io::Result<()> {
    conn.write_all(output).map(|()| output.clear())
}

/// Closing with input unread would reset the connection, and the client could lose its answer.
fn hang_up(mut conn: TcpStream, output: &[u8]) -> io::Result<()> {
    conn.write_all(output)?;
    conn.shutdown(Shutdown::Write)?;
    conn.set_deadline(Some(Instant::now() + Duration::from_secs(1)))?;
    io::copy(&mut conn, &mut io::sink()).map(drop)
}
