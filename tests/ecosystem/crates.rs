//! The evidence for the table of crates in `docs/safety.md`: what works on lean goroutines, and what goes wrong.

#[path = "../thread_locals/probe.rs"]
mod probe;
#[path = "../support/mod.rs"]
mod support;

use gmp::{Runtime, go, lock_os_thread, pinned};
use probe::{shuffled_on, tempted_less_than};
use rand::{Rng, SeedableRng, rngs::StdRng};
use rayon::prelude::*;
use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, mpsc};
use support::{passes_in_child, watchdog};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

fn lean(procs: usize) -> gmp::RuntimeBuilder {
    Runtime::builder().procs(procs).virtual_threads(false)
}

fn run<T: Send>(procs: usize, body: impl FnOnce() -> T + Send) -> T {
    watchdog(|| lean(procs).build().unwrap().run(body))
}

/// Repeats `step`, with a yield after each, in goroutines that the runtime keeps trying to move.
/// Returns how many steps there were.
fn between_yields(step: impl Fn(usize) + Sync) -> u64 {
    let steps = AtomicU64::new(0);
    let stats = shuffled_on(&lean(2).build().unwrap(), 8, |index| {
        while tempted_less_than(300) {
            for _ in 0..10 {
                step(index);
                steps.fetch_add(1, Relaxed);
                gmp::yield_now();
            }
        }
    });
    eprintln!("{} migrations, {} held back", stats.migrations, stats.held_back);
    steps.into_inner()
}

/// Runs `body` where every goroutine shares one thread.
fn on_one_thread<T: Send>(body: impl FnOnce() -> T + Send) -> T {
    watchdog(|| lean(1).max_threads(1).build().unwrap().run(body))
}

/// Threads that raced on one generator would draw the same number twice.
fn never_repeats(draw: impl Fn() -> u128 + Sync) {
    let seen = Mutex::new(HashSet::new());
    let steps = between_yields(|_| {
        let number = draw();
        seen.lock().unwrap().insert(number);
    });
    assert_eq!(seen.into_inner().unwrap().len() as u64, steps);
}

#[test]
fn rand_works_call_by_call() {
    never_repeats(rand::random);
}

#[test]
fn rand_may_keep_its_thread_rng_while_pinned() {
    never_repeats(|| {
        pinned(|| {
            let mut rng = rand::rng();
            gmp::yield_now();
            rng.random()
        })
    });
}

#[cfg(target_os = "linux")]
#[test]
fn rand_thread_rng_is_not_seen_by_the_scan() {
    run(1, || {
        // The first use on a thread sets the generator up, and litters the stack. Let another do that.
        go!(rand::random::<u8>()).join().unwrap();
        // It is never touched again: after a move, even dropping it would be a data race.
        let rng = std::mem::ManuallyDrop::new(pinned(rand::rng));
        assert!(probe::moves(), "the documented hazard is gone");
        std::hint::black_box(&rng);
    });
}

#[test]
fn rand_and_fastrand_generators_that_are_owned_keep_their_sequence() {
    between_yields(|index| {
        let seeded = || (StdRng::seed_from_u64(index as u64), fastrand::Rng::with_seed(index as u64));
        let (mut waits, mut twin) = (seeded(), seeded());
        gmp::yield_now();
        assert_eq!((waits.0.random::<u64>(), waits.1.u64(..)), (twin.0.random(), twin.1.u64(..)));
    });
}

#[test]
fn fastrand_works_call_by_call() {
    never_repeats(|| fastrand::u128(..));
}

#[test]
fn fastrand_seeds_the_thread_and_not_the_goroutine() {
    let drawn = on_one_thread(|| {
        fastrand::seed(1);
        go!(|| fastrand::u64(..)).join().unwrap()
    });
    assert_eq!(drawn, fastrand::Rng::with_seed(1).u64(..));
}

/// Notes the span of each event.
struct Spans(Arc<Mutex<Vec<Option<&'static str>>>>);

impl Layer<tracing_subscriber::Registry> for Spans {
    fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, tracing_subscriber::Registry>) {
        let span = context.event_span(event).map(|span| span.name());
        self.0.lock().unwrap().push(span);
    }
}

/// The spans of the events that `body` makes. The subscriber is global, so each test needs a process.
fn spans_of_events(body: impl FnOnce()) -> Vec<Option<&'static str>> {
    let spans = Arc::default();
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(Spans(Arc::clone(&spans))))
        .unwrap();
    body();
    spans.lock().unwrap().clone()
}

#[test]
fn tracing_works_with_explicit_parents_and_with_scopes_that_do_not_wait() {
    passes_in_child(&[], || {
        let mut steps = 0;
        let step = |_| {
            let span = tracing::info_span!("request");
            span.in_scope(|| tracing::info!("inside"));
            gmp::yield_now();
            tracing::info!(parent: &span, "after a wait");
            tracing::info!("outside");
        };
        let spans = spans_of_events(|| steps = between_yields(step) as usize);
        assert_eq!((spans.len(), spans.iter().flatten().count()), (3 * steps, 2 * steps));
    });
}

#[test]
fn tracing_gives_a_span_that_is_entered_across_a_wait_to_other_goroutines() {
    passes_in_child(&[], || {
        let wait = || go!(|| tracing::info!("unrelated")).join().unwrap();
        let spans =
            spans_of_events(|| on_one_thread(|| pinned(|| tracing::info_span!("mine").in_scope(wait))));
        assert_eq!(spans, [Some("mine")]);
    });
}

#[test]
fn log_delivers_every_record() {
    struct Counter(AtomicU64);
    impl log::Log for Counter {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            self.0.fetch_add(record.args().to_string().starts_with("step of ").into(), Relaxed);
        }
        fn flush(&self) {}
    }
    static COUNTER: Counter = Counter(AtomicU64::new(0));
    log::set_logger(&COUNTER).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    assert_eq!(between_yields(|index| log::info!("step of {index}")), COUNTER.0.load(Relaxed));
}

#[test]
fn parking_lot_locks_work_between_waits() {
    let (mutex, rwlock) = (parking_lot::Mutex::new(0), parking_lot::RwLock::new(0));
    let steps = between_yields(|_| {
        *mutex.lock() += 1;
        *rwlock.write() += 1;
    });
    assert_eq!((mutex.into_inner(), rwlock.into_inner()), (steps, steps));
}

#[test]
fn parking_lot_reentrant_mutex_admits_every_goroutine_of_the_thread() {
    let mutex = parking_lot::ReentrantMutex::new(());
    let intrudes = || gmp::scope(|scope| scope.spawn(|| mutex.try_lock().is_some()).join().unwrap());
    let while_locked = || (mutex.lock(), intrudes()).1;
    assert!(on_one_thread(|| pinned(while_locked)));
    assert!(!on_one_thread(|| lock_os_thread(while_locked)));
}

#[test]
fn rayon_works_from_goroutines_and_its_workers_can_use_channels() {
    between_yields(|index| {
        let sum = || (0..100).into_par_iter().map(|n| n * index).sum::<usize>();
        assert_eq!((sum(), gmp::blocking(sum)), (4950 * index, 4950 * index));
    });
    let total = run(1, || {
        let (sender, receiver) = gmp::chan::bounded(0);
        rayon::spawn(move || (0..100).into_par_iter().for_each(|n| sender.send(n).unwrap()));
        receiver.iter().sum::<u32>()
    });
    assert_eq!(total, 4950);
}

#[test]
fn hash_map_is_made_filled_and_read_across_waits() {
    between_yields(|index| {
        let mut map = HashMap::new();
        for key in 0..8 {
            map.insert(key, key + index);
            gmp::yield_now();
        }
        assert!((0..8).all(|key| map[&key] == key + index));
    });
}

#[test]
fn println_keeps_lines_whole() {
    let print = || println!("steps: {}", between_yields(|index| println!("<{index} {index} {index}>")));
    let stdout = String::from_utf8(passes_in_child(&[], print).stdout).unwrap();
    let whole = |line: &&str| (0..8).any(|index| line.ends_with(&format!("<{index} {index} {index}>")));
    assert!(stdout.ends_with(&format!("steps: {}\n", stdout.lines().filter(whole).count())));
}

#[test]
fn stdout_lock_admits_every_goroutine_of_the_thread() {
    let output = passes_in_child(&[], || {
        on_one_thread(|| {
            pinned(|| {
                let _lock = std::io::stdout().lock();
                print!("mine, ");
                go!(|| print!("another's, ")).join().unwrap();
                println!("mine");
            })
        })
    });
    assert!(String::from_utf8(output.stdout).unwrap().ends_with("mine, another's, mine\n"));
}

#[test]
fn std_mpsc_works_between_goroutines_and_a_thread() {
    let (sender, receiver) = mpsc::sync_channel::<(usize, mpsc::Sender<usize>)>(0);
    let doubler =
        std::thread::spawn(move || receiver.iter().for_each(|(n, reply)| reply.send(2 * n).unwrap()));
    between_yields(|index| {
        let (reply, replied) = mpsc::channel();
        sender.send((index, reply)).unwrap();
        assert_eq!(replied.recv(), Ok(2 * index));
    });
    drop(sender);
    doubler.join().unwrap();
}
