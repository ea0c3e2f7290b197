//! `compat::Async`.

use crate::support;
use crate::util::*;
use gmp::compat::{Async, AsyncStream};
use gmp::net::{Pollable, unix::UnixStream};
use gmp::sync::Context;
use std::future::poll_fn;
use std::io::ErrorKind::{NotConnected, Other, TimedOut};
use std::io::{self, IoSlice, Write};
use std::sync::Arc;
use std::task::{self, Poll, Wake};
use std::time::Instant;

async fn read_to_end(mut stream: Async<impl AsyncStream>) -> Vec<u8> {
    let (mut bytes, mut buf) = (Vec::new(), vec![0; 50_000]);
    while let count @ 1.. = poll_fn(|cx| stream.poll_read(cx, &mut buf)).await.unwrap() {
        bytes.extend(&buf[..count]);
    }
    bytes
}

async fn write_and_finish(mut stream: Async<impl AsyncStream>, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let (head, tail) = bytes.split_at(bytes.len().min(100));
        let slices = [IoSlice::new(head), IoSlice::new(tail)];
        bytes = &bytes[poll_fn(|cx| stream.poll_write_vectored(cx, &slices)).await.unwrap()..];
    }
    poll_fn(|cx| stream.poll_shutdown(cx)).await.unwrap();
}

fn transfer<S: AsyncStream>((reader, writer): (S, S)) {
    let bytes = noise(1, 6 << 20);
    let write = || gmp::block_on(write_and_finish(Async::new(writer), &bytes));
    assert!(beside(|| gmp::block_on(read_to_end(Async::new(reader))), write).0 == bytes);
}

#[test]
fn every_kind_of_stream_carries_bulk() {
    everywhere(|| {
        transfer(pair());
        transfer(UnixStream::pair().unwrap());
        transfer(io::pipe().map(|(r, w)| (Pollable::new(r).unwrap(), Pollable::new(w).unwrap())).unwrap());
    });
}

#[test]
fn a_pending_read_meets_deadlines_contexts_and_close() {
    everywhere(|| {
        let (conn, _peer) = pair();
        let mut stream = Async::new(conn.try_clone().unwrap());
        let mut read = || kind(gmp::block_on(poll_fn(|cx| stream.poll_read(cx, &mut [0]))));
        assert_eq!(
            woken_by(&mut read, || conn.set_read_deadline(Some(Instant::now() + MOMENT)).unwrap()),
            TimedOut
        );
        let (context, cancel) = Context::background().with_cancel();
        conn.set_read_deadline(None).map(|()| conn.set_context(Some(&context))).unwrap();
        assert_eq!(woken_by(&mut read, || cancel.cancel()), Other);
        conn.set_context(None);
        assert_eq!(woken_by(&mut read, || conn.close().unwrap()), NotConnected);
    });
}

#[test]
fn only_the_last_waker_is_kept_and_one_that_panics_stops_nothing() {
    struct Panics;
    impl Wake for Panics {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new(()));
        }
    }
    support::run(1, || {
        let ((conn, mut peer), first, second) = (pair(), Arc::new(Panics), Arc::new(Panics));
        let mut stream = Async::new(conn);
        for waker in [&first, &second].map(|it| task::Waker::from(it.clone())) {
            assert!(stream.poll_read(&mut task::Context::from_waker(&waker), &mut [0]).is_pending());
        }
        assert_eq!(Arc::strong_count(&first), 1);
        let listed = Arc::strong_count(&second);
        peer.write_all(b"kept").unwrap();
        support::eventually("the waker is called", || Arc::strong_count(&second) < listed);
        drop(peer);
        assert_eq!(read_all(stream.into_inner()), b"kept");
    });
}

#[test]
fn a_stream_that_is_always_ready_lets_other_tasks_run() {
    let mut zeros = Async::new(Pollable::new(std::fs::File::open("/dev/zero").unwrap()).unwrap());
    let context = &mut task::Context::from_waker(task::Waker::noop());
    assert!((0..1000).any(|_| matches!(zeros.poll_read(context, &mut [0]), Poll::Pending)));
}

#[test]
fn tokio_runs_it_outside_any_gmp_runtime() {
    support::watchdog(|| {
        let (tokio, (reader, writer)) = (tokio::runtime::Runtime::new().unwrap(), pair());
        let read = tokio.spawn(read_to_end(Async::new(reader)));
        tokio.block_on(write_and_finish(Async::new(writer), &noise(2, 6 << 20)));
        assert!(tokio.block_on(read).unwrap() == noise(2, 6 << 20));
    });
}

#[test]
#[cfg(all(feature = "tokio", feature = "futures-io"))]
fn it_has_the_traits_of_tokio_and_of_futures_io() {
    use futures_io::{AsyncRead as _, AsyncWrite as _};
    use std::pin::Pin;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    support::run(2, || {
        let (mut a, mut b) = Some(pair()).map(|(a, b)| (Async::new(a), Async::new(b))).unwrap();
        gmp::block_on(async {
            let (mut buf, mut text) = ([0; 8], String::new());
            a.write_all(b"ping").await.unwrap();
            let count = poll_fn(|cx| Pin::new(&mut b).poll_read(cx, &mut buf)).await.unwrap();
            poll_fn(|cx| Pin::new(&mut b).poll_write(cx, &buf[..count])).await.unwrap();
            poll_fn(|cx| Pin::new(&mut b).poll_close(cx)).await.unwrap();
            a.read_to_string(&mut text).await.unwrap();
            assert_eq!(text, "ping");
        });
    });
}
