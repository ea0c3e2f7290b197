//! An upgraded connection waits, ends and fails as a socket does.

use crate::support::eventually;
use crate::util::{Protocol::*, *};
use gmp::http::{Body, Response, Server, Upgrade, Upgraded};
use gmp::sync::Context;
use std::io::{self, ErrorKind, Read, Write};

/// Runs `test` on the two ends of a tunnel, in each protocol and both ways round.
fn on_each_end(test: impl Fn(Upgraded, Upgraded) + Send + Sync) {
    in_each_protocol(|protocol| {
        let (upgrades, upgrade) = gmp::chan::unbounded();
        let server = protocol.start(Server::new(move |mut request| {
            upgrades.send(Upgrade::take(request.extensions_mut()).unwrap()).unwrap();
            let status = if request.method() == "CONNECT" { 200 } else { 101 };
            Response::builder().status(status).header("upgrade", "raw").body(Body::empty()).unwrap()
        }));
        for is_client_near in [true, false] {
            let request = match protocol {
                Http1 | Http1OverTls => {
                    server.request("/").header("connection", "upgrade").header("upgrade", "raw")
                }
                Http2 | Http2OverTls => server.request("").method("CONNECT"),
            };
            let mut response = server.client.send(request.body(Body::empty()).unwrap()).unwrap();
            let client = Upgrade::take(response.extensions_mut()).unwrap().wait().unwrap();
            let served = upgrade.recv().unwrap().wait().unwrap();
            if is_client_near { test(client, served) } else { test(served, client) }
        }
    });
}

/// The error of `call`, which waits until `end` has run.
fn ended_by<T: std::fmt::Debug>(
    call: impl FnOnce() -> io::Result<T>,
    end: impl FnOnce() + Send,
) -> ErrorKind {
    gmp::scope(|scope| {
        scope.spawn(|| (gmp::sleep(SHORT / 10), end()));
        call().unwrap_err().kind()
    })
}

#[test]
fn it_is_readable_just_when_a_read_would_not_wait() {
    on_each_end(|mut near, mut far| {
        let readable = near.readable();
        assert!(readable.recv_timeout(SHORT / 10).is_err());
        for _ in 0..20 {
            far.write_all(b"ab").unwrap();
            readable.recv().unwrap();
            near.read_exact(&mut [0]).unwrap();
            readable.try_recv().unwrap();
            near.read_exact(&mut [0]).unwrap();
            assert!(readable.try_recv().is_err());
        }
        near.set_read_deadline(Some(gmp::now() + SHORT / 10)).unwrap();
        readable.recv().unwrap();
        near.set_read_deadline(None).unwrap();
        assert!(near.readable().try_recv().is_err());
        let (context, cancel) = Context::background().with_cancel();
        near.set_context(Some(&context));
        cancel.cancel();
        readable.recv().unwrap();
        near.set_context(None);
        assert!(near.readable().try_recv().is_err());
        drop(far);
        readable.recv().unwrap();
        assert_eq!(near.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn a_deadline_a_context_and_close_each_end_a_parked_read() {
    on_each_end(|near, mut far| {
        let read = || (&near).read(&mut [0]);
        assert_eq!(
            ended_by(read, || near.set_read_deadline(Some(gmp::now() + SHORT / 30)).unwrap()),
            ErrorKind::TimedOut
        );
        near.set_read_deadline(None).unwrap();
        assert_eq!(ended_by(read, || near.set_context(Some(&within(SHORT / 30)))), ErrorKind::TimedOut);
        let (context, cancel) = Context::background().with_cancel();
        near.set_context(Some(&context));
        assert_eq!(ended_by(read, || cancel.cancel()), ErrorKind::Other);
        assert_eq!((&near).write(b"x").unwrap_err().kind(), ErrorKind::Other);
        near.set_context(None);
        far.write_all(b"x").unwrap();
        assert_eq!(read().unwrap(), 1);
        assert_eq!(ended_by(read, || near.close().unwrap()), ErrorKind::NotConnected);
        assert_eq!(near.set_write_deadline(None).unwrap_err().kind(), ErrorKind::NotConnected);
        near.close().unwrap();
        assert_eq!(far.read(&mut [0]).unwrap(), 0);
    });
}

#[test]
fn a_write_that_meets_its_deadline_has_told_what_it_took() {
    on_each_end(|mut near, mut far| {
        near.set_write_deadline(Some(gmp::now() + SHORT)).unwrap();
        let taken: usize = std::iter::from_fn(|| near.write(&[7; 50_000]).ok()).sum();
        assert_eq!(near.write(b"x").unwrap_err().kind(), ErrorKind::TimedOut);
        far.read_exact(&mut vec![0; taken]).unwrap();
        near.set_write_deadline(None).unwrap();
        near.write_all(b"end").unwrap();
        drop(near);
        assert_eq!(io::read_to_string(far).unwrap(), "end");
    });
}

#[test]
fn a_reset_is_never_taken_for_the_end() {
    on_each_end(|near, mut far| {
        near.reset();
        eventually("writes fail", || far.write(b"x").is_err());
        for _ in 0..2 {
            assert_eq!(far.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        }
    });
}
