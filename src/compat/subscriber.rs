//! A `tracing` subscriber whose current span follows the goroutine.
//!
//! tracing-subscriber keeps three things for each thread: the entered spans, the filters' verdict between `enabled`
//! and the span or event that follows, and a shard of span storage, of which there can be only 4,096. So the adapter
//! lists each goroutine's entered spans itself, and chooses whose thread-locals each call sees:
//!
//! | caller | making, filtering and closing a span | all else |
//! |---|---|---|
//! | a real thread | its own | its own |
//! | a virtual thread | the host thread's, so it takes no shard | its own |
//! | a lean goroutine | the host thread's | the host thread's |
//!
//! Nothing switches during a call on the host thread. If the call depends on the entered spans, they are entered
//! there before it and exited after it, so between calls a host thread is in no span.
//!
//! Giving each event an explicit parent instead would not do: `EnvFilter`'s span directives, and layers that call
//! `lookup_current`, see only spans that are really entered.

use gmp_core::parking::{on_host_thread, on_virtual_thread};
use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::OnceLock;
use tracing_core::dispatcher::{self, Dispatch, WeakDispatch};
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Event, Interest, LevelFilter, Metadata};

/// A `tracing` subscriber whose current span follows the goroutine, of either kind, however many there are.
///
/// Without it, tracing-subscriber panics once 4,096 virtual threads have made spans, and gives a lean goroutine the
/// spans of others. Wrap the finished subscriber, with all its layers:
///
/// ```
/// let subscriber = tracing_subscriber::fmt().finish();
/// tracing::subscriber::set_global_default(gmp::compat::Subscriber::new(subscriber))?;
///
/// #[tracing::instrument]
/// fn handle(request: u32) {
///     gmp::yield_now();
///     tracing::info!("done"); // INFO handle{request=7}: done
/// }
/// gmp::go!(handle(7)).join().unwrap();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// A new goroutine starts in no span, as a new thread does.
///
/// # What layers see
///
/// A lean goroutine's spans are entered and exited around each call to the subscriber, so their `time.busy` counts
/// only those calls. A virtual thread's are entered once, as on a thread, and again only while a filter is asked
/// about a span inside them.
///
/// `on_new_span` and `on_close` run with the thread-locals of the real thread underneath, so they wait for a lock
/// that the goroutine itself holds, such as `stdout().lock()`. For a lean goroutine, all calls run there.
#[derive(Debug)]
pub struct Subscriber<S> {
    inner: S,
    /// The dispatcher that holds this.
    dispatch: OnceLock<WeakDispatch>,
}

/// What the adapters know of one goroutine.
#[derive(Default)]
struct Goroutine {
    /// Its entered spans, outermost first, each with the address of its subscriber and a reference of its own.
    entered: RefCell<Vec<(usize, Id)>>,
    /// A host thread has said `enabled`, and the span or event has yet to follow.
    has_verdict: Cell<bool>,
}

gmp_core::goroutine_local!(static GOROUTINE: Goroutine = Goroutine::default());

thread_local! {
    /// A goroutine's call is under way on this host thread, so any further call comes from the subscriber itself.
    static IS_HOSTING: Cell<bool> = const { Cell::new(false) };
    /// The goroutine whose verdict this host thread's filters hold.
    static VERDICT_FOR: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The rows of the table above.
#[derive(Clone, Copy, PartialEq)]
enum Caller {
    /// Or the subscriber itself.
    Thread,
    VirtualThread,
    /// A virtual thread that is a real one. It lists its spans only for the sake of `lock_os_thread`.
    RealThread,
    /// Or any goroutine inside `lock_os_thread`.
    Lean,
}

impl Caller {
    /// Not inlined, so that a lean goroutine keeps no thread-local's address.
    #[inline(never)]
    fn find() -> Self {
        if on_virtual_thread() {
            Self::VirtualThread
        } else if !gmp_core::in_goroutine() || IS_HOSTING.get() {
            Self::Thread
        } else if gmp_core::parking::on_real_thread() {
            Self::RealThread
        } else {
            Self::Lean
        }
    }

    fn makes_spans_on_host(self) -> bool {
        matches!(self, Self::VirtualThread | Self::Lean)
    }
}

/// Runs its closure when dropped, also by a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

fn on_host<T>(call: impl FnOnce() -> T) -> T {
    on_host_thread(|| {
        IS_HOSTING.set(true);
        let _done = Finally(|| IS_HOSTING.set(false));
        call()
    })
}

impl<S> Subscriber<S> {
    /// Wraps `subscriber`.
    pub fn new(subscriber: S) -> Self {
        Self { inner: subscriber, dispatch: OnceLock::new() }
    }

    /// The subscriber inside.
    pub fn get_ref(&self) -> &S {
        &self.inner
    }

    fn address(&self) -> usize {
        ptr::from_ref(self).addr()
    }
}

impl<S: tracing_core::Subscriber> Subscriber<S> {
    /// Makes `call` inside the goroutine's spans, on a host thread.
    fn in_spans<T>(&self, call: impl FnOnce() -> T) -> T {
        GOROUTINE.with(|goroutine| {
            let entered = goroutine.entered.borrow();
            let own = || entered.iter().filter(|(subscriber, _)| *subscriber == self.address());
            own().for_each(|(_, span)| self.inner.enter(span));
            let _exit = Finally(|| own().rev().for_each(|(_, span)| self.inner.exit(span)));
            call()
        })
    }

    /// Makes a call that needs the entered spans, and no shard.
    fn with_spans<T>(&self, call: impl FnOnce() -> T) -> T {
        if Caller::find() == Caller::Lean { on_host(|| self.in_spans(call)) } else { call() }
    }

    /// Whether this host thread's filters hold a verdict that is not the caller's, or lack the caller's. That is so
    /// after a goroutine has waited while it computed a field's value.
    fn take_verdict_is_wrong() -> bool {
        let has_verdict = GOROUTINE.with(|goroutine| goroutine.has_verdict.take());
        VERDICT_FOR.take() != has_verdict.then(|| gmp_core::current().id())
    }

    fn is_default(&self) -> bool {
        dispatcher::get_default(|default| default.downcast_ref::<Self>().is_some_and(|it| ptr::eq(it, self)))
    }

    /// Makes `call` with this as the host thread's default dispatcher, through which a registry closes a span's
    /// parent. A virtual thread's `with_default` does not reach that thread.
    fn as_default<T>(&self, call: impl FnOnce() -> T) -> T {
        match self.dispatch.get().filter(|_| !self.is_default()).and_then(WeakDispatch::upgrade) {
            Some(dispatch) => dispatcher::with_default(&dispatch, call),
            None => call(),
        }
    }
}

impl<S: tracing_core::Subscriber> tracing_core::Subscriber for Subscriber<S> {
    fn on_register_dispatch(&self, dispatch: &Dispatch) {
        _ = self.dispatch.set(dispatch.downgrade());
        self.inner.on_register_dispatch(dispatch);
    }

    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        self.inner.register_callsite(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        self.inner.max_level_hint()
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let caller = Caller::find();
        if !(caller == Caller::Lean || metadata.is_span() && caller.makes_spans_on_host()) {
            return self.inner.enabled(metadata);
        }
        on_host(|| {
            let enabled = self.in_spans(|| self.inner.enabled(metadata));
            GOROUTINE.with(|goroutine| goroutine.has_verdict.set(enabled));
            VERDICT_FOR.set(enabled.then(|| gmp_core::current().id()));
            enabled
        })
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        let make = |attributes: &Attributes<'_>| self.inner.new_span(attributes);
        let renew_verdict = || _ = self.inner.enabled(attributes.metadata());
        match Caller::find() {
            Caller::Thread | Caller::RealThread => make(attributes),
            Caller::Lean => on_host(|| {
                self.in_spans(|| {
                    Self::take_verdict_is_wrong().then(renew_verdict);
                    make(attributes)
                })
            }),
            Caller::VirtualThread => {
                let current = self.inner.current_span();
                let parent = current.id().filter(|_| attributes.is_contextual()).cloned();
                let child = parent.map(|it| Attributes::child_of(it, attributes.metadata(), attributes.values()));
                on_host(|| {
                    Self::take_verdict_is_wrong().then(|| self.in_spans(renew_verdict));
                    make(child.as_ref().unwrap_or(attributes))
                })
            }
        }
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.with_spans(|| self.inner.record(span, values));
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        // Whoever looks at `follows` just as it closes frees its storage, and that takes a shard.
        let record = || self.inner.record_follows_from(span, follows);
        if Caller::find().makes_spans_on_host() { on_host(record) } else { record() }
    }

    fn event_enabled(&self, event: &Event<'_>) -> bool {
        // For a lean goroutine `event` asks, which saves entering its spans once more.
        Caller::find() == Caller::Lean || self.inner.event_enabled(event)
    }

    fn event(&self, event: &Event<'_>) {
        if Caller::find() != Caller::Lean {
            return self.inner.event(event);
        }
        on_host(|| {
            self.in_spans(|| {
                let enabled = !Self::take_verdict_is_wrong() || self.inner.enabled(event.metadata());
                if enabled && self.inner.event_enabled(event) {
                    self.inner.event(event);
                }
            });
        });
    }

    fn enter(&self, span: &Id) {
        let caller = Caller::find();
        if caller != Caller::Thread {
            let entry = (self.address(), self.inner.clone_span(span));
            GOROUTINE.with(|goroutine| goroutine.entered.borrow_mut().push(entry));
        }
        if caller == Caller::Lean { on_host(|| self.in_spans(|| ())) } else { self.inner.enter(span) }
    }

    fn exit(&self, span: &Id) {
        let caller = Caller::find();
        if caller != Caller::Lean {
            self.inner.exit(span);
        }
        let unlist = |goroutine: &Goroutine| {
            let mut entered = goroutine.entered.borrow_mut();
            let position = entered.iter().rposition(|entry| entry.0 == self.address() && entry.1 == *span)?;
            Some(entered.remove(position).1)
        };
        if caller != Caller::Thread
            && let Some(reference) = GOROUTINE.with(unlist)
        {
            self.try_close(reference);
        }
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.inner.clone_span(span)
    }

    fn try_close(&self, span: Id) -> bool {
        let close = || self.inner.try_close(span);
        match Caller::find() {
            Caller::Thread | Caller::RealThread => close(),
            Caller::VirtualThread => on_host(|| self.as_default(close)),
            Caller::Lean => on_host(close),
        }
    }

    fn current_span(&self) -> Current {
        self.with_spans(|| self.inner.current_span())
    }

    #[allow(unsafe_code, reason = "the trait declares it so")]
    unsafe fn downcast_raw(&self, id: TypeId) -> Option<*const ()> {
        if id == TypeId::of::<Self>() {
            return Some(ptr::from_ref(self).cast());
        }
        // SAFETY: the same request, of a part of `self`.
        unsafe { self.inner.downcast_raw(id) }
    }
}
