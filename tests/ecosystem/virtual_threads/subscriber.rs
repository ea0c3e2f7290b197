//! `compat::Subscriber`. Most tests have a process to themselves, for its global subscriber.

use crate::spans::{Log, plain_layer, sorted};
use crate::support::passes_in_child;
use crate::{crowd, each, on_goroutines, wait};
use gmp::compat::Subscriber;
use gmp::sync::Barrier;
use std::cell::Cell;
use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use tracing::span::{Attributes, Id};
use tracing::{Span, debug, debug_span, field, info, info_span};
use tracing_subscriber::filter::{EnvFilter, LevelFilter, dynamic_filter_fn};
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::{Registry, registry};

fn globally(subscriber: impl tracing::Subscriber + Send + Sync, test: impl Fn() + Sync) {
    passes_in_child(&[], || {
        tracing::subscriber::set_global_default(Subscriber::new(subscriber)).unwrap();
        on_goroutines(&test);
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
    globally(registry().with(plain_layer!(log)).with(counts.clone()), || {
        let count = crowd(10_000);
        let all_open = Barrier::new(count);
        each(count, |id| request(id, &all_open));
        let expected = (0..count).map(|id| format!("INFO request{{id={id}}}:query: answered {id}"));
        assert!(log.take_sorted() == sorted(expected));
        assert_eq!(counts.take(), [2 * count; 4]);
    });
}

#[test]
fn an_env_filters_span_directive_enables_only_the_goroutine_in_that_span() {
    let log = Log::default();
    globally(registry().with(EnvFilter::new("info,[request{id=3}]=debug")).with(plain_layer!(log)), || {
        let serve = |id| {
            let _request = info_span!("request", id).entered();
            wait();
            let _detail = debug_span!("detail").entered();
            wait();
            debug!("seen");
        };
        serve(0); // the filter misses a span whose call site another thread is just registering
        each(8, serve);
        assert_eq!(log.take(), ["DEBUG request{id=3}:detail: seen"]);
    });
}

#[test]
fn each_layer_gets_what_its_own_filter_allows_though_fields_wait() {
    let (terse, verbose) = (Log::default(), Log::default());
    let subscriber = registry()
        .with(plain_layer!(terse).with_filter(LevelFilter::INFO))
        .with(plain_layer!(verbose).with_filter(EnvFilter::new("info,[request]=debug")));
    globally(subscriber, || {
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
    globally(registry().with(plain_layer!(log)), || {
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
        let expected = ["inner: one", "two", "locked: three", "inner: four", "inner: five", "six"];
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
    globally(registry().with(plain_layer!(log)), || {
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
    let work = |_| {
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
    };
    // tracing asks the filters while a call site is being registered, or if another test's subscriber disagrees about it.
    // The adapter would then enter the parent again.
    passes_in_child(&[], || on_goroutines(|| (each(1, work), each(4, work), ()).2));
}

/// On the host's thread-locals, a field could trade an `Rc` with those of every other goroutine there.
#[test]
fn a_fields_own_code_runs_on_the_goroutines_thread_locals() {
    thread_local!(static OWNER: Cell<usize> = const { Cell::new(usize::MAX) });
    struct Owner;
    impl fmt::Debug for Owner {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            write!(f, "{}", OWNER.get())
        }
    }
    impl fmt::Display for Owner {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            fmt::Debug::fmt(self, f)
        }
    }
    impl Error for Owner {}
    let log = Log::default();
    globally(registry().with(plain_layer!(log)), || {
        each(8, |id| {
            OWNER.set(id);
            let span = info_span!("span", a = ?Owner, b = %Owner, c = &Owner as &dyn Error, d = field::Empty);
            span.record("d", field::debug(Owner)).in_scope(|| info!(e = ?Owner));
        });
        let expected = (0..8).map(|id| format!("INFO span{{a={id} b={id} c={id} d={id}}}: e={id}"));
        assert_eq!(log.take_sorted(), sorted(expected));
    });
}

#[test]
fn fields_of_every_type_print_as_they_do_without_the_adapter() {
    #[derive(Debug)]
    struct Outer(std::io::Error);
    impl fmt::Display for Outer {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("outer")
        }
    }
    impl Error for Outer {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&self.0)
        }
    }
    let speak = || {
        let error: &dyn Error = &Outer(std::io::Error::other("inner"));
        let (text, bytes, absent) = ("a \"quote\"", &b"ab"[..], None::<u8>);
        let numbers =
            info_span!("numbers", a = -1, b = u64::MAX, c = i128::MIN, d = u128::MAX, e = 0.5, f = true);
        info_span!(parent: &numbers, "rest", text, bytes, error, absent, ?text, %text, "in {}", "words")
            .in_scope(|| info!("."));
    };
    on_goroutines(|| {
        let (plain, adapted) = (Log::default(), Log::default());
        tracing::subscriber::with_default(registry().with(plain_layer!(plain)), speak);
        tracing::subscriber::with_default(Subscriber::new(registry().with(plain_layer!(adapted))), speak);
        let expected = plain.take();
        assert!(expected[0].contains("inner"), "{expected:?}");
        assert_eq!(adapted.take(), expected);
    });
}

#[test]
fn a_span_closes_although_a_goroutines_own_default_has_filtered_inside_it() {
    on_goroutines(|| {
        let counts = Counts::default();
        let subscriber = registry().with(dynamic_filter_fn(|_, _| true)).with(counts.clone());
        tracing::subscriber::with_default(Subscriber::new(subscriber), || {
            info_span!("parent").in_scope(|| drop(info_span!("child")));
        });
        let [made, .., closed] = counts.take();
        assert_eq!((made, closed), (2, 2));
    });
}

/// A layer runs on its host's thread-locals, where other goroutines would find whatever it leaves.
#[test]
fn a_layer_has_the_goroutines_handle_but_none_of_its_values_that_are_not_send() {
    gmp::goroutine_local! {
        static SHARED: Cell<u8> = Cell::new(0);
        static BOUND: std::rc::Rc<Cell<u8>> = Default::default();
    }
    struct Prying;
    impl<S: tracing::Subscriber> Layer<S> for Prying {
        fn on_new_span(&self, _: &Attributes<'_>, _: &Id, _: Context<'_, S>) {
            assert_eq!((SHARED.get(), BOUND.with(|bound| bound.get())), (1, 0));
            gmp::current().unpark();
        }
    }
    globally(registry().with(Prying), || {
        let (finished, end) = gmp::chan::bounded(0);
        drop(gmp::spawn(move || {
            SHARED.set(1);
            BOUND.with(|bound| bound.set(1));
            drop(info_span!("pried into"));
            std::thread::park();
            finished.send(()).unwrap();
        }));
        end.recv().unwrap();
    });
}
