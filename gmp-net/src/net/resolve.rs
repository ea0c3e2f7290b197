//! Turning names into addresses without stalling a P.

use crate::sys::unswitched;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};

pub(super) fn resolve<A: ToSocketAddrs>(address: &A) -> io::Result<A::Iter> {
    let lookup = || unswitched(|| address.to_socket_addrs());
    // A resolver's answer has to be kept somewhere, so an iterator that owns nothing marks a literal
    // address. Should a user's type block all the same, sysmon hands the P off a little later.
    if std::mem::needs_drop::<A::Iter>() { gmp_core::blocking(lookup) } else { lookup() }
}

/// Tries each address in turn, and returns the first success or else the last error.
pub(super) fn first_that_works<T>(
    address: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last_error = None;
    for address in resolve(&address)? {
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
