//! `compat::Subscriber`, on both kinds of goroutine. Most tests have a process to themselves, for its global subscriber.

use crate::spans::{Log, plain_layer, sorted};
use crate::support::passes_in_child;
use crate::{crowd, each, on_goroutines, wait};
use gmp::compat::Subscriber;
use gmp::sync::Barrier;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use tracing::span::{Attributes, Id};
use tracing::{Span, debug, debug_span, info, info_span};
use tracing_subscriber::filter::{EnvFilter, LevelFilter};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, registry};

fn on_both_kinds(subscriber: impl tracing::Subscriber + Send + Sync, test: impl Fn() + Sync) {
    passes_in_child(&[], || {
        tracing::subscriber::set_global_default(Subscriber::new(subscriber)).unwrap();
        on_goroutines(true, &test);
        on_goroutines(false, &test);
    });
}

/// How many spans have been made, entered, exited and closed.
#[derive(Clone, Default)]
struct Counts(Arc<[AtomicUsize; 4]>);

impl Counts {
    fn take(&self) -> [usize; 4] {
        self.0.each_ref().map(|count| count.swap(0, SeqCst))
    }
}

impl<S: tracing::Subscriber> Layer<S> for Counts {
    fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
        self.0[0].fetch_add(1, SeqCst);
    }

    fn on_enter(&self, _: &Id, _: Context<'_, S>) {
        self.0[1].fetch_add(1, SeqCst);
    }

    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        self.0[2].fetch_add(1, SeqCst);
    }

    fn on_close(&self, _: Id, _: Context<'_, S>) {
        self.0[3].fetch_add(1, SeqCst);
    }
}

#[test]
fn ten_thousand_open_spans_are_all_right() {
    #[tracing::instrument(skip(all_open))]
    fn request(id: usize, all_open: &Barrier) {
        let own = Span::current();
        info_span!("query").in_scope(|| {
            all_open.wait();
            info!("answered {id}");
        });
        assert_eq!(Span::current(), own);
    }
    let (log, counts) = (Log::default(), Counts::default());
    on_both_kinds(registry().with(plain_layer!(log)).with(counts.clone()), || {
        let count = crowd(10_000);
        let all_open = Barrier::new(count);
        each(count, |id| request(id, &all_open));
        let expected = (0..count).map(|id| format!("INFO request{{id={id}}}:query: answered {id}"));
        assert!(log.take_sorted() == sorted(expected));
        let [made, entered, exited, closed] = counts.take();
        assert_eq!((made, closed, exited), (2 * count, 2 * count, entered));
        assert!(entered == made || !gmp::is_virtual_thread());
    });
}

#[test]
fn an_env_filters_span_directive_enables_only_the_goroutine_in_that_span() {
    let log = Log::default();
    on_both_kinds(
        registry().with(EnvFilter::new("info,[request{id=3}]=debug")).with(plain_layer!(log)),
        || {
            each(8, |id| {
                let _request = info_span!("request", id).entered();
                wait();
                let _detail = debug_span!("detail").entered();
                wait();
                debug!("seen");
            });
            assert_eq!(log.take(), ["DEBUG request{id=3}:detail: seen"]);
        },
    );
}

#[test]
fn each_layer_gets_what_its_own_filter_allows_though_fields_wait() {
    let (terse, verbose) = (Log::default(), Log::default());
    let subscriber = registry()
        .with(plain_layer!(terse).with_filter(LevelFilter::INFO))
        .with(plain_layer!(verbose).with_filter(EnvFilter::new("info,[request]=debug")));
    on_both_kinds(subscriber, || {
        let slowly = |id: usize| (wait(), id).1;
        let serve = |id| {
            let _request = info_span!("request", id = slowly(id)).entered();
            let _detail = debug_span!("detail", id = slowly(id)).entered();
            debug!(id = slowly(id));
            info!(id = slowly(id));
        };
        // While one thread registers a call site, tracing lets others make spans there that `EnvFilter` never sees.
        serve(0);
        assert_eq!((terse.take().len(), verbose.take().len()), (1, 2));
        each(50, serve);
        assert_eq!(
            terse.take_sorted(),
            sorted((0..50).map(|id| format!("INFO request{{id={id}}}: id={id}")))
        );
        let both = |id| {
            ["DEBUG", "INFO"].map(|level| format!("{level} request{{id={id}}}:detail{{id={id}}}: id={id}"))
        };
        assert_eq!(verbose.take_sorted(), sorted((0..50).flat_map(both)));
    });
}

#[test]
fn spans_may_be_left_out_of_order_and_by_a_panic_and_are_not_inherited() {
    let log = Log::default();
    on_both_kinds(registry().with(plain_layer!(log)), || {
        let (outer, inner) = (info_span!("outer").entered(), info_span!(parent: None, "inner").entered());
        drop(outer);
        info!("one");
        gmp::go!(|| info!("two")).join().unwrap();
        gmp::lock_os_thread(|| info_span!("locked").in_scope(|| info!("three")));
        gmp::blocking(|| info!("four"));
        std::panic::catch_unwind(|| info_span!("doomed").in_scope(|| panic!("on purpose"))).unwrap_err();
        info!("five");
        drop(inner);
        info!("six");
        let expected = ["inner: one", "two", "inner:locked: three", "inner: four", "inner: five", "six"];
        assert_eq!(log.take(), expected.map(|line| format!("INFO {line}")));
    });
}

#[test]
fn a_field_may_use_tracing_and_wait_or_panic_while_it_is_formatted() {
    struct Nosy(bool);
    impl std::fmt::Debug for Nosy {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            wait();
            assert!(self.0, "on purpose");
            f.write_str(Span::current().metadata().map_or("none", |span| span.name()))
        }
    }
    let log = Log::default();
    on_both_kinds(registry().with(plain_layer!(log)), || {
        each(8, |_| {
            std::panic::catch_unwind(|| {
                info_span!("doomed").in_scope(|| info_span!("new", bad = ?Nosy(false)))
            })
            .unwrap_err();
            info_span!("request").in_scope(|| info!(span = ?Nosy(true)));
        });
        assert_eq!(log.take(), ["INFO request: span=request"; 8]);
    });
}

#[test]
fn a_virtual_threads_own_default_closes_parents_and_sees_each_step_once() {
    on_goroutines(true, || {
        each(4, |_| {
            let log = Log::default();
            let layer = plain_layer!(log).with_span_events(FmtSpan::FULL);
            tracing::subscriber::with_default(Subscriber::new(registry().with(layer)), || {
                let child = info_span!("parent").in_scope(|| (wait(), info_span!("child")).1);
                assert!(tracing::dispatcher::get_default(|dispatch| dispatch.is::<Registry>()));
                drop(child);
            });
            let steps = ["parent: new", "parent: enter", "parent:child: new", "parent: exit"];
            let expected = steps.into_iter().chain(["parent:child: close", "parent: close"]);
            assert_eq!(log.take(), expected.map(|step| format!("INFO {step}")).collect::<Vec<_>>());
        });
    });
}
