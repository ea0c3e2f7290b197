//! What the attributes' expansions call. It is public only for them.

use crate::runtime::{Runtime, RuntimeBuilder};
use crate::spawn::Builder;
use gmp_core::intercept::signals;
use std::io::Write;
use std::panic::resume_unwind;
use std::process::{ExitCode, Termination};

pub use gmp_intercept::__intercept_in_test as intercept_in_test;

/// The defaults of both attributes.
pub fn builder() -> RuntimeBuilder {
    Runtime::builder().virtual_threads(true)
}

/// The harness of `#[gmp::test]`.
pub fn test(builder: RuntimeBuilder) -> gmp_core::Test {
    gmp_core::Test::new(builder.0)
}

/// The body of `#[gmp::main]`. The result is reported inside the goroutine, so it need not be `Send`.
#[track_caller]
pub fn main<T: Termination + 'static>(builder: RuntimeBuilder, main: fn() -> T) -> ExitCode {
    let started = match builder.install() {
        Ok(()) => {
            let leader = signals::Main::of_caller();
            Builder::new().name("main".into()).spawn(move || {
                leader.begin();
                main().report()
            })
        }
        Err(error) => Err(error),
    };
    signals::stand_in();
    match started {
        Ok(main) => main.join().unwrap_or_else(|panic| resume_unwind(panic)),
        Err(error) => {
            _ = writeln!(std::io::stderr(), "gmp: the runtime cannot start: {error}");
            ExitCode::FAILURE
        }
    }
}
