//! The programs of this folder under `#[gmp::main]`, and the end of `main` itself.
//!
//! A test harness would own `main`, so this binary has none. It runs each case as the `main` of a child process.

mod programs;
#[path = "../support/mod.rs"]
mod support;

use std::cell::RefCell;
use std::io::{BufWriter, Stdout, Write};
use std::time::Duration;

/// A name, the body of `main`, and the sorted lines that it must print.
type Case = (&'static str, fn(), &'static [&'static str]);

const LOG_LINES: &[&str] = &["0", "1", "2", "3", "4", "5", "6", "7", "main"];

macro_rules! cases {
    ($($name:ident => $body:expr,)*) => {
        const CASES: &[Case] = &[
            $((stringify!($name), || $body, &[]),)*
            ("logs_are_flushed_when_main_returns", log_through_thread_locals, LOG_LINES),
            (WITHOUT_ATTRIBUTE, log_through_thread_locals, LOG_LINES),
            ("a_destructor_of_main_may_wait", wait_in_a_destructor, &["destroyed"]),
            ("main_has_one_park_token", park_in_main, &[]),
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            ("names_reach_std", programs::names_reach_std, &[]),
            #[cfg(all(target_os = "linux", target_env = "gnu"))]
            ("main_is_named_main", || println!("{:?}", std::thread::current().name()), &["Some(\"main\")"]),
        ];
    };
}
programs::programs!(cases);

const WITHOUT_ATTRIBUTE: &str = "logs_are_flushed_when_a_plain_main_returns";

fn log_through_thread_locals() {
    thread_local!(static LOG: RefCell<BufWriter<Stdout>> = RefCell::new(BufWriter::new(std::io::stdout())));
    let log = |line: &str| LOG.with_borrow_mut(|log| writeln!(log, "{line}").unwrap());
    let workers: Vec<_> = (0..8).map(|worker| gmp::spawn(move || log(&worker.to_string()))).collect();
    workers.into_iter().for_each(|worker| worker.join().unwrap());
    log("main");
}

fn wait_in_a_destructor() {
    programs::at_exit(|| {
        gmp::sleep(Duration::from_millis(2));
        println!("{}", gmp::spawn(|| "destroyed").join().unwrap());
    });
}

fn park_in_main() {
    let (goroutine, thread) = (gmp::current(), std::thread::current());
    gmp::spawn(move || goroutine.unpark());
    std::thread::park();
    gmp::spawn(move || thread.unpark());
    gmp::park();
}

fn run_case() {
    let name = std::env::args().nth(1).unwrap();
    CASES.iter().find(|case| case.0 == name).unwrap().1();
}

mod with_attribute {
    #[gmp::main]
    pub fn main() {
        super::run_case();
    }
}

/// Runs the case that the calling thread is named after, with control blocks and on real threads.
fn check(expected: &[&str]) {
    for environment in [None, Some(("GMP_DEBUG", "real_threads"))] {
        let output = support::passes_in_child(environment.as_slice(), || ());
        let mut lines: Vec<_> = std::str::from_utf8(&output.stdout).unwrap().lines().collect();
        lines.sort();
        assert_eq!(lines, expected, "with {environment:?}");
    }
}

fn main() -> std::process::ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if std::env::var_os("GMP_TEST_CHILD").is_some() {
        if arguments[0] != WITHOUT_ATTRIBUTE {
            return with_attribute::main();
        }
        run_case();
        return 0.into();
    }
    let filters: Vec<_> = arguments.iter().filter(|word| !word.starts_with('-')).collect();
    let is_chosen = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(*filter));
    let mut all_pass = true;
    for &(name, _, expected) in CASES.iter().filter(|case| is_chosen(case.0)) {
        let test = std::thread::Builder::new().name(name.into()).spawn(|| check(expected));
        let passes = test.unwrap().join().is_ok();
        println!("test {name} ... {}", if passes { "ok" } else { "FAILED" });
        all_pass &= passes;
    }
    u8::from(!all_pass).into()
}
