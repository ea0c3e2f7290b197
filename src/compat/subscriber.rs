//! A `tracing` subscriber for any number of goroutines.
//!
//! tracing-subscriber keeps a shard of span storage for each thread that makes or closes a span, and there can be only
//! 4,096 shards. So a goroutine's calls that make, filter or close a span run with the thread-locals of its *host*, the
//! real thread underneath. All other calls, and all calls of a real thread, run where they are.
//!
//! Filters keep two more things for each thread: the entered spans, and their verdict between `enabled` and the span that
//! follows. So the adapter lists each goroutine's entered spans, and enters them on the host while a filter is asked.
//! Nothing switches during a call on the host, and between calls a host is in no span.
//!
//! A call on the host is sound for the same reason as a call on a scoped thread: only what is `Send` goes there or comes
//! back. [`on_host`] demands that, and [`fields`] copies the values that are not.

mod fields;

use fields::CopiedFields;
use gmp_core::parking::{caller_id, on_host_thread, on_virtual_thread};
use std::any::TypeId;
use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::OnceLock;
use tracing_core::dispatcher::{self, Dispatch, WeakDispatch};
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Event, Interest, LevelFilter, Metadata};

/// A `tracing` subscriber for any number of goroutines.
///
/// Without it, tracing-subscriber panics once 4,096 goroutines have spans. Wrap the finished subscriber, with all its
/// layers:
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
/// A goroutine's spans are entered once, as on a thread, and again while a filter is asked about a span inside them.
///
/// `on_new_span` and `on_close` run with the thread-locals of the real thread underneath, so they wait for a lock
/// that the goroutine itself holds, such as `stdout().lock()`. They see only those of its goroutine-locals that are
/// `Send`. A new span's fields are formatted before that, on the
/// goroutine's own thread-locals. So `on_new_span` gets the text of a `?` or `%` field, and a copy of an error that
/// prints alike and cannot be downcast.
///
/// The subscriber must be `Sync`, as every dispatcher's is:
///
/// ```compile_fail,E0277
/// use tracing_subscriber::layer::{Layer, SubscriberExt};
///
/// struct Unshared(std::rc::Rc<u8>);
/// impl<S: tracing::Subscriber> Layer<S> for Unshared {}
///
/// let subscriber = tracing_subscriber::fmt().finish().with(Unshared(0.into()));
/// let _: &dyn tracing::Subscriber = &gmp::compat::Subscriber::new(subscriber);
/// ```
#[derive(Debug)]
pub struct Subscriber<S> {
    inner: S,
    /// The dispatcher that holds this.
    dispatch: OnceLock<WeakDispatch>,
}

thread_local! {
    /// A goroutine's entered spans, outermost first, each with the address of its subscriber.
    static ENTERED: RefCell<Vec<(usize, Id)>> = const { RefCell::new(Vec::new()) };
    /// Whether a host has told this goroutine `enabled`, and the span has yet to follow.
    static HAS_VERDICT: Cell<bool> = const { Cell::new(false) };
    /// The goroutine whose verdict this host's filters hold.
    static VERDICT_FOR: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Runs its closure when dropped, also by a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Makes `call` with the thread-locals of the real thread underneath.
#[allow(unsafe_code, unused_unsafe)]
fn on_host<T: Send>(call: impl FnOnce() -> T + Send) -> T {
    // SAFETY: `call` and its result are `Send`, so nothing that is bound to one set of thread-locals reaches the other.
    unsafe { on_host_thread(call) }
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

impl<S: tracing_core::Subscriber + Sync> Subscriber<S> {
    /// The spans of this subscriber that the calling goroutine is in.
    fn entered(&self) -> Vec<Id> {
        let own = |(subscriber, span): &(usize, Id)| (*subscriber == self.address()).then(|| span.clone());
        ENTERED.try_with(|entered| entered.borrow().iter().filter_map(own).collect()).unwrap_or_default()
    }

    /// Asks the filters of a host about a span inside `entered`.
    fn enabled_inside(&self, entered: &[Id], metadata: &Metadata<'_>) -> bool {
        self.as_default(|| {
            entered.iter().for_each(|span| self.inner.enter(span));
            let _exit = Finally(|| entered.iter().rev().for_each(|span| self.inner.exit(span)));
            self.inner.enabled(metadata)
        })
    }

    fn is_default(&self) -> bool {
        dispatcher::get_default(|default| default.downcast_ref::<Self>().is_some_and(|it| ptr::eq(it, self)))
    }

    /// Makes `call` with this as the host's default dispatcher, through which a registry lets go of a span when it
    /// exits that span or closes its child. A goroutine's `with_default` does not reach the host.
    fn as_default<T>(&self, call: impl FnOnce() -> T) -> T {
        match self.dispatch.get().filter(|_| !self.is_default()).and_then(WeakDispatch::upgrade) {
            Some(dispatch) => dispatcher::with_default(&dispatch, call),
            None => call(),
        }
    }
}

impl<S: tracing_core::Subscriber + Sync> tracing_core::Subscriber for Subscriber<S> {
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
        if !(metadata.is_span() && on_virtual_thread()) {
            return self.inner.enabled(metadata);
        }
        let (caller, entered) = (caller_id(), self.entered());
        let enabled = on_host(|| {
            let enabled = self.enabled_inside(&entered, metadata);
            VERDICT_FOR.set(enabled.then_some(caller));
            enabled
        });
        HAS_VERDICT.set(enabled);
        enabled
    }

    fn new_span(&self, attributes: &Attributes<'_>) -> Id {
        if !on_virtual_thread() {
            return self.inner.new_span(attributes);
        }
        let (metadata, verdict_for) = (attributes.metadata(), HAS_VERDICT.take().then(caller_id));
        let (fields, entered, is_root) = (CopiedFields::of(attributes), self.entered(), attributes.is_root());
        let parent = match attributes.is_contextual() {
            true => self.inner.current_span().id().cloned(),
            false => attributes.parent().cloned(),
        };
        on_host(|| {
            // The filters hold another verdict if the goroutine has been switched out since it asked them.
            if VERDICT_FOR.take() != verdict_for {
                self.enabled_inside(&entered, metadata);
            }
            let values = fields.values();
            let values = metadata.fields().value_set_all(&values);
            self.inner.new_span(&match parent {
                Some(parent) => Attributes::child_of(parent, metadata, &values),
                None if is_root => Attributes::new_root(metadata, &values),
                None => Attributes::new(metadata, &values),
            })
        })
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.inner.record(span, values);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        // Whoever looks at `follows` just as it closes frees its storage, and that takes a shard.
        let record = || self.inner.record_follows_from(span, follows);
        if on_virtual_thread() { on_host(record) } else { record() }
    }

    fn event_enabled(&self, event: &Event<'_>) -> bool {
        self.inner.event_enabled(event)
    }

    fn event(&self, event: &Event<'_>) {
        self.inner.event(event);
    }

    fn enter(&self, span: &Id) {
        if on_virtual_thread() {
            _ = ENTERED.try_with(|entered| entered.borrow_mut().push((self.address(), span.clone())));
        }
        self.inner.enter(span);
    }

    fn exit(&self, span: &Id) {
        if on_virtual_thread() {
            _ = ENTERED.try_with(|entered| {
                let mut entered = entered.borrow_mut();
                let position = entered.iter().rposition(|entry| entry.0 == self.address() && entry.1 == *span);
                position.map(|position| entered.remove(position))
            });
        }
        self.inner.exit(span);
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.inner.clone_span(span)
    }

    fn try_close(&self, span: Id) -> bool {
        let close = || self.inner.try_close(span);
        if on_virtual_thread() { on_host(|| self.as_default(close)) } else { close() }
    }

    fn current_span(&self) -> Current {
        self.inner.current_span()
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
