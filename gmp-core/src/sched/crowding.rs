//! Recovering from tracing-subscriber's limit on threads.
//!
//! Its span storage, sharded-slab, numbers the threads that use it, and panics on one whose number is 4,096 or more. A
//! thread-local's destructor hands that number on to a later thread, which panics too, long after the crowd has gone.
//! So the goroutine that shows a number to be bad keeps it: its fiber is *retired*, with its thread-locals never
//! destroyed or used again. There are only 4,096 such numbers, which bounds what is kept.
//!
//! The panic is seen by a hook, since any layer may catch it, and wherever gmp catches it, since the program may
//! replace the hook.

use super::context;
use crate::goroutine::panic_message;
use crate::shim::{Mutex, lock};
use std::any::Any;
use std::collections::BTreeSet;
use std::io::{self, Write};
use std::panic;
use std::sync::Once;

const OVERFLOW: &str = "Thread count overflowed the configured max count. Thread index = ";
const ADVICE: &str = "gmp: tracing-subscriber has room for only 4,096 threads, and each goroutine with a span is one. \
    Wrap the subscriber in gmp::compat::Subscriber, from the feature `tracing`.\n";

/// The bad numbers that have been seen. A panic that is passed on is seen again, on another goroutine.
static SEEN: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

/// Adds a look at each panic to the process's hook.
pub(crate) fn watch_panics() {
    static ONCE: Once = Once::new();
    if !std::thread::panicking() {
        let _unintercepted = crate::shim::Unintercepted::enter();
        ONCE.call_once(|| {
            let earlier = panic::take_hook();
            panic::set_hook(Box::new(move |panic| (earlier(panic), note_panic(panic.payload())).0));
        });
    }
}

/// For the goroutine that has panicked with this, before it ends or its poll returns.
#[cold]
pub fn note_panic(panic: &(dyn Any + Send)) {
    let number = panic_message(panic).strip_prefix(OVERFLOW).and_then(|rest| rest.split_once(','));
    let Some(number) = number.and_then(|(number, _)| number.parse().ok()) else { return };
    if context::current().goroutine().is_none() {
        return;
    }
    let mut seen = lock(&SEEN);
    let (is_first, is_new) = (seen.is_empty(), seen.insert(number));
    drop(seen);
    if is_new {
        context::current().caller().retire_fiber();
    }
    if is_first {
        _ = io::stderr().write_all(ADVICE.as_bytes());
    }
}
