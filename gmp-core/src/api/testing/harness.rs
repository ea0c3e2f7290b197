//! A test's settings, its seeds, and telling Rust's test harness how it went.

use super::run::{Outcome, Verdict, run};
use crate::settings::{Config, TestRun, invalid};
use crate::util::test_harness;
use std::io::{self, Write};
use std::panic::resume_unwind;
use std::process::{ExitCode, Termination};

const SEED: &str = "GMP_SEED";

/// What `#[gmp::test]` expands to. Its settings are explained there.
#[derive(Debug)]
#[must_use]
pub struct Test {
    config: Config,
    fake_time: bool,
    no_leaks: bool,
    schedules: Option<u64>,
}

#[expect(missing_docs, reason = "`gmp::test` has them")]
impl Test {
    pub fn new(config: Config) -> Self {
        Self { config, fake_time: false, no_leaks: false, schedules: None }
    }

    pub fn fake_time(self, fake_time: bool) -> Self {
        Self { fake_time, ..self }
    }

    pub fn no_leaks(self, no_leaks: bool) -> Self {
        Self { no_leaks, ..self }
    }

    pub fn schedules(self, schedules: u64) -> Self {
        Self { schedules: Some(schedules), ..self }
    }

    /// Fails as a test does: by a panic, or by its result. That is reported inside the goroutine, so it need not
    /// be `Send`.
    #[track_caller]
    pub fn run<T: Termination + 'static>(self, body: fn() -> T) -> ExitCode {
        test_harness::captures_output(); // the first call reads the environment, which a goroutine's write must not
        let (seed, Outcome { verdict, output }) = match self.run_until_failure(body) {
            Ok(last) => last,
            Err(error) => {
                // Past the harness too, since `#[should_panic]` would pass in silence.
                _ = writeln!(io::stderr(), "gmp: a test cannot run: {error}");
                panic!("gmp: the test cannot run: {error}")
            }
        };
        print!("{}", String::from_utf8_lossy(&output));
        let replay =
            seed.map(|seed| format!("gmp: failed with seed {seed}. To replay it, set {SEED}={seed}\n"));
        let replay = replay.unwrap_or_default();
        match verdict {
            Verdict::Returned(code) if code == ExitCode::SUCCESS => code,
            Verdict::Returned(code) => (eprint!("{replay}"), code).1,
            Verdict::Panicked(panic) => {
                eprint!("{replay}");
                resume_unwind(panic)
            }
            Verdict::Failed(why) => panic!("gmp: {why}\n{replay}"),
        }
    }

    /// Returns the last run's seed and outcome.
    #[track_caller]
    fn run_until_failure<T: Termination + 'static>(
        &self,
        body: fn() -> T,
    ) -> io::Result<(Option<u64>, Outcome)> {
        let Some(count) = self.schedules else { return Ok((None, self.run_once(None, body)?)) };
        if count == 0 {
            return Err(invalid("schedules", "0", "a whole number from 1 up"));
        }
        if let Some(procs) = self.config.procs.filter(|&procs| procs != 1) {
            return Err(invalid("procs", &procs.to_string(), "only 1 together with `schedules`"));
        }
        let (mut seed, last) = seed_to_replay()?.map_or((1, count), |seed| (seed, seed));
        loop {
            let outcome = self.run_once(Some(seed), body)?;
            if seed == last
                || !matches!(outcome.verdict, Verdict::Returned(code) if code == ExitCode::SUCCESS)
            {
                return Ok((Some(seed), outcome));
            }
            seed += 1;
        }
    }

    #[track_caller]
    fn run_once<T: Termination + 'static>(&self, seed: Option<u64>, body: fn() -> T) -> io::Result<Outcome> {
        let (test, procs) =
            (Some(TestRun { fake_time: self.fake_time, seed }), seed.map(|_| 1).or(self.config.procs));
        run(Config { test, procs, ..self.config.clone() }, self.no_leaks, move || body().report())
    }
}

fn seed_to_replay() -> io::Result<Option<u64>> {
    let text = crate::settings::variable(SEED)?;
    text.map(|text| text.trim().parse().map_err(|_| invalid(SEED, &text, "a whole number"))).transpose()
}
