use crate::support::{eventually, passes_in_child, run, runtime, watchdog};
use crate::util::{AWKWARD_NAME, Leash, group_once, named, paragraph};
use gmp::sync::{Mutex, WaitGroup};
use gmp::{Builder, Priority, Runtime, chan, select};
use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

#[inline(never)]
fn wait_for_orders(orders: &chan::Receiver<u8>) -> u8 {
    black_box(orders.recv().unwrap_or(0))
}

#[inline(never)]
fn day_shift(orders: &chan::Receiver<u8>) -> u8 {
    black_box(wait_for_orders(orders)) + 1
}

#[inline(never)]
fn late_shift(orders: &chan::Receiver<u8>) -> u8 {
    black_box(wait_for_orders(orders)) + 2
}

/// Takes dumps until `count` goroutines are in groups that wait on a channel.
fn dump_with_receivers(count: usize) -> String {
    let mut dump = String::new();
    eventually("all are parked", || {
        dump = gmp::dump().to_string();
        let headings = dump.lines().filter(|line| line.contains("[chan receive"));
        headings.map(|line| line.split(' ').next().unwrap().parse().unwrap_or(1)).sum::<usize>() == count
    });
    dump
}

fn on_one_thread(body: impl FnOnce() + Send) {
    watchdog(|| Runtime::builder().procs(1).max_threads(1).build().unwrap().run(body));
}

/// The ids in a list such as `1, 4-9, 20-40 by 10`.
fn expand(list: &str) -> BTreeSet<u64> {
    let ids = list.split(',').flat_map(|entry| {
        let words = entry.split(|c: char| !c.is_ascii_digit());
        let numbers: Vec<u64> = words.filter_map(|word| word.parse().ok()).collect();
        (numbers[0]..=*numbers.get(1).unwrap_or(&numbers[0])).step_by(*numbers.get(2).unwrap_or(&1) as usize)
    });
    ids.collect()
}

#[test]
fn shows_id_name_site_wait_and_the_users_frames() {
    run(2, || {
        let (sender, orders) = chan::bounded(0);
        let (clerk, line) = (named("clerk", move || day_shift(&orders)), line!());
        let group = group_once("clerk", "chan receive");
        let id = clerk.goroutine().id();
        assert!(group.starts_with(&format!("goroutine {id} \"clerk\" [chan receive, ")), "{group}");
        assert!(group.contains(&format!("spawned at {}:{line}:", file!())), "{group}");
        let (inner, outer) = (group.find("wait_for_orders"), group.find("day_shift"));
        assert!(inner.is_some() && inner < outer, "{group}");
        for noise in ["coroutine", "suspend", "diagnostics", "catch_unwind", "payload", "group_once"] {
            assert!(!group.contains(noise), "{group}");
        }
        sender.send(40).unwrap();
        assert_eq!(clerk.join().unwrap(), 41);
        assert!(!gmp::dump().to_string().contains("clerk"));
    });
}

#[test]
fn says_what_each_kind_of_wait_is_for() {
    static HELD: Mutex<()> = Mutex::new(());
    run(2, || {
        let _guard = HELD.lock().unwrap();
        let (full, _receiver) = chan::bounded(0);
        let (_sender, empty) = chan::bounded::<()>(0);
        let (other, group) = (empty.clone(), WaitGroup::new());
        let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
        group.add(1);
        type Wait = Box<dyn FnOnce() + Send>;
        let waits: [(&str, Wait); 9] = [
            ("sleep", Box::new(|| gmp::sleep(HOUR))),
            ("park", Box::new(gmp::park)),
            ("park with a deadline", Box::new(|| gmp::park_timeout(HOUR))),
            ("park, holding its thread", Box::new(|| gmp::blocking(gmp::park))),
            ("chan send", Box::new(move || _ = full.send(()))),
            ("select", Box::new(move || select! { recv(empty) -> _ => (), recv(other) -> _ => () })),
            ("Mutex::lock", Box::new(|| drop(HELD.lock()))),
            ("WaitGroup::wait", Box::new(move || group.wait())),
            ("I/O read", Box::new(move || _ = listener.accept())),
        ];
        for (reason, wait) in waits {
            let waiter = named(reason, wait);
            group_once(reason, &format!("[{reason}, "));
            waiter.goroutine().unpark();
        }
    });
}

#[test]
fn a_wait_is_timed_from_its_own_start() {
    run(1, || {
        let waiter = named("waiter", || {
            let start = Instant::now();
            while start.elapsed() < Duration::from_millis(600) {}
            let parked_at = Instant::now();
            gmp::park();
            parked_at
        });
        group_once("waiter", "[park");
        gmp::sleep(Duration::from_millis(150));
        let (group, end) = (group_once("waiter", "[park"), Instant::now());
        waiter.goroutine().unpark();
        let at_most = (end - waiter.join().unwrap()).as_secs_f64();
        let shown = group.split_once("[park, ").unwrap().1.split_once(']').unwrap().0;
        let (number, unit) = shown.split_once(' ').unwrap();
        let seconds = number.parse::<f64>().unwrap() / if unit == "ms" { 1000.0 } else { 1.0 };
        assert!((0.15..at_most + 0.3).contains(&seconds), "{shown} of at most {at_most} s");
    });
}

#[test]
fn groups_by_callers_and_lists_every_id() {
    on_one_thread(|| {
        let (_sender, orders) = chan::bounded(0);
        let (mut day, mut late) = (BTreeSet::new(), BTreeSet::new());
        let mut random = fastrand::Rng::with_seed(6);
        for index in 0..900 {
            let is_late = if index < 300 { random.bool() } else { index % 3 == 0 };
            let (shift, orders) = (black_box(if is_late { late_shift } else { day_shift }), orders.clone());
            let id = gmp::spawn(move || shift(&orders)).goroutine().id();
            if is_late { &mut late } else { &mut day }.insert(id);
        }
        let dump = dump_with_receivers(900);
        assert!(dump.starts_with("901 goroutines in 3 groups\n"), "{dump}");
        for (function, ids, list) in [("day_shift", day, "list 1:"), ("late_shift", late, "list 2:")] {
            assert!(paragraph(&dump, function).unwrap().starts_with(&format!("{} goroutines", ids.len())));
            assert_eq!(expand(paragraph(&dump, list).unwrap().strip_prefix(list).unwrap()), ids);
        }
    });
}

#[test]
fn every_name_in_a_large_group_is_there() {
    run(2, || {
        let (_sender, orders) = chan::bounded(0);
        let spawn = |index| {
            let (orders, name) = (orders.clone(), format!("conn-{index}"));
            format!("{} \"{name}\"", named(&name, move || day_shift(&orders)).goroutine().id())
        };
        let entries: Vec<_> = (0..300).map(spawn).collect();
        let dump = dump_with_receivers(300);
        assert!(paragraph(&dump, "day_shift").unwrap().lines().count() < 12, "{dump}");
        entries.iter().for_each(|entry| assert!(dump.contains(entry), "{entry} in {dump}"));
    });
}

#[test]
fn a_hundred_thousand_alike_take_a_few_lines() {
    passes_in_child(&[], || {
        runtime(2).run(|| {
            let (_sender, orders) = chan::bounded(0);
            for orders in std::iter::repeat_n(orders, 100_000) {
                gmp::spawn(move || day_shift(&orders));
            }
            dump_with_receivers(100_000);
            let start = Instant::now();
            let dump = gmp::dump().to_string();
            println!("{dump}took {:?}", start.elapsed());
            assert!(dump.starts_with("100001 goroutines") && dump.contains("day_shift"), "{dump}");
            assert!(dump.len() < 10_000 || cfg!(target_os = "macos"), "{dump}");
        });
    });
}

#[test]
fn works_while_every_thread_spins_or_blocks() {
    watchdog(|| {
        let (runtime, leash) = (
            Runtime::builder().procs(1).max_threads(3).time_slice(std::time::Duration::MAX).build().unwrap(),
            Leash::default(),
        );
        let ((_a, announced), (_b, unannounced)) = (mpsc::channel::<()>(), mpsc::channel::<()>());
        let wait_for = |state: &str, id: u64| {
            let is_it = |line: &str| line.starts_with(&format!("goroutine {id} ")) && line.contains(state);
            eventually(state, || runtime.dump().to_string().lines().any(is_it));
        };
        wait_for(
            "[in blocking()]",
            runtime.spawn(move || gmp::blocking(|| announced.recv())).goroutine().id(),
        );
        wait_for("[blocked in a system call]", runtime.spawn(move || unannounced.recv()).goroutine().id());
        wait_for("on gmp-m2 [running", runtime.spawn(leash.spinner()).goroutine().id());
        wait_for("[runnable, not started]", runtime.spawn(|| ()).goroutine().id());
    });
}

#[test]
fn names_the_thread_of_a_pinned_goroutine() {
    run(2, || {
        named("fixed", || gmp::pinned(gmp::park));
        assert!(group_once("fixed", "[park").contains("pinned to thread gmp-m"));
    });
}

#[test]
fn names_stay_text_and_forge_nothing() {
    run(1, || {
        named(AWKWARD_NAME, gmp::park);
        let dump = gmp::dump().to_string();
        assert!(
            dump.contains(r#""Zoë \"日本語\" नमस्ते 🦀\\\n\ngoroutine 0 [forged]\u{1b}[2J\u{0}""#),
            "{dump}"
        );
        assert!(!dump.contains("\ngoroutine 0") && !dump.contains(['\u{1b}', '\0']));
    });
}

#[test]
fn shows_an_unusual_priority() {
    run(1, || {
        Builder::new().name("urgent".into()).priority(Priority::High).spawn(gmp::park).unwrap();
        assert!(group_once("urgent", "[park").contains("priority High]"));
    });
}

#[test]
fn a_deep_stack_with_segments_is_cut_short() {
    #[inline(never)]
    fn descend(depth: u32) -> u32 {
        if depth == 0 {
            gmp::park();
            return 0;
        }
        gmp::grow(1 << 20, || black_box(descend(depth - 1)) + 1)
    }
    #[inline(never)]
    fn base_camp() -> u32 {
        black_box(descend(300)) + 1
    }
    run(2, || {
        let diver = Builder::new().name("diver".into()).stack_size(0).spawn(base_camp).unwrap();
        let group = group_once("diver", "[park");
        assert!(
            group.contains("descend") && group.contains(" frames\n") && group.contains("base_camp"),
            "{group}"
        );
        assert!(group.lines().count() < 70, "{group}");
        diver.goroutine().unpark();
        assert_eq!(diver.join().unwrap(), 301);
    });
}

#[test]
fn the_smallest_stack_can_take_a_dump() {
    passes_in_child(&[], || {
        Runtime::builder().stack_size(0).build().unwrap().run(|| {
            let (_sender, orders) = chan::bounded(0);
            named("clerk", move || day_shift(&orders));
            assert!(group_once("clerk", "chan receive").contains("day_shift"));
        });
    });
}

#[test]
fn covers_one_runtime_and_starts_none() {
    passes_in_child(&[], || {
        let (one, other) = (runtime(1), runtime(1));
        one.run(|| named("of one", gmp::park));
        other.run(|| named("of the other", gmp::park));
        let dump = one.dump().to_string();
        assert!(dump.starts_with("1 goroutine in 1 group") && dump.contains("of one"), "{dump}");
        assert_eq!(gmp::dump().to_string(), "0 goroutines in 0 groups\n");
        Runtime::builder().install().unwrap();
    });
}

#[test]
fn concurrent_dumps_lose_no_wake_up() {
    watchdog(|| {
        let (runtime, done) = (runtime(2), AtomicBool::new(false));
        std::thread::scope(|threads| {
            let dumper = || (0..40).for_each(|_| assert!(runtime.dump().to_string().contains(" in ")));
            let dumpers = [threads.spawn(dumper), threads.spawn(dumper)];
            threads.spawn(|| {
                dumpers.into_iter().for_each(|dumper| dumper.join().unwrap());
                done.store(true, SeqCst);
            });
            runtime.run(|| {
                let (first, mut last) = chan::bounded::<u64>(0);
                for _ in 0..16 {
                    let (sender, next) = chan::bounded(0);
                    let previous = std::mem::replace(&mut last, next);
                    gmp::spawn(move || previous.iter().try_for_each(|number| sender.send(number + 1)));
                }
                for number in (0..).take_while(|_| !done.load(SeqCst)) {
                    first.send(gmp::spawn(move || number).join().unwrap()).unwrap();
                    assert_eq!(last.recv(), Ok(number + 16));
                }
            });
        });
    });
}
