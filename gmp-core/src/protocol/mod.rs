//! The lock-free protocols, each apart from what it protects, so that a model checker can run it.

pub(crate) mod join;
#[allow(unsafe_code)]
pub(crate) mod lease;
pub(crate) mod park;
pub(crate) mod readiness;
pub(crate) mod ring;
pub(crate) mod spinning;
