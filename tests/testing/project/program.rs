//! A user's program, whose `main` ends as its argument says.

#![forbid(unsafe_code)]
#![deny(warnings)]

use std::time::Duration;

fn procs() -> usize {
    if std::env::args().any(|word| word == "bad-setting") { 0 } else { 3 }
}

/// Its own documentation stays.
#[gmp::main(
    procs = procs(),
    stack_size = 1 << 20,
    max_threads = 50,
    time_slice = Duration::from_millis(5),
    on_panic = gmp::OnPanic::Report,
    intercept = true,
)]
fn main() -> Result<std::process::ExitCode, Box<dyn std::error::Error>> {
    gmp::spawn(gmp::park);
    let on_default_runtime = std::thread::spawn(gmp::procs).join().unwrap();
    print!("{:?} {} {on_default_runtime}", gmp::current().name(), gmp::is_virtual_thread());
    match std::env::args().nth(1).unwrap().as_str() {
        "panic" => panic!("on purpose"),
        code => Ok(code.parse::<u8>()?.into()),
    }
}
