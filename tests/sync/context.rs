//! `Context`.

use crate::helpers::{HOUR, MOMENT};
use crate::support::{passes_in_child, process_status, run, watchdog};
use gmp::chan::{Receiver, RecvError, RecvTimeoutError, TryRecvError};
use gmp::sync::ContextError::{Canceled, DeadlineExceeded};
use gmp::sync::{Arc, Context};
use std::io;
use std::pin::pin;
use std::sync::Mutex;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

fn is_closed(done: &Receiver<()>) -> bool {
    done.try_recv() == Err(TryRecvError::Disconnected)
}

fn cause(ctx: &Context) -> String {
    ctx.cause().unwrap().to_string()
}

#[test]
fn the_background_never_ends() {
    let ctx = Context::default();
    assert!(ctx.err().is_none() && ctx.cause().is_none() && ctx.deadline().is_none());
    assert_eq!(ctx.done().recv_timeout(MOMENT), Err(RecvTimeoutError::Timeout));
}

#[test]
fn cancellation_travels_down_only() {
    let (root, _) = Context::background().with_cancel();
    let ((middle, cancel), (sibling, _)) = (root.with_cancel(), root.with_cancel());
    let (leaf, _) = middle.with_value(1).with_cancel().0.with_timeout(HOUR);
    let detached = middle.without_cancel().with_cancel().0;
    assert!(!is_closed(leaf.done()));
    cancel.cancel();
    for ended in [&middle, &leaf, &middle.with_cancel().0, &leaf.with_timeout(Duration::ZERO).0] {
        assert!(ended.err() == Some(Canceled) && is_closed(ended.done()));
        assert_eq!(ended.cause().unwrap().downcast_ref(), Some(&Canceled));
    }
    for alive in [root, sibling, detached] {
        assert!(alive.err().is_none() && !is_closed(alive.done()));
    }
}

#[test]
fn only_a_guard_cancels_on_drop() {
    let (ctx, cancel) = Context::background().with_cancel();
    drop(cancel.clone());
    let cancel = cancel.cancel_on_drop().disarm();
    assert_eq!(ctx.err(), None);
    drop(cancel.cancel_on_drop());
    assert_eq!(ctx.err(), Some(Canceled));
}

#[test]
fn a_done_channel_works_without_its_context() {
    watchdog(|| {
        let (root, cancel) = Context::background().with_cancel();
        let done = root.with_cancel().0.with_cancel().0.done().clone();
        let timed = Context::background().with_timeout(MOMENT).0.done().clone();
        let orphan = Context::background().with_cancel().0.done().clone();
        drop(root);
        assert_eq!(timed.recv(), Err(RecvError));
        assert!(!is_closed(&done) && !is_closed(&orphan));
        cancel.cancel();
        assert!(is_closed(&done));
    });
}

/// An executor that has shut down drops a task from within its waker.
#[test]
fn a_waker_may_use_and_drop_contexts() {
    struct Task(Mutex<Option<(Context, Context)>>);
    impl Wake for Task {
        fn wake(self: Arc<Self>) {
            let (parent, child) = self.0.lock().unwrap().take().unwrap();
            assert_eq!([parent.err(), child.err(), parent.with_cancel().0.err()], [Some(Canceled); 3]);
        }
    }
    watchdog(|| {
        let (ctx, cancel) = Context::background().with_cancel();
        let task = Arc::new(Task(Mutex::new(Some((ctx.clone(), ctx.with_cancel().0)))));
        let (waker, done) = (Waker::from(task.clone()), pin!(ctx.done().recv_async()));
        assert!(done.poll(&mut std::task::Context::from_waker(&waker)).is_pending());
        cancel.cancel();
        assert!(task.0.lock().unwrap().is_none());
    });
}

#[test]
fn a_timeout_of_duration_max_never_ends() {
    run(1, || {
        let root = Context::background();
        let longest = Duration::from_secs(i64::MAX as u64 / 2);
        for (ctx, cancel) in [
            root.with_timeout(Duration::MAX),
            root.with_timeout_cause(Duration::MAX, "x"),
            root.with_timeout(longest),
        ] {
            let waiter = gmp::spawn(move || (ctx.done().recv(), ctx.err()));
            gmp::sleep(MOMENT);
            assert!(!waiter.is_finished());
            cancel.cancel();
            assert_eq!(waiter.join().unwrap(), (Err(RecvError), Some(Canceled)));
        }
    });
}

#[test]
fn the_first_cause_stays() {
    let (parent, cancel_parent) = Context::background().with_cancel();
    let ((early, cancel_early), (late, cancel_late)) = (parent.with_cancel(), parent.with_cancel());
    cancel_early.cancel_with("own");
    cancel_parent.cancel_with(io::Error::other("parent's"));
    cancel_parent.cancel_with("second");
    cancel_late.cancel_with("own");
    let born_late = parent.with_cancel().0;
    assert_eq!([&early, &parent, &late, &born_late].map(cause), ["own", "parent's", "parent's", "parent's"]);
    assert!(late.cause().unwrap().is::<io::Error>());
}

#[test]
fn a_context_expires_on_the_real_clock_and_not_early() {
    run(1, || {
        let (ctx, _) = Context::background().with_timeout(MOMENT);
        assert_eq!((ctx.done().recv(), ctx.err()), (Err(RecvError), Some(DeadlineExceeded)));
        assert!(Some(Instant::now()) >= ctx.deadline());
    });
}

#[test]
fn the_nearest_value_of_a_type_wins() {
    let value = Arc::new(());
    let outer = Context::background().with_value(1_u8).with_value(value.clone());
    let inner = outer.with_cancel().0.with_value(2_u8).without_cancel();
    assert_eq!((outer.value(), inner.value(), inner.value::<u16>()), (Some(&1_u8), Some(&2_u8), None));
    drop(outer);
    assert!(Arc::ptr_eq(inner.value().unwrap(), &value));
    drop(inner);
    assert_eq!(Arc::strong_count(&value), 1);
}

#[test]
fn errors_convert_to_io_errors_that_nobody_retries() {
    let errors = [Canceled, DeadlineExceeded].map(io::Error::from);
    assert_eq!(errors.each_ref().map(io::Error::kind), [io::ErrorKind::Other, io::ErrorKind::TimedOut]);
    assert_eq!(errors[0].get_ref().unwrap().downcast_ref(), Some(&Canceled));
}

#[test]
fn a_deep_chain_needs_no_deep_stack() {
    let chain = |cancelled: bool| {
        let (root, cancel) = Context::background().with_value("root").with_cancel();
        let leaf = (0..100_000).fold(root, |ctx, depth| {
            let (child, _) = if depth % 2 == 0 { ctx.with_cancel() } else { ctx.with_timeout(HOUR) };
            assert!(depth % 3 != 0 || !is_closed(child.done()));
            child.with_value(depth)
        });
        if cancelled {
            cancel.cancel();
        }
        assert_eq!((is_closed(leaf.done()), leaf.value()), (cancelled, Some(&"root")));
    };
    run(1, || {
        for cancelled in [true, false] {
            gmp::Builder::new().stack_size(64 << 10).spawn(move || chain(cancelled)).unwrap().join().unwrap();
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn finished_children_do_not_pile_up() {
    // A sanitizer would otherwise keep what is freed.
    passes_in_child(&[("ASAN_OPTIONS", "quarantine_size_mb=0")], || {
        let (parent, _) = Context::background().with_cancel();
        let churn = |rounds| {
            for _ in 0..rounds {
                parent.with_cancel().1.cancel();
                drop(parent.with_timeout(HOUR).0.with_cancel());
                assert!(is_closed(parent.with_timeout(Duration::ZERO).0.done()));
                drop(parent.with_cancel().0.done().clone());
            }
            process_status("VmRSS")
        };
        let (before, after) = (churn(1000), churn(60_000));
        assert!(after < before + 2048, "grew from {before} KiB to {after} KiB");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn locks_and_contexts_start_no_runtime() {
    passes_in_child(&[], || {
        let before = process_status("Threads");
        let (ctx, _) = Context::background().with_timeout(MOMENT);
        assert_eq!(ctx.done().recv(), Err(RecvError));
        let lazy = gmp::sync::LazyLock::new(gmp::sync::Mutex::<()>::default);
        drop(gmp::sync::Condvar::new().wait_timeout(lazy.lock().unwrap(), MOMENT));
        assert_eq!(process_status("Threads"), before);
    });
}

#[test]
fn a_waker_that_panics_keeps_the_end_from_nobody_else() {
    struct Broken;
    impl Wake for Broken {
        fn wake(self: Arc<Self>) {
            panic!("a broken executor");
        }
    }
    run(1, || {
        let (parent, cancel) = Context::background().with_cancel();
        let ((child, _), none_left) = (parent.with_cancel(), gmp::sync::Semaphore::new(1));
        let (_taken, waker) = (none_left.acquire(), Waker::from(Arc::new(Broken)));
        let mut future = pin!(child.done().recv_async());
        assert!(future.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
        gmp::scope(|s| {
            s.spawn(|| assert_eq!(parent.done().recv(), Err(RecvError)));
            s.spawn(|| assert_eq!(none_left.acquire_context(&child, 1).err(), Some(Canceled)));
            crate::helpers::await_parked(2);
            assert_eq!(crate::helpers::panic_message(|| cancel.cancel()), "a broken executor");
        });
    });
}
