//! `Context::on_cancel`.

use crate::helpers::{HOUR, MOMENT};
use crate::support::{eventually, run, runtime, watchdog};
use gmp::chan::{Receiver, RecvError, TryRecvError, unbounded};
use gmp::sync::{Context, ContextError, OnCancel};

/// The receiver gets what the function saw of the context, or is disconnected if the function is dropped.
fn watch(context: &Context) -> (OnCancel, Receiver<bool>) {
    let (tx, rx) = unbounded();
    (context.on_cancel(move || tx.send(gmp::in_goroutine()).unwrap()), rx)
}

#[test]
fn it_runs_once_in_a_goroutine_and_needs_none_until_then() {
    run(2, || {
        let (context, cancel) = Context::background().with_cancel();
        let (handle, ran) = watch(&context);
        assert_eq!((gmp::stats().goroutines, ran.try_recv()), (1, Err(TryRecvError::Empty)));
        cancel.cancel();
        cancel.cancel();
        assert!(!handle.stop());
        assert_eq!(ran.iter().collect::<Vec<_>>(), [true]);
        assert_eq!(watch(&context).1.iter().collect::<Vec<_>>(), [true]);
    });
}

#[test]
fn it_runs_at_a_deadline_that_nobody_else_watches() {
    let check = || {
        let (parent, _) = Context::background().with_timeout(MOMENT);
        let (child, _) = parent.with_cancel();
        assert_eq!(watch(&child).1.recv(), Ok(true));
        assert_eq!(child.err(), Some(ContextError::DeadlineExceeded));
    };
    run(2, check);
    watchdog(check);
}

#[test]
fn stopping_drops_the_function_and_leaves_no_goroutine() {
    run(2, || {
        for (context, cancel) in
            [Context::background().with_cancel(), Context::background().with_timeout(HOUR)]
        {
            let (handle, ran) = watch(&context);
            assert!(handle.stop());
            eventually("no goroutine is left", || gmp::stats().goroutines == 1);
            cancel.cancel();
            assert_eq!(ran.recv(), Err(RecvError));
        }
        assert!(watch(&Context::background()).0.stop());
    });
}

#[test]
fn it_outlives_its_handle_and_its_context_while_an_ancestor_can_end() {
    run(2, || {
        for cancels in [true, false] {
            let (root, cancel) = Context::background().with_cancel();
            let leaf = root.with_cancel().0.with_cancel().0;
            let (_, ran) = watch(&leaf);
            drop((leaf, root));
            assert_eq!(ran.try_recv(), Err(TryRecvError::Empty));
            if cancels {
                cancel.cancel()
            } else {
                drop(cancel)
            }
            assert_eq!(ran.recv().is_ok(), cancels);
        }
    });
}

#[test]
fn it_runs_on_the_runtime_that_registered_it() {
    watchdog(|| {
        let (runtime, (context, cancel), (tx, rx)) =
            (runtime(7), Context::background().with_cancel(), unbounded());
        runtime.run(|| context.on_cancel(move || tx.send(gmp::procs()).unwrap()));
        cancel.cancel();
        assert_eq!(rx.recv(), Ok(7));
    });
}

#[test]
fn a_race_between_stop_and_cancel_has_one_winner() {
    run(2, || {
        for _ in 0..2000 {
            let (context, cancel) = Context::background().with_cancel();
            let (handle, ran) = watch(&context);
            gmp::spawn(move || cancel.cancel());
            gmp::yield_now();
            assert_ne!(handle.stop(), ran.recv().is_ok());
        }
    });
}
