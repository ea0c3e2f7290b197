//! Talks to many child processes at once through their pipes, without a thread for each.

mod support;

use gmp::net::Pollable;
use std::io::{self, Read, Write};
use std::num::NonZero;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

const USAGE: &str = "\
Usage: subprocess [OPTIONS] [-- PROGRAM [ARGUMENT...]]

Runs copies of a filter (default: tr a-z A-Z) side by side, feeds each more text than a pipe
holds, and prints how much each wrote and how it began.

  --copies N         how many children (default 20)
  --timeout SECONDS  kills a child whose output has not ended by then (default 10)";

#[gmp::main]
fn main() -> ExitCode {
    let mut args = support::Args::new(USAGE);
    let copies: usize = args.option("--copies", const { NonZero::new(20).unwrap() }).get();
    let timeout = args.seconds("--timeout", 10.0);
    let mut command = args.operands(..);
    if command.is_empty() {
        command = ["tr", "a-z", "A-Z"].map(String::from).into();
    }
    support::raise_descriptor_limit();

    let children: Vec<_> = (0..copies).map(|id| gmp::go!(filter(command.clone(), id, timeout))).collect();
    let mut code = ExitCode::SUCCESS;
    for (id, child) in children.into_iter().enumerate() {
        match child.join().expect("filter does not panic") {
            Ok((bytes, first_line)) => println!("child {id}: {bytes} bytes, beginning {first_line:?}"),
            Err(error) => {
                eprintln!("child {id}: {}: {error}", command[0]);
                code = ExitCode::FAILURE;
            }
        }
    }
    println!("{:?}", gmp::stats());
    code
}

/// Returns the length and the first line of the child's output.
fn filter(command: Vec<String>, id: usize, timeout: Duration) -> io::Result<(u64, String)> {
    let mut program = Command::new(&command[0]);
    let mut child = program.args(&command[1..]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut input = Pollable::new(child.stdin.take().expect("it is piped"))?;
    let mut output = Pollable::new(child.stdout.take().expect("it is piped"))?;
    let deadline = Instant::now().checked_add(timeout);
    input.set_deadline(deadline)?;
    output.set_deadline(deadline)?;

    // Writing and reading must overlap, or both pipes fill. A child is free to leave its input unread.
    gmp::go!(move || input.write_all(format!("hello from goroutine {id}\n").repeat(10_000).as_bytes()));
    let mut start = Vec::new();
    let read =
        (&output).take(60).read_to_end(&mut start).and_then(|_| io::copy(&mut output, &mut io::sink()));
    if read.is_err() {
        child.kill()?;
    }
    // No descriptor stands for the child's exit, so this is an ordinary blocking call.
    let status = gmp::blocking(|| child.wait())?;
    let bytes = start.len() as u64 + read?;
    if !status.success() {
        return Err(io::Error::other(status.to_string()));
    }
    Ok((bytes, String::from_utf8_lossy(&start).lines().next().unwrap_or_default().into()))
}
