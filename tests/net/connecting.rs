//! A deadline or a context covers each step of reaching a peer.

use crate::util::*;
use gmp::net::TcpStream;
use gmp::sync::Context;
use std::io::ErrorKind::{ConnectionRefused, Other, TimedOut};
use std::time::Duration;

#[test]
fn a_silent_address_does_not_hold_up_the_next() {
    everywhere(|| {
        let ((_full, silent), (_closed, refusing), (_listener, good)) =
            (full_backlog(), closed_port(), listen());
        let (context, _) = Context::background().with_timeout(Duration::from_secs(6));
        let conn = TcpStream::connect_context(&context, &[silent, refusing, silent, good][..]).unwrap();
        assert_eq!((conn.peer_addr().unwrap(), context.err()), (good, None));
        assert_eq!(TcpStream::connect(&[silent, good][..]).unwrap().peer_addr().unwrap(), good);
    });
}

#[test]
fn a_slow_first_address_can_still_win() {
    everywhere(|| {
        let (((listener, _filler), slow), (_closed, refusing)) = (full_backlog(), closed_port());
        let make_room = || {
            gmp::sleep(15 * MOMENT);
            listener.accept().unwrap()
        };
        let conn = beside(|| TcpStream::connect(&[slow, refusing][..]), make_room).0.unwrap();
        assert_eq!(conn.peer_addr().unwrap(), slow);
    });
}

#[test]
fn the_context_ends_every_attempt() {
    everywhere(|| {
        let ((_full, silent), (_closed, refusing)) = (full_backlog(), closed_port());
        let (context, _) = Context::background().with_timeout(3 * MOMENT);
        assert_eq!(kind(TcpStream::connect_context(&context, &[silent, silent, refusing][..])), TimedOut);
        let (context, cancel) = Context::background().with_cancel();
        let connect = || TcpStream::connect_context(&context, &[refusing, silent, silent][..]);
        assert_eq!(kind(woken_by(connect, || cancel.cancel())), Other);
        assert_eq!(kind(TcpStream::connect(&[refusing; 40][..])), ConnectionRefused);
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn a_silent_name_server_is_not_waited_for() {
    use crate::imitation::SILENT_NAME;
    crate::support::passes_in_child(&[], || {
        everywhere(|| {
            let soon = || Context::background().with_timeout(MOMENT).0;
            let text = format!("{SILENT_NAME}:80");
            assert_eq!(kind(TcpStream::connect_context(&soon(), &*text)), TimedOut);
            assert_eq!(kind(TcpStream::connect_context(&soon(), &text)), TimedOut);
            assert_eq!(kind(TcpStream::connect_context(&soon(), (SILENT_NAME.to_owned(), 80))), TimedOut);
            let (context, cancel) = Context::background().with_cancel();
            let connect = || TcpStream::connect_context(&context, (SILENT_NAME, 80));
            assert_eq!(kind(woken_by(connect, || cancel.cancel())), Other);

            let socket = gmp::net::UdpSocket::bind(ANY_PORT).unwrap();
            let expire = || socket.set_deadline(Some(std::time::Instant::now() + MOMENT)).unwrap();
            assert_eq!(kind(woken_by(|| socket.send_to(b"?", &text), expire)), TimedOut);
            socket.set_deadline(None).unwrap();
            let closed = woken_by(|| socket.connect(&text), || socket.close().unwrap());
            assert_eq!(kind(closed), std::io::ErrorKind::NotConnected);

            let (_listener, address) = listen();
            TcpStream::connect_context(&Context::background(), ("localhost", address.port())).unwrap();
        });
    });
}

#[test]
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn names_whose_server_is_silent_starve_no_other() {
    use crate::imitation::{PROMPT_NAME, SILENT_NAME};
    use crate::support::{passes_in_child, process_status, run};
    passes_in_child(&[], || {
        run(2, || {
            let (_listener, address) = listen();
            let connect = |name: &str, port: u16, limit| {
                TcpStream::connect_context(&Context::background().with_timeout(limit).0, (name, port))
            };
            let give_up_on = |name: &(dyn Fn(u16) -> String + Sync)| {
                let one = move |n| assert_eq!(kind(connect(&name(n), n, 20 * MOMENT)), TimedOut);
                gmp::scope(|scope| (1..=300).for_each(|n| _ = scope.spawn(move || one(n))));
            };
            let reach =
                |name: &str| drop(connect(name, address.port(), crate::support::patience() / 8).unwrap());

            give_up_on(&|_| SILENT_NAME.into());
            reach(&format!("first.{PROMPT_NAME}"));
            assert!(crate::support::on_real_threads() || process_status("Threads") < 40);
            // Many names in one domain leave room for other domains.
            give_up_on(&|n| format!("{n}.{SILENT_NAME}"));
            reach(&format!("second.{PROMPT_NAME}"));
            // Many domains leave room for the names that have worked.
            give_up_on(&|n| format!("www.{n}.{SILENT_NAME}"));
            reach(&format!("first.{PROMPT_NAME}"));
            reach("localhost");
        });
    });
}
