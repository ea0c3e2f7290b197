//! Stopping an unwind that would free what others still use.

pub(crate) use gmp_core::parking::AbortOnUnwind;
