//! `WaitGroup` and `ErrGroup`.

use crate::helpers::{MOMENT, await_parked, panic_message};
use crate::support::{in_child, run};
use gmp::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use gmp::sync::{Arc, Context, ContextError, ErrGroup, WaitGroup};
use gmp::{OnPanic, Runtime};

#[test]
fn a_wait_group_wakes_every_waiter_even_if_reused_at_once() {
    run(1, || {
        let group = WaitGroup::default();
        group.wait();
        group.clone().add(2);
        gmp::scope(|s| {
            (0..3).for_each(|_| _ = s.spawn(|| group.wait()));
            group.done();
            await_parked(3);
            group.done();
            group.add(1);
        });
        assert_eq!(format!("{group:?}"), "WaitGroup { count: 1 }");
    });
}

#[test]
fn wait_group_misuse_panics_and_changes_nothing() {
    run(1, || {
        let group = WaitGroup::new();
        assert!(panic_message(|| group.done()).contains("negative WaitGroup counter"));
        assert!(panic_message(|| group.add(-1_isize as usize)).contains("overflows"));
        group.add(1);
        assert!(panic_message(|| group.add(usize::MAX)).contains("overflows"));
        group.done();
        group.wait();
    });
}

#[test]
fn go_counts_a_task_until_its_captures_are_dropped() {
    run(2, || {
        let (group, capture) = (WaitGroup::new(), Arc::new(()));
        for n in 0..20 {
            let capture = capture.clone();
            group.go(move || {
                gmp::sleep(MOMENT);
                assert_ne!(n, 7, "one task panics, holding {capture:?}");
            });
        }
        group.wait();
        assert_eq!(Arc::strong_count(&capture), 1);
    });
}

#[test]
fn the_first_error_cancels_the_rest_and_is_reported() {
    for procs in [1, 2, 8] {
        run(procs, || {
            let (parent, _) = Context::background().with_cancel();
            let ((group, ctx), stopped) = (ErrGroup::with_context(&parent), Arc::new(AtomicUsize::new(0)));
            for _ in 0..50 {
                let (ctx, stopped) = (ctx.clone(), stopped.clone());
                group.go(move || {
                    _ = ctx.done().recv();
                    stopped.fetch_add(1, SeqCst);
                    Err("consequence")
                });
            }
            group.go(|| Err("cause"));
            assert_eq!((group.wait(), stopped.load(SeqCst)), (Err("cause"), 50));
            assert_eq!((ctx.err(), parent.err()), (Some(ContextError::Canceled), None));
        });
    }
}

#[test]
fn members_add_members_and_success_ends_the_context() {
    fn branch(group: ErrGroup<()>, depth: u32, leaves: Arc<AtomicUsize>) {
        group.clone().go(move || {
            assert_eq!(group.context().err(), None);
            match depth {
                0 => _ = leaves.fetch_add(1, SeqCst),
                _ => (0..2).for_each(|_| branch(group.clone(), depth - 1, leaves.clone())),
            }
            Ok(())
        });
    }
    run(2, || {
        let (group, leaves) = (ErrGroup::default(), Arc::new(AtomicUsize::new(0)));
        let ctx = group.context().clone();
        branch(group.clone(), 6, leaves.clone());
        assert_eq!((group.wait(), leaves.load(SeqCst)), (Ok(()), 64));
        assert_eq!(ctx.err(), Some(ContextError::Canceled));
    });
}

#[test]
fn the_limit_is_reached_and_kept() {
    run(2, || {
        let (group, (release, released)) = (ErrGroup::new().with_limit(3), gmp::chan::bounded::<()>(0));
        let running = Arc::new(AtomicUsize::new(0));
        let task = || {
            let (running, released) = (running.clone(), released.clone());
            move || {
                let others = running.fetch_add(1, SeqCst);
                _ = released.recv();
                gmp::yield_now();
                running.fetch_sub(1, SeqCst);
                if others < 3 { Ok(()) } else { Err(others) }
            }
        };
        (0..3).for_each(|_| assert!(group.try_go(task()).is_ok()));
        let Err(refused) = group.try_go(task()) else { panic!("a fourth member started") };
        drop(release);
        group.go(refused);
        (0..200).for_each(|_| group.go(task()));
        assert_eq!(group.wait(), Ok(()));
        assert!(panic_message(|| ErrGroup::<()>::new().with_limit(0)).contains("at least 1"));
    });
}

#[test]
fn a_panic_cancels_the_group_and_outranks_errors() {
    run(2, || {
        let group = ErrGroup::new().with_limit(1);
        group.go(|| panic!("broken member"));
        let ctx = group.context().clone();
        _ = ctx.done().recv();
        group.go(|| Err("consequence"));
        assert_eq!(panic_message(|| group.wait()), "broken member");
    });
}

#[test]
fn a_member_panic_obeys_the_abort_policy() {
    let output = in_child(&[], || {
        Runtime::builder().on_panic(OnPanic::Abort).build().unwrap().run(|| {
            ErrGroup::<()>::new().go(|| panic!("broken member"));
            crate::support::eventually("the member ends", || gmp::stats().goroutines == 1);
        });
    });
    assert!(!output.status.success());
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains("broken member") && !stderr.contains("never happened"), "{stderr}");
}

#[test]
fn a_member_that_never_runs_is_no_success() {
    let (tasks, members) = (WaitGroup::new(), ErrGroup::<()>::new());
    crate::support::watchdog(|| {
        let runtime = crate::support::runtime(1);
        let ((entered, has_entered), (dropped, is_dropped)) =
            (std::sync::mpsc::channel(), std::sync::mpsc::channel());
        let (late_tasks, late_members) = (tasks.clone(), members.clone());
        runtime.spawn(move || {
            entered.send(()).unwrap();
            is_dropped.recv().unwrap();
            late_tasks.go(|| ());
            late_members.go(|| Ok(()));
            entered.send(()).unwrap();
        });
        has_entered.recv().unwrap();
        drop(runtime);
        dropped.send(()).unwrap();
        has_entered.recv().unwrap();
        tasks.wait();
        assert!(panic_message(|| members.wait()).contains("before it could run"));
    });
}
