//! Has many callers of one crate wait at once, and prints the most threads that the process had: `callers CASE`.
//!
//! It takes the service's `DATABASE_URL` and `REDIS_URL`. Without a case it lists them. scripts/service runs each.

mod crowd;
mod http;
mod in_process;
mod servers;

use std::process::ExitCode;

/// Each panics unless every caller gets the right answer.
const CASES: [(&str, fn()); 10] = [
    ("postgres", servers::postgres),
    ("r2d2", servers::r2d2),
    ("redis", servers::redis),
    ("ureq", http::ureq),
    ("reqwest", http::reqwest),
    ("libcurl", http::libcurl),
    ("tokio", http::tokio),
    ("moka", in_process::moka),
    ("tracing", in_process::tracing),
    ("children", in_process::children),
];

#[gmp::main(on_panic = gmp::OnPanic::Abort)]
fn main() -> ExitCode {
    let Some(wanted) = std::env::args().nth(1) else {
        CASES.iter().for_each(|(name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    };
    let Some((_, case)) = CASES.iter().find(|(name, _)| *name == wanted) else {
        eprintln!("callers: there is no case {wanted:?}");
        return ExitCode::FAILURE;
    };
    println!("{}", crowd::most_threads_during(case));
    ExitCode::SUCCESS
}
