//! Each server listens on the address in its first argument, and answers `GET /N` with twice that number.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

pub fn address() -> String {
    std::env::args().nth(1).expect("the first argument is the address to listen on")
}

pub fn number_in(path: &str) -> i64 {
    path.trim_start_matches('/').parse().expect("the path is a number")
}

/// Just enough of HTTP, for the servers that have no library for it.
pub fn converse(stream: TcpStream, double: impl Fn(i64) -> i64) -> io::Result<()> {
    let mut number = 0;
    for line in BufReader::new(&stream).lines() {
        let line = line?;
        if let Some(path) = line.strip_prefix("GET ").and_then(|rest| rest.split(' ').next()) {
            number = number_in(path);
        } else if line.is_empty() {
            let body = double(number).to_string();
            (&stream).write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        }
    }
    Ok(())
}
