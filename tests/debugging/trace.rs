use crate::support::{eventually, passes_in_child, run, runtime, watchdog};
use crate::util::{AWKWARD_NAME, Leash, Scratch, named, select};
use gmp::{Runtime, chan, trace};
use serde_json::Value;
use std::collections::HashMap;
use std::io::{ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::time::Duration;

fn record(name: &str, procs: usize, body: impl FnOnce() + Send) -> Vec<Value> {
    let file = Scratch::new(name);
    run(procs, || {
        let trace = trace::start(&file.0).unwrap();
        body();
        trace.finish().unwrap();
    });
    let events = file.events();
    check_shape(&events);
    events
}

fn nanos(micros: &Value) -> u64 {
    (micros.as_f64().unwrap() * 1000.0).round() as u64
}

fn span(slice: &Value) -> (u64, u64) {
    (nanos(&slice["ts"]), nanos(&slice["ts"]) + nanos(&slice["dur"]))
}

fn track_name<'a>(events: &'a [Value], event: &Value) -> &'a str {
    let names = select(events, "M", "thread_name");
    let name = names.iter().find(|name| (&name["pid"], &name["tid"]) == (&event["pid"], &event["tid"]));
    name.expect("a named track")["args"]["name"].as_str().unwrap()
}

/// The runs on one track do not overlap, and every arrow has two ends, in order.
fn check_shape(events: &[Value]) {
    let mut runs: Vec<_> = events.iter().filter(|event| event["cat"] == "run").collect();
    runs.sort_by_key(|run| (run["tid"].as_u64(), span(run)));
    for pair in runs.windows(2).filter(|pair| pair[0]["tid"] == pair[1]["tid"]) {
        assert!(span(pair[0]).1 <= span(pair[1]).0, "{} overlaps {}", pair[0], pair[1]);
    }
    // Perfetto would take a mark inside a run for the start of that run's arrows.
    for mark in events.iter().filter(|event| event["ph"] == "i") {
        let (time, on_track) = (nanos(&mark["ts"]), |run: &&&Value| run["tid"] == mark["tid"]);
        assert!(runs.iter().filter(on_track).all(|run| time <= span(run).0 || span(run).1 <= time), "{mark}");
    }
    let ends = |phase: &str| -> HashMap<_, _> {
        let ends = events.iter().filter(|event| event["ph"] == phase);
        ends.map(|event| (event["id"].as_u64().unwrap(), nanos(&event["ts"]))).collect()
    };
    let (tails, heads) = (ends("s"), ends("f"));
    assert_eq!(tails.len(), heads.len());
    assert!(tails.iter().all(|(id, sent)| *sent <= heads[id]));
}

/// For each arrow, its name and the slices that it joins.
fn arrows(events: &[Value]) -> Vec<(&str, &Value, &Value)> {
    let slice_at = |end: &Value| {
        let around = |slice: &&Value| (span(slice).0..=span(slice).1).contains(&nanos(&end["ts"]));
        events.iter().filter(|slice| slice["ph"] == "X" && slice["tid"] == end["tid"]).rfind(around).unwrap()
    };
    let head_of =
        |tail: &Value| events.iter().find(|head| head["ph"] == "f" && head["id"] == tail["id"]).unwrap();
    let tails = events.iter().filter(|event| event["ph"] == "s");
    tails.map(|tail| (tail["name"].as_str().unwrap(), slice_at(tail), slice_at(head_of(tail)))).collect()
}

fn await_parked(name: &str) {
    crate::util::group_once(name, "[chan receive");
}

#[test]
fn has_a_track_per_processor_and_a_slice_per_run() {
    let mut id = 0;
    let events = record("runs", 3, || {
        let yielder = named("yielder", || (0..20).for_each(|_| gmp::yield_now()));
        id = yielder.goroutine().id();
        yielder.join().unwrap();
        // Its last run ends a moment after its result is there.
        gmp::sleep(Duration::from_millis(20));
    });
    let tracks = select(&events, "M", "thread_name");
    for name in ["P0", "P1", "P2"] {
        assert!(tracks.iter().any(|track| track["args"]["name"] == name));
    }
    let runs = select(&events, "X", "yielder");
    assert!(runs.len() >= 21 && runs.iter().all(|run| run["args"]["goroutine"] == id));
    assert_eq!(runs.iter().filter(|run| run["args"]["end"] == "yield").count(), 20);
    assert!(runs[0]["args"]["site"].as_str().unwrap().starts_with(file!()));
}

#[test]
fn arrows_lead_from_waker_to_woken() {
    // A signal could switch the sleeper out until its time is over, and it would then never park.
    passes_in_child(&[("GMP_DEBUG", "")], check_arrows);
}

fn check_arrows() {
    let events = record("arrows", 2, || {
        let (sender, receiver) = chan::bounded(0);
        let (taken, receipts) = chan::unbounded();
        let listener = named("listener", move || receiver.iter().for_each(|()| taken.send(()).unwrap()));
        let (from_goroutine, from_thread) = (sender.clone(), sender);
        await_parked("listener");
        named("caller", move || from_goroutine.send(()).unwrap());
        receipts.recv().unwrap();
        await_parked("listener");
        std::thread::spawn(move || from_thread.send(()).unwrap());
        listener.join().unwrap();
        named("sleeper", || gmp::sleep(Duration::from_millis(100))).join().unwrap();
    });
    let arrows = arrows(&events);
    let into = |kind: &str, name: &str| -> Vec<&Value> {
        arrows
            .iter()
            .filter(|(arrow, _, to)| *arrow == kind && to["name"] == name)
            .map(|arrow| arrow.1)
            .collect()
    };
    assert_eq!(into("wake", "listener")[0]["name"], "caller");
    assert_eq!(track_name(&events, into("wake", "listener")[1]), "other threads");
    assert_eq!(track_name(&events, into("wake", "sleeper")[0]), "timers and I/O");
    assert_eq!(
        into("spawn", "caller")[0]["args"]["goroutine"],
        into("spawn", "sleeper")[0]["args"]["goroutine"]
    );
}

#[test]
fn marks_steals() {
    let events = record("steals", 2, || {
        while gmp::stats().steals < 2 {
            let child = gmp::spawn(|| ());
            while !child.is_finished() {}
        }
    });
    let steal = select(&events, "i", "steal")[0];
    assert!(["P0", "P1"].contains(&steal["args"]["from"].as_str().unwrap()));
    assert_ne!(steal["args"]["from"], track_name(&events, steal));
}

#[test]
fn marks_preemptions_and_handoffs_and_follows_a_run_off_its_processor() {
    let (leash, mut id) = (Leash::default(), 0);
    let events = record("handoffs", 1, || {
        // No signal switches out a pinned goroutine.
        let (spin, (pin, is_pinned)) = (leash.spinner(), chan::bounded(1));
        let hog = move || {
            pin.try_send(()).unwrap();
            spin()
        };
        id = named("hog", || gmp::pinned(hog)).goroutine().id();
        is_pinned.recv().unwrap();
        let is_loose = |line: &str| line.contains("\"hog\"") && line.contains("[running without a P]");
        eventually("it has lost its P", || gmp::dump().to_string().lines().any(is_loose));
        gmp::sleep(Duration::from_millis(1));
    });
    // It may have been preempted before it was pinned.
    let runs = *select(&events, "X", "hog").last_chunk::<2>().expect("two runs");
    let ends: Vec<_> = runs.iter().map(|run| run["args"]["end"].as_str().unwrap()).collect();
    assert_eq!(ends, ["handoff", "still running"]);
    assert_eq!(track_name(&events, runs[0]), "P0");
    assert!(track_name(&events, runs[1]).ends_with("without a P"));
    assert!(select(&events, "i", "preempt").iter().any(|mark| mark["args"]["goroutine"] == id));
    assert!(select(&events, "i", "handoff").iter().any(|mark| nanos(&mark["ts"]) == span(runs[0]).1));
}

#[test]
fn names_stay_text() {
    let long = "é".repeat(5000);
    let events =
        record("names", 1, || [AWKWARD_NAME, &long].iter().for_each(|name| _ = named(name, || ()).join()));
    assert!(!select(&events, "X", AWKWARD_NAME).is_empty() && !select(&events, "X", &long).is_empty());
}

#[test]
fn keeps_its_shape_under_load_and_resizing() {
    let events = record("load", 4, || {
        gmp::scope(|scope| {
            for index in 0..200 {
                scope.spawn(move || match index % 4 {
                    0 => gmp::blocking(|| std::thread::sleep(Duration::from_millis(1))),
                    1 => gmp::sleep(Duration::from_micros(index)),
                    2 => gmp::set_procs(1 + index as usize % 7).unwrap(),
                    _ => (0..10).for_each(|_| gmp::spawn(gmp::yield_now).join().unwrap()),
                });
            }
        });
    });
    assert_eq!(select(&events, "s", "spawn").len(), 700);
}

#[test]
fn a_stalled_file_loses_events_and_counts_them() {
    const YIELDS: u64 = 300_000;
    let (mut reader, writer) = std::io::pipe().unwrap();
    // The bound is per thread.
    let (runtime, mut text) = (
        Runtime::builder().procs(1).max_threads(1).time_slice(Duration::MAX).build().unwrap(),
        String::new(),
    );
    watchdog(|| {
        let trace = runtime.run(|| trace::start(format!("/dev/fd/{}", writer.as_raw_fd()))).unwrap();
        drop(writer);
        // Nobody reads the pipe yet, and the runtime must not care.
        runtime.run(|| named("yielder", || (0..YIELDS).for_each(|_| gmp::yield_now())).join()).unwrap();
        std::thread::scope(|threads| {
            threads.spawn(|| reader.read_to_string(&mut text).unwrap());
            eventually("the loss is counted", || trace.lost_events() > 0);
            trace.finish().unwrap();
        });
    });
    let events: Vec<Value> = serde_json::from_str(&text).unwrap();
    let marks = select(&events, "i", "lost events");
    let lost: u64 = marks.iter().map(|mark| mark["args"]["count"].as_u64().unwrap()).sum();
    let kept = select(&events, "X", "yielder").len() as u64;
    assert!(kept < YIELDS / 2, "{kept} runs were buffered");
    // A run is two events.
    assert!((2 * kept + lost).abs_diff(2 * YIELDS) < 100, "{kept} runs kept, {lost} events lost");
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_error_reaches_finish() {
    run(1, || {
        let trace = trace::start("/dev/full").unwrap();
        gmp::spawn(|| ()).join().unwrap();
        assert_eq!(trace.finish().unwrap_err().kind(), ErrorKind::StorageFull);
        trace::start("/dev/null").unwrap().finish().unwrap();
    });
}

#[test]
fn a_bad_path_is_named() {
    let error = run(1, || trace::start("/no/such/folder/trace.json")).unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains("/no/such/folder"), "{error}");
}

#[test]
fn a_runtime_has_one_trace_at_a_time() {
    let (first, second) = (Scratch::new("first"), Scratch::new("second"));
    run(1, || {
        let trace = trace::start(&first.0).unwrap();
        assert_eq!(trace::start(&second.0).unwrap_err().kind(), ErrorKind::AlreadyExists);
        assert!(!second.0.exists());
        named("early", || ()).join().unwrap();
        drop(trace);
        named("between", || ()).join().unwrap();
        let trace = trace::start(&second.0).unwrap();
        named("late", || ()).join().unwrap();
        trace.finish().unwrap();
    });
    let has = |file: &Scratch| {
        ["early", "between", "late"].map(|name| !select(&file.events(), "X", name).is_empty())
    };
    assert_eq!((has(&first), has(&second)), ([true, false, false], [false, false, true]));
}

#[test]
fn runtimes_are_traced_apart_and_a_trace_outlives_its_runtime() {
    watchdog(|| {
        let traced = ["one", "other"].map(|name| {
            let (runtime, file) = (runtime(1), Scratch::new(name));
            let trace = runtime.run(|| trace::start(&file.0)).unwrap();
            (name, runtime, file, trace)
        });
        for (name, runtime, file, trace) in traced {
            runtime.run(|| named(name, || ()).join()).unwrap();
            drop(runtime);
            trace.finish().unwrap();
            let seen = ["one", "other"].map(|name| !select(&file.events(), "X", name).is_empty());
            assert_eq!(seen, [name == "one", name == "other"]);
        }
    });
}

#[test]
fn waits_for_the_default_runtime_and_does_not_start_it() {
    passes_in_child(&[], || {
        let file = Scratch::new("default");
        let trace = trace::start(&file.0).unwrap();
        assert_eq!(trace::start(&file.0).unwrap_err().kind(), ErrorKind::AlreadyExists);
        Runtime::builder().install().unwrap();
        named("first", || ()).join().unwrap();
        trace.finish().unwrap();
        assert!(!select(&file.events(), "X", "first").is_empty());
    });
}
