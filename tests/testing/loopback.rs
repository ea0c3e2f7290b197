//! Sockets under fake time.

use crate::{HOUR, secs, timed};
use gmp::net::{TcpListener, TcpStream, UdpSocket};
use gmp::sync::Context;
use gmp::{now, sleep, spawn};
use std::io::{self, Read, Write};
use std::time::Duration;

const INSTANT: Option<Duration> = Some(Duration::from_micros(1));

fn pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let client = TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_micros(1))?;
    Ok((client, listener.accept()?.0))
}

#[gmp::test(fake_time)]
fn timeouts_deadlines_and_contexts_take_just_their_time() -> io::Result<()> {
    let (client, _server) = pair()?;
    let fails = || timed(|| (&client).read(&mut [0]).is_err());
    client.set_read_timeout(Some(HOUR))?;
    assert_eq!(fails(), (true, HOUR));
    assert_eq!(gmp::blocking(fails), (true, HOUR));
    assert_eq!(gmp::lock_os_thread(fails), (true, HOUR));
    client.set_read_deadline(Some(now() + secs(7)))?;
    assert_eq!(fails(), (true, secs(7)));
    client.set_read_deadline(None)?;
    client.set_context(Some(&Context::background().with_timeout(secs(9)).0));
    assert_eq!(fails(), (true, secs(9)));
    Ok(())
}

/// Two small writes before each read make the kernel hold the second back, for far longer than the timeouts here.
#[gmp::test(fake_time, no_leaks)]
fn the_clock_waits_for_bytes_that_are_on_their_way() -> io::Result<()> {
    let (mut client, mut server) = pair()?;
    client.set_read_timeout(INSTANT)?;
    let server = spawn(move || {
        let mut request = [0; 2];
        while server.read_exact(&mut request).is_ok() {
            request.iter().for_each(|byte| server.write_all(&[*byte]).unwrap());
        }
    });
    let start = now();
    for round in 0..200 {
        client.write_all(&[round])?;
        client.write_all(&[!round])?;
        let mut reply = [0; 2];
        client.read_exact(&mut reply)?;
        assert_eq!(reply, [round, !round]);
    }
    assert_eq!(now(), start);
    drop(client);
    server.join().unwrap();
    Ok(())
}

#[gmp::test(fake_time, no_leaks)]
fn a_transfer_that_fills_the_buffers_takes_no_time() -> io::Result<()> {
    const SIZE: u64 = 30 << 20;
    let (mut client, mut server) = pair()?;
    client.set_write_timeout(INSTANT)?;
    server.set_read_timeout(INSTANT)?;
    let writer = spawn(move || client.write_all(&vec![1; SIZE as usize]));
    assert_eq!(timed(|| io::copy(&mut server, &mut io::sink()).unwrap()), (SIZE, Duration::ZERO));
    writer.join().unwrap()
}

#[gmp::test(fake_time, no_leaks)]
fn a_slow_server_is_timed_exactly() -> io::Result<()> {
    let (client, server) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    client.connect(server.local_addr()?)?;
    client.set_read_timeout(Some(HOUR))?;
    spawn(move || {
        for _ in 0..50 {
            let mut delay = [0];
            let (_, sender) = server.recv_from(&mut delay).unwrap();
            sleep(secs(delay[0].into()));
            server.send_to(&delay, sender).unwrap();
        }
    });
    for delay in 0..50 {
        client.send(&[delay])?;
        assert_eq!(timed(|| client.recv(&mut [0]).unwrap()), (1, secs(delay.into())));
    }
    Ok(())
}
