//! The sockets and signals behind the gmp crate.
