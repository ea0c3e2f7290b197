//! Turning names into addresses without stalling a P.
//!
//! Nothing interrupts the system's resolver. So a call that a deadline or a context may end leaves the lookup to
//! another goroutine or thread, and can stop waiting for that.

use crate::descriptor::Gate;
use crate::sys;
use crate::tuning::MAX_LOOKUPS;
use gmp_core::io::Direction;
use gmp_sync::chan::{self, Receiver, Sender};
use gmp_sync::sync::{Context, Semaphore};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Wake;

static LOOKUPS: sys::PerProcess<Semaphore> = sys::PerProcess::new();

type Answer = io::Result<Vec<SocketAddr>>;

pub(super) fn resolve<A: ToSocketAddrs>(address: &A) -> io::Result<A::Iter> {
    let lookup = || sys::call(|| address.to_socket_addrs());
    // A resolver's answer has to be kept somewhere, so an iterator that owns nothing marks a literal
    // address. Should a user's type block all the same, sysmon hands the P off a little later.
    let may_block = std::mem::needs_drop::<A::Iter>() && !sys::host_name(address).is_some_and(is_literal);
    if may_block { gmp_core::blocking(lookup) } else { lookup() }
}

/// Like `resolve`, and fails as soon as a write through `gate` would. A type of the user's own is always waited for.
pub(super) fn resolve_within<A: ToSocketAddrs>(
    address: &A,
    gate: &Gate,
) -> io::Result<impl Iterator<Item = SocketAddr>> {
    let (own, looked_up) = match sys::host_name(address).filter(|&name| !is_literal(name)) {
        Some(name) => (None, look_up(name, gate)?),
        None => (Some(resolve(address)?), Vec::new()),
    };
    Ok(own.into_iter().flatten().chain(looked_up))
}

fn is_literal((text, port): (&str, Option<u16>)) -> bool {
    if port.is_some() { text.parse::<IpAddr>().is_ok() } else { text.parse::<SocketAddr>().is_ok() }
}

fn look_up(name: (&str, Option<u16>), gate: &Gate) -> Answer {
    struct Interrupt(Sender<()>);
    impl Wake for Interrupt {
        fn wake(self: Arc<Self>) {
            gmp_sync::__private::send_now(&self.0, ());
        }
    }
    gate.check(Direction::Write)?;
    let (is_wanted, give_up) = Context::background().with_cancel();
    let _give_up = give_up.cancel_on_drop();
    let answer = start_lookup(name, is_wanted)?;
    loop {
        let (interrupt, interrupted) = chan::bounded(1);
        let _listener = gate.listen(Arc::new(Interrupt(interrupt)).into());
        gate.check(Direction::Write)?;
        let deadline = gate.deadline(Direction::Write).map_or(chan::never(), chan::at);
        gmp_sync::select! {
            recv(answer) -> answer => {
                let lost = |_| io::Error::new(ErrorKind::OutOfMemory, "no stack to look a name up with");
                return answer.map_err(lost)?;
            }
            recv(interrupted) -> _ => {}
            recv(deadline) -> _ => {}
        }
    }
}

/// A plain thread gets another thread, since only a spawn by the user may start the default runtime.
#[inline(never)]
fn start_lookup((text, port): (&str, Option<u16>), is_wanted: Context) -> io::Result<Receiver<Answer>> {
    let (text, (sender, receiver)) = (text.to_owned(), chan::bounded(1));
    let lookup = move || {
        let lookups = LOOKUPS.get_or_init(|| Semaphore::new(MAX_LOOKUPS));
        let Ok(turn) = lookups.acquire_context(&is_wanted, 1) else { return };
        let answer = gmp_core::blocking(|| {
            // It is released before the next yield point, where a dropped runtime would abandon it.
            let _turn = turn;
            sys::call(|| port.map_or_else(|| text.to_socket_addrs(), |port| (&*text, port).to_socket_addrs()))
        });
        _ = sender.send(answer.map(Vec::from_iter));
    };
    if gmp_core::in_goroutine() {
        gmp_core::SpawnOptions::default().spawn(lookup)?;
    } else {
        std::thread::Builder::new().name("gmp-lookup".into()).spawn(lookup)?;
    }
    Ok(receiver)
}

/// Tries each address in turn, and returns the first success or else the last error.
pub(super) fn first_that_works<T>(
    addresses: impl Iterator<Item = SocketAddr>,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last_error = None;
    for address in addresses {
        match attempt(address) {
            Ok(value) => return Ok(value),
            Err(error) => last_error = Some(error),
        }
    }
    Err(last_error.unwrap_or_else(no_address))
}

pub(super) fn no_address() -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, "the name has no addresses")
}
