//! A chat room. One goroutine owns the list of members, and each member has a reader and a writer.

mod support;

use gmp::chan::{self, Receiver, Sender};
use gmp::go;
use gmp::net::{SocketAddr, TcpStream};
use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;
use std::time::Duration;

const USAGE: &str = "\
Usage: chat [ADDR]

Passes each line to everybody else who is connected; try `nc 127.0.0.1 7000` in two terminals.
ADDR is HOST:PORT or a port (default 127.0.0.1:7000).";

/// A longer line is passed on in pieces.
const MAX_LINE: u64 = 4096;

/// A member who falls this many lines behind is dropped, so that nobody else has to wait.
const MAX_BEHIND: usize = 1024;

enum Event {
    Joined(Member),
    Said(String),
    Left,
}

struct Member {
    outbox: Sender<Arc<str>>,
    conn: TcpStream,
}

#[gmp::main]
fn main() {
    let listener = support::listen(&support::Args::new(USAGE).address("127.0.0.1:7000"));
    let (events, inbox) = chan::bounded(64);
    go!(run_room(inbox));
    support::serve(listener, move |conn| attend(conn, &events));
}

fn run_room(events: Receiver<(SocketAddr, Event)>) {
    let mut members = HashMap::new();
    for (who, event) in events {
        let line: Arc<str> = match event {
            Event::Joined(member) => {
                _ = member.outbox.try_send(format!("* you are {who}; {} here\n", members.len() + 1).into());
                members.insert(who, member);
                format!("* {who} joined\n").into()
            }
            Event::Said(text) => format!("{who}: {text}\n").into(),
            Event::Left => {
                members.remove(&who);
                format!("* {who} left\n").into()
            }
        };
        for (_, member) in members.iter().filter(|(address, _)| **address != who) {
            if member.outbox.try_send(line.clone()).is_err() {
                // This ends the member's parked reader and writer alike.
                _ = member.conn.close();
            }
        }
    }
}

fn attend(conn: TcpStream, room: &Sender<(SocketAddr, Event)>) -> io::Result<()> {
    let who = conn.peer_addr()?;
    let tell = |event| _ = room.send((who, event));
    let (outbox, lines) = chan::bounded(MAX_BEHIND);
    conn.set_write_timeout(Some(Duration::from_secs(30)))?;
    go!(write_lines(conn.try_clone()?, lines));
    tell(Event::Joined(Member { outbox, conn: conn.try_clone()? }));

    let (mut reader, mut line) = (BufReader::new(conn), Vec::new());
    while let Ok(1..) = (&mut reader).take(MAX_LINE).read_until(b'\n', &mut line) {
        tell(Event::Said(String::from_utf8_lossy(&line).replace(char::is_control, "")));
        line.clear();
    }
    tell(Event::Left);
    Ok(())
}

fn write_lines(mut conn: TcpStream, lines: Receiver<Arc<str>>) -> io::Result<()> {
    for first in &lines {
        // Sending all that is waiting in one call lets a reader keep up with a fast talker.
        let mut batch = first.to_string();
        lines.try_iter().take(MAX_BEHIND).for_each(|line| batch += &line);
        conn.write_all(batch.as_bytes()).or_else(|error| conn.close().and(Err(error)))?;
    }
    Ok(())
}
