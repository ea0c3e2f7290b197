//! The deadlines of contexts, with exact times.

use crate::{HOUR, secs, timed};
use gmp::chan::{self, RecvError};
use gmp::sync::Context;
use gmp::sync::ContextError::{Canceled, DeadlineExceeded};
use gmp::{now, sleep};
use std::time::Duration;

#[gmp::test(fake_time)]
fn the_earliest_deadline_holds() {
    let soon = now() + secs(10);
    let (outer, _) = Context::background().with_timeout(HOUR);
    let (brief, cancel) = outer.with_deadline_cause(soon, "too slow");
    let (inner, _) = brief.with_timeout_cause(HOUR, "unused");
    let (leaf, _) = inner.with_cancel();
    assert_eq!((leaf.deadline(), leaf.without_cancel().deadline()), (Some(soon), None));
    gmp::select! {
        recv(leaf.done()) -> message => assert_eq!(message, Err(RecvError)),
        recv(outer.done()) -> _ => panic!("the parent ended"),
    }
    assert_eq!(now(), soon);
    cancel.cancel_with("too late");
    for ctx in [brief, inner, leaf] {
        assert_eq!(
            (ctx.err(), ctx.cause().unwrap().to_string()),
            (Some(DeadlineExceeded), "too slow".into())
        );
    }
}

#[gmp::test(fake_time)]
fn a_context_ends_at_its_deadline_and_not_before_or_again() {
    let ((expires, _), (cancelled, cancel)) =
        (Context::background().with_timeout(HOUR), Context::background().with_timeout(HOUR));
    sleep(HOUR - Duration::from_nanos(1));
    assert_eq!([expires.err(), cancelled.err()], [None, None]);
    cancel.cancel();
    sleep(Duration::from_nanos(1));
    assert_eq!([expires.err(), cancelled.err()], [Some(DeadlineExceeded), Some(Canceled)]);
}

#[gmp::test(fake_time, no_leaks)]
fn on_cancel_and_futures_hear_of_the_deadline() {
    let (sender, called) = chan::bounded(1);
    let (ctx, _) = Context::background().with_timeout(HOUR);
    let _registered = ctx.on_cancel(move || sender.send(now()).unwrap());
    assert_eq!(called.recv().ok(), ctx.deadline());

    let (ctx, _) = Context::background().with_timeout(HOUR);
    assert_eq!(timed(|| gmp::block_on(ctx.done().recv_async())), (Err(RecvError), HOUR));
}
