//! The channels, select, locks and contexts behind the gmp crate.
