//! HTTP/2 connections, which requests share.

mod connection;
mod request;

pub(super) use connection::{Connections, Lease};
