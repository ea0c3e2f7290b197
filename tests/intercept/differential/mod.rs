//! Seeded sequences of calls, made once by real threads and once by virtual ones. All that they see must agree.
//!
//! No result depends on timing. The kernel tells whether a real thread has blocked, and only then does the peer do
//! what ends the call. A virtual thread must return unaided from the same calls, and must wait in the others.
//!
//! `unseen` and `unwatchable` have the scenes that such a sequence cannot play.
//!
//! `GMP_TEST_SEEDS=FIRST..END` chooses other seeds.

mod calls;
mod endpoints;
mod scenes;
mod unseen;
mod unwatchable;

use crate::support::{patience, watchdog};
use crate::util::*;
use calls::{Call, Direction, Seen};
use endpoints::{Change, Endpoints, Kind};
use fastrand::Rng;
use gmp::Runtime;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

const CALLS: usize = 8;
/// A timeout that is left to run out.
const SHORT: Duration = Duration::from_millis(3);

#[derive(Debug)]
struct Step {
    changes: Vec<Change>,
    /// The caller finds no room to write.
    is_full: bool,
    call: Call,
    /// How the peer ends the call if it blocks: by hanging up, or else by sending or receiving.
    hangs_up: bool,
    sends: usize,
}

impl Step {
    fn random(kind: Kind, rng: &mut Rng) -> Self {
        let (changes, call) =
            ((0..rng.u8(..3)).map(|_| Change::random(rng)).collect(), Call::random(kind, rng));
        let is_full = call.direction == Direction::Out && kind.can_fill() && rng.bool();
        Self {
            changes,
            is_full,
            call,
            hangs_up: kind.shows_hang_up() && rng.u8(..5) == 0,
            sends: rng.usize(4..12),
        }
    }
}

/// A call that is under way on another thread, real or virtual.
#[derive(Default)]
struct Progress {
    thread: AtomicU64,
    result: OnceLock<(Seen, Duration)>,
}

impl Progress {
    fn start(runtime: Option<&Runtime>, call: Call, fd: i32) -> Arc<Self> {
        let progress = Arc::new(Self::default());
        let shared = Arc::clone(&progress);
        let work = move || {
            let (thread, began) = (crate::support::kernel_thread(), Instant::now());
            let seen =
                call.make(fd, || shared.thread.store(thread, SeqCst), || shared.thread.store(0, SeqCst));
            shared.result.set((seen, began.elapsed())).unwrap();
        };
        match runtime {
            Some(runtime) => drop(runtime.spawn(work)),
            None => drop(std::thread::spawn(work)),
        }
        progress
    }

    fn is_over(&self) -> bool {
        self.result.get().is_some()
    }

    fn is_waiting(&self, runtime: Option<&Runtime>) -> bool {
        let thread = self.thread.load(SeqCst);
        let is_asleep = || {
            let status = std::fs::read_to_string(format!("/proc/self/task/{thread}/stat"));
            status.is_ok_and(|status| status.contains(") S "))
        };
        thread != 0
            && is_asleep()
            && runtime.is_none_or(|runtime| runtime.stats().idle_procs == 1)
            && self.thread.load(SeqCst) != 0
    }
}

fn until(what: &dyn Fn() -> String, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < patience() / 4, "it hangs: {}", what());
        std::thread::sleep(MS / 20);
    }
}

#[derive(Debug, PartialEq)]
struct Record {
    blocked: bool,
    seen: Seen,
    /// What the peer has received of a write.
    delivery: Option<String>,
    is_nonblocking: bool,
}

/// `imitate` is the runtime of the virtual threads, and what real ones have seen.
fn play(seed: u64, imitate: Option<(&Runtime, &[Record])>) -> Vec<Record> {
    let (mut rng, runtime) = (Rng::with_seed(seed), imitate.map(|(runtime, _)| runtime));
    let kind = Kind::ALL[seed as usize % Kind::ALL.len()];
    let (mut ends, steps) = (Endpoints::new(kind), [(); CALLS].map(|()| Step::random(kind, &mut rng)));
    let take = |(index, step): (usize, &Step)| {
        let what = || format!("seed {seed}, {kind:?}, the last of {:?}", &steps[..=index]);
        let expected = imitate.map(|(_, records)| &records[index]);
        step.changes.iter().for_each(|&change| ends.apply(change));
        if step.is_full {
            ends.fill();
        }
        let (call, times_out) = step.call.on(&ends);
        let progress = Progress::start(runtime, call, ends.own());
        let watches = expected.is_none_or(|real| real.blocked && !times_out);
        until(&what, || progress.is_over() || watches && progress.is_waiting(runtime));
        let mut blocked = !progress.is_over();
        match call.direction {
            _ if !blocked || times_out => {}
            _ if step.hangs_up => ends.apply(Change::PeerCloses),
            Direction::In => call.pieces(step.sends).for_each(|size| ends.apply(Change::PeerSends(size))),
            Direction::Out => until(&what, || (ends.drain(), progress.is_over()).1),
        }
        until(&what, || progress.is_over());
        let (mut seen, took) = progress.result.get().cloned().unwrap();
        if let Some(real) = expected.filter(|real| real.blocked && times_out) {
            blocked = real.blocked && took >= SHORT;
        }
        let delivery = (call.direction == Direction::Out).then(|| ends.delivery(seen.written));
        seen.forget_buffer_sizes(&call);
        let record = Record { blocked, seen, delivery, is_nonblocking: is_nonblocking(ends.own()) };
        if let Some(real) = expected {
            assert_eq!(&record, real, "virtual on the left, and real on the right: {}", what());
        }
        record
    };
    steps.iter().enumerate().map(take).collect()
}

#[test]
fn a_virtual_thread_sees_what_a_real_one_does() {
    // A child that another test is starting would keep descriptors open that the peer has closed.
    alone(|| {
        let seeds = std::env::var("GMP_TEST_SEEDS").unwrap_or("0..240".into());
        let (first, end) = seeds.split_once("..").expect("GMP_TEST_SEEDS is FIRST..END");
        let (runtime, mut blocked, mut calls) = (runtime(1), 0, 0);
        runtime.run(is_on);
        let mut differs = |seed| {
            let real = watchdog(|| play(seed, None));
            blocked += real.iter().filter(|record| record.blocked).count();
            calls += real.len();
            watchdog(|| catch_unwind(AssertUnwindSafe(|| play(seed, Some((&runtime, &real)))))).is_err()
        };
        let seeds = first.parse().unwrap()..end.parse().unwrap();
        let failed: Vec<u64> = seeds.filter(|&seed| differs(seed)).take(8).collect();
        assert!(failed.is_empty(), "these seeds differ: {failed:?}");
        assert!(calls < 500 || blocked > calls / 10, "only {blocked} of {calls} calls blocked");
    });
}
