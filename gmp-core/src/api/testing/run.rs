//! One run of a test: its runtime, its body, what is left afterwards, and the verdict.

use super::stall::{PATIENCE, Stall, Watch, has_deadline, waits_for_lock};
use crate::api::join::RawJoinHandle;
use crate::api::settle::settle_until;
use crate::clock::Nanos;
use crate::diagnostics::dump::Dump;
use crate::diagnostics::stats::Stats;
use crate::protocol::park::Seen;
use crate::runtime::RawRuntime;
use crate::sched::quiescence::Quiescent;
use crate::sched::{Scheduler, fake_time, panics};
use crate::settings::{Config, invalid, variable};
use crate::shim::lock;
use crate::sys::threads;
use std::any::Any;
use std::io::{self, Write};
use std::mem::replace;
use std::process::ExitCode;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const LOOK_EVERY: Duration = Duration::from_millis(25);
/// After the body's end, how long goroutines that can run get to do so, and perhaps to panic.
const LAST_STEPS: Duration = Duration::from_secs(1);
/// With `no_leaks`, how long they get to finish.
const LEAK_PATIENCE: Duration = Duration::from_secs(5);

/// When a wait is first checked for a cycle of locks.
const FIRST_DUMP: Duration = Duration::from_millis(500);
/// How long a test may seem stuck.
const LIMIT: &str = "GMP_STALL_LIMIT";
const DEFAULT_LIMIT: Duration = Duration::from_secs(60);

pub(super) enum Verdict {
    /// What the body's result reported.
    Returned(ExitCode),
    Panicked(Box<dyn Any + Send>),
    Failed(String),
}

pub(super) struct Outcome {
    pub verdict: Verdict,
    /// What the harness has not seen of its goroutines' output.
    pub output: Vec<u8>,
}

#[track_caller]
pub(super) fn run(
    config: Config,
    no_leaks: bool,
    body: impl FnOnce() -> ExitCode + Send + 'static,
) -> io::Result<Outcome> {
    let threads_at_start = threads::ids().unwrap_or_default();
    let runtime = config.start()?;
    let scheduler = &*runtime.scheduler;
    if let (Some(_), Err(reason)) = (scheduler.schedule(), scheduler.control_blocks) {
        return Err(io::Error::other(format!(
            "`schedules` cannot order goroutines that are real threads, as they are here since {reason}"
        )));
    }
    let mut supervisor = Supervisor {
        scheduler,
        watch: Watch::new(scheduler, threads_at_start),
        long_wait: None,
        limit: stall_limit()?,
        has_noted: false,
    };
    let verdict = match supervisor.join(spawn_body(&runtime, no_leaks, body)) {
        Verdict::Returned(code) if code == ExitCode::SUCCESS => {
            supervisor.finish(no_leaks).map_or(Verdict::Returned(code), Verdict::Failed)
        }
        failure => failure,
    };
    let mut output =
        scheduler.test.as_ref().map(|test| std::mem::take(&mut *lock(&test.output))).unwrap_or_default();
    let id = scheduler.id;
    drop(supervisor);
    drop(runtime);
    let unjoined: Vec<_> = panics::take_unjoined(id).iter().map(|report| format!("{report}\n")).collect();
    let unjoined = format!("nobody has joined a goroutine's panic:\n{}", unjoined.concat());
    let verdict = match verdict {
        verdict if unjoined.ends_with("panic:\n") => verdict,
        Verdict::Returned(code) if code == ExitCode::SUCCESS => Verdict::Failed(unjoined),
        Verdict::Failed(why) => Verdict::Failed(format!("{unjoined}\nand then {why}")),
        own_failure => (writeln!(output, "gmp: {unjoined}"), own_failure).1,
    };
    Ok(Outcome { verdict, output })
}

#[track_caller]
fn spawn_body(
    runtime: &RawRuntime,
    clock_goes_on: bool,
    body: impl FnOnce() -> ExitCode + Send + 'static,
) -> RawJoinHandle<ExitCode> {
    struct End(bool);
    impl Drop for End {
        fn drop(&mut self) {
            // An unfinished line waits in a buffer that all tests share.
            _ = io::stdout().flush();
            // Here, and not on the supervisor's thread: by then the clock might have run on for years.
            fake_time::current().filter(|_| !self.0 || thread::panicking()).inspect(|fake| fake.stop());
        }
    }
    let name = thread::current().name().unwrap_or("test").to_owned();
    runtime.spawn_named(name, move || {
        let _end = End(clock_goes_on);
        body()
    })
}

struct Supervisor<'a> {
    scheduler: &'a Scheduler,
    watch: Watch<'a>,
    long_wait: Option<LongWait>,
    limit: Duration,
    has_noted: bool,
}

/// The wait that the test's own goroutine was in at the last look.
struct LongWait {
    wait: Seen,
    since: Instant,
    fake_since: Option<Nanos>,
    next_dump: Duration,
}

fn stall_limit() -> io::Result<Duration> {
    let Some(text) = variable(LIMIT)? else { return Ok(DEFAULT_LIMIT) };
    let seconds = text.trim().parse().map_err(|_| invalid(LIMIT, &text, "a whole number of seconds"))?;
    Ok(if seconds == 0 { Duration::MAX } else { Duration::from_secs(seconds) })
}

impl Supervisor<'_> {
    fn join(&mut self, mut body: RawJoinHandle<ExitCode>) -> Verdict {
        struct Unpark(Thread);
        impl Wake for Unpark {
            fn wake(self: Arc<Self>) {
                self.0.unpark();
            }
        }
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        let mut next_look = Instant::now() + LOOK_EVERY;
        while body.poll_finished(&mut Context::from_waker(&waker)).is_pending() {
            thread::park_timeout(next_look.saturating_duration_since(Instant::now()));
            if Instant::now() >= next_look {
                // A body that has just ended leaves a runtime that looks stalled.
                if let Some(why) =
                    self.find_stall(body.0.goroutine().slot().park.look()).filter(|_| !body.is_finished())
                {
                    return Verdict::Failed(format!("{why}\n\n{}", self.dump()));
                }
                next_look = Instant::now() + LOOK_EVERY;
            }
        }
        body.into_result().map_or_else(Verdict::Panicked, Verdict::Returned)
    }

    fn dump(&self) -> Dump {
        Dump::of(Some(self.scheduler))
    }

    /// Why the test cannot go on, if it cannot. `wait` is what its own goroutine is doing.
    fn find_stall(&mut self, wait: Seen) -> Option<String> {
        let (stall, scheduler, seconds) = (self.watch.look(), self.scheduler, PATIENCE.as_secs());
        let holds_clock = || {
            scheduler.fake_clock().is_some_and(|it| it.can_jump()) && Quiescent::observe(scheduler).is_none()
        };
        match stall {
            Some(Stall::Proven | Stall::Presumed(_)) if holds_clock() => {
                Some(format!("fake time cannot move on: {HOLDS_THE_CLOCK}"))
            }
            Some(Stall::Proven) => {
                Some("deadlock: every goroutine is waiting, and nothing can wake any of them".into())
            }
            Some(Stall::Presumed(others)) => Some(format!(
                "deadlock: every goroutine has waited for {seconds} s with no deadline. \
                 Only what the test has not started could wake one: {others:?}"
            )),
            Some(Stall::Long) | None => self.judge_long_wait(wait),
        }
    }

    /// For a test that I/O, timers or other goroutines keep from being proved stuck.
    fn judge_long_wait(&mut self, wait: Seen) -> Option<String> {
        let (scheduler, fake_now) = (self.scheduler, self.scheduler.fake_clock().map(|fake| fake.now()));
        self.long_wait.take_if(|long| long.wait != wait);
        let new = || LongWait { wait, since: Instant::now(), fake_since: fake_now, next_dump: FIRST_DUMP };
        let long = self.long_wait.get_or_insert_with(new);
        let (waited, fake_waited) =
            (long.since.elapsed(), fake_now.zip(long.fake_since).map(|(now, then)| now - then));
        if waited >= long.next_dump && waits_for_lock(scheduler) {
            long.next_dump *= 2;
            if !self.dump().lock_cycles().is_empty() {
                return Some("deadlock: goroutines wait for each other's locks".into());
            }
        }
        if waited >= self.limit {
            let remedy =
                format!("If the test needs longer, set {LIMIT} to more seconds, or to 0 for no limit");
            if let Some(passed @ 1..) = fake_waited {
                let passed = Duration::from_nanos(passed);
                return Some(format!(
                    "stuck: one wait has lasted {waited:.0?}, and {passed:.0?} of fake time. {remedy}"
                ));
            }
            if self.watch.still_for() >= self.limit
                && Quiescent::observe(scheduler).is_some()
                && !has_deadline(scheduler)
            {
                return Some(format!(
                    "stuck: every goroutine has waited for {waited:.0?} with no deadline. {remedy}"
                ));
            }
        }
        if waited >= PATIENCE
            && (wait != Seen::Awake || fake_now.is_some())
            && !replace(&mut self.has_noted, true)
        {
            let hint = match fake_waited {
                Some(0) => {
                    format!(" Fake time stands still while a goroutine computes, or {HOLDS_THE_CLOCK}.")
                }
                _ => String::new(),
            };
            let test = thread::current().name().unwrap_or("a test").to_owned();
            // Past the harness, which would show it only if the test ended.
            let note =
                format!("\ngmp: {test} has made no progress for {waited:.0?}.{hint}\n\n{}\n", self.dump());
            _ = io::stderr().write_all(note.as_bytes());
        }
        None
    }

    /// Lets the goroutines that the body has left behind go on. Returns the report of a leak.
    fn finish(&mut self, no_leaks: bool) -> Option<String> {
        let (scheduler, start) = (self.scheduler, Instant::now());
        let all_finished = || Stats::of(scheduler).goroutines == 0;
        if !no_leaks {
            let has_settled = all_finished() || settle_until(scheduler, Some(start + LAST_STEPS));
            if !has_settled && lock(&scheduler.quiescence.state).has_seen_panic {
                settle_until(scheduler, Some(start + PATIENCE));
            }
            return None;
        }
        let mut pause = Duration::from_micros(100);
        while !all_finished() {
            thread::sleep(pause);
            pause = (pause * 2).min(LOOK_EVERY);
            let why = match (pause == LOOK_EVERY).then(|| self.watch.look()).flatten() {
                Some(Stall::Proven) => "nothing can wake them".into(),
                _ if start.elapsed() >= LEAK_PATIENCE => {
                    format!("they have not finished in {LEAK_PATIENCE:?}")
                }
                _ => continue,
            };
            scheduler.fake_clock().inspect(|fake| fake.stop());
            settle_until(scheduler, Some(Instant::now() + LAST_STEPS));
            let dump = self.dump();
            return (!all_finished()).then(|| format!("the test has leaked goroutines: {why}\n\n{dump}"));
        }
        None
    }
}

const HOLDS_THE_CLOCK: &str = "a goroutine is blocked in a call that gmp does not intercept, and so counts as running. \
                               Use gmp's own sleeps, locks and sockets there";
