//! What a recorder gets of the published stats.

use crate::support::{eventually, passes_in_child, runtime, watchdog};
use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Each series by its name and labels: whether it is a gauge, and its value.
type Series = BTreeMap<String, (bool, Arc<AtomicU64>)>;

#[derive(Clone, Default)]
struct Page(Arc<Mutex<Series>>);

impl Page {
    fn series(&self, key: &Key, is_gauge: bool) -> Arc<AtomicU64> {
        let labels: String =
            key.labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        let name = format!("{}{labels}", key.name());
        self.0.lock().unwrap().entry(name).or_insert((is_gauge, Arc::default())).1.clone()
    }

    fn render(&self) -> String {
        let line = |(name, (is_gauge, value)): (&String, &(bool, Arc<AtomicU64>))| match value.load(SeqCst) {
            bits if *is_gauge => format!("\n{name} {}\n", f64::from_bits(bits)),
            count => format!("\n{name} {count}\n"),
        };
        self.0.lock().unwrap().iter().map(line).collect()
    }
}

impl Recorder for Page {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key, false))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key, true))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn every_field_of_stats_is_published() {
    let stats = watchdog(|| {
        let runtime = runtime(2);
        (0..3).for_each(|_| runtime.run(|| ()));
        runtime.stats()
    });
    let recorder = Page::default();
    metrics::with_local_recorder(&recorder, || gmp::metrics::publish(&stats, &[("runtime", "a")]));
    let page = recorder.render();
    for (prefix, fields) in
        [("gmp", format!("{stats:#?}")), ("gmp_proc", format!("{:#?}", stats.per_proc[0]))]
    {
        let names = fields.lines().filter_map(|line| Some(line.strip_prefix("    ")?.split_once(": ")?.0));
        for name in names.filter(|name| !name.starts_with(' ') && *name != "per_proc") {
            assert!(page.contains(&format!("\n{prefix}_{name}")), "{name} is not in\n{page}");
        }
    }
    let count = stats.scheduling_latency.count();
    for line in [
        "gmp_spawned_total runtime=a 3",
        "gmp_proc_timers runtime=a proc=1 0",
        &format!("gmp_scheduling_latency_seconds_bucket runtime=a le=+Inf {count}"),
    ] {
        assert!(page.lines().any(|found| found == line), "{line} is not in\n{page}");
    }
}

#[test]
fn a_publisher_goes_on_while_the_runtime_is_stalled() {
    passes_in_child(&[], || {
        let page = Page::default();
        metrics::set_global_recorder(page.clone()).ok().unwrap();
        gmp::Runtime::builder().procs(1).max_threads(1).install().unwrap();
        assert!(gmp::metrics::publish_every(Duration::ZERO).is_err());
        let _publisher = gmp::metrics::publish_every(Duration::from_millis(5)).unwrap();
        gmp::spawn(|| gmp::blocking(|| std::thread::sleep(Duration::MAX)));
        eventually("the figure is published", || page.render().contains("\ngmp_goroutines 1\n"));
    });
}
