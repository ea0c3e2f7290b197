//! Turning names into addresses without stalling a P.
//!
//! Nothing interrupts the system's resolver. So a call that a deadline or a context may end leaves the lookup to
//! another goroutine or thread, and can stop waiting for that.

use super::lookup::Lookup;
use crate::descriptor::Gate;
use crate::sys;
use gmp_core::io::Direction;
use gmp_sync::chan::{self, Sender};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::task::Wake;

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
    let (own, looked_up) = match sys::host_name(address).filter(|&name| !is_literal(name)).and_then(split) {
        Some((host, port)) => (None, look_up(host, port, gate)?),
        None => (Some(resolve(address)?), Vec::new()),
    };
    Ok(own.into_iter().flatten().chain(looked_up))
}

fn is_literal((text, port): (&str, Option<u16>)) -> bool {
    if port.is_some() { text.parse::<IpAddr>().is_ok() } else { text.parse::<SocketAddr>().is_ok() }
}

/// The host and the port. Without a valid port there is no lookup, and std gives the error at once.
fn split((text, port): (&str, Option<u16>)) -> Option<(&str, u16)> {
    port.map(|port| (text, port)).or_else(|| {
        let (host, port) = text.rsplit_once(':')?;
        Some((host, port.parse().ok()?))
    })
}

fn look_up(host: &str, port: u16, gate: &Gate) -> io::Result<Vec<SocketAddr>> {
    struct Interrupt(Sender<()>);
    impl Wake for Interrupt {
        fn wake(self: Arc<Self>) {
            gmp_sync::__private::send_now(&self.0, ());
        }
    }
    gate.check(Direction::Write)?;
    let lookup = Lookup::join(host)?;
    loop {
        let (interrupt, interrupted) = chan::bounded(1);
        let _listener = gate.listen(Arc::new(Interrupt(interrupt)).into());
        gate.check(Direction::Write)?;
        let deadline = gate.deadline(Direction::Write).map_or(chan::never(), chan::at);
        gmp_sync::select! {
            recv(lookup.ended) -> _ => return lookup.addresses(port),
            recv(interrupted) -> _ => {}
            recv(deadline) -> _ => {}
        }
    }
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
