//! A C library's own thread-local state, which it reaches through pthread keys.

use crate::{each, on_goroutines, wait};
use openssl::error::ErrorStack;
use openssl::x509::X509;

#[test]
fn each_finds_its_own_errors_in_the_queue() {
    let codes = |stack: &ErrorStack| stack.errors().iter().map(|error| error.code()).collect::<Vec<_>>();
    let fail = |index: usize| match index % 2 {
        0 => X509::from_pem(b"not a certificate").unwrap_err(),
        _ => X509::from_der(b"nor is this").unwrap_err(),
    };
    on_goroutines(|| {
        assert_ne!(codes(&fail(0)), codes(&fail(1)));
        each(16, |index| {
            for _ in 0..10 {
                let errors = fail(index);
                errors.put();
                wait();
                assert_eq!(codes(&ErrorStack::get()), codes(&errors));
            }
        });
    });
}
