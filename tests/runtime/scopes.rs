//! Goroutines that borrow.

use crate::support::{run, runtime, watchdog};
use crate::util::*;
use std::panic::{AssertUnwindSafe, catch_unwind};

#[test]
fn children_borrow_and_mutate() {
    let mut numbers: Vec<u32> = (0..1000).collect();
    run(4, || {
        gmp::scope(|s| {
            for chunk in numbers.chunks_mut(7) {
                s.spawn(|| chunk.iter_mut().for_each(|n| (gmp::yield_now(), *n *= 2).1));
            }
        })
    });
    assert!(numbers.into_iter().eq((0..2000).step_by(2)));
}

#[test]
fn a_forgotten_handle_is_still_waited_for() {
    let mut done = false;
    run(1, || gmp::scope(|s| std::mem::forget(s.spawn(|| (gmp::sleep(20 * MS), done = true)))));
    assert!(done);
}

#[test]
fn children_of_children_are_waited_for() {
    fn chain<'scope>(s: &'scope gmp::Scope<'scope, '_>, links: &'scope Count) {
        gmp::yield_now();
        if links.bump() < 499 {
            s.spawn(|| chain(s, links));
        }
    }
    let links = Count::default();
    run(2, || gmp::scope(|s| chain(s, &links)));
    assert_eq!(links.get(), 500);
}

#[test]
fn unwanted_results_are_dropped_before_the_scope_returns() {
    run(2, || {
        for _ in 0..200 {
            let drops = Count::default();
            gmp::scope(|s| {
                for _ in 0..4 {
                    s.spawn(|| OnDrop(|| _ = (gmp::yield_now(), drops.bump())));
                }
            });
            assert_eq!(drops.get(), 4);
        }
    });
}

#[test]
fn an_unpark_does_not_end_the_wait_and_is_kept() {
    run(1, || {
        let (parent, mut done) = (gmp::current(), false);
        gmp::scope(|s| _ = s.spawn(|| (parent.unpark(), gmp::sleep(10 * MS), done = true)));
        assert!(done);
        gmp::park();
    });
}

#[test]
fn a_panic_in_the_body_waits_for_the_children_and_keeps_its_payload() {
    run(1, || {
        let mut done = false;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            gmp::scope(|s| {
                s.spawn(|| (gmp::sleep(10 * MS), done = true));
                panic!("the body");
            })
        }));
        assert_eq!((message(outcome.unwrap_err()).as_str(), done), ("the body", true));
    });
}

#[test]
fn a_childs_panic_fails_the_scope_unless_it_is_joined() {
    run(2, || {
        let unjoined = catch_unwind(|| gmp::scope(|s| _ = s.spawn(|| panic!("unjoined"))));
        assert_mentions(message(unjoined.unwrap_err()), &["scoped goroutine panicked"]);
        let joined = gmp::scope(|s| s.spawn(|| panic!("joined")).join());
        assert_eq!(message(joined.unwrap_err()), "joined");
    });
}

#[test]
fn children_run_on_the_scopes_runtime_whoever_spawns_them() {
    let (three, five) = (runtime(3), runtime(5));
    watchdog(|| {
        three.run(|| {
            gmp::scope(|s| {
                let procs_of_child = || s.spawn(gmp::procs).join().unwrap();
                assert_eq!(procs_of_child(), 3);
                assert_eq!(five.run(procs_of_child), 3);
                assert_eq!(std::thread::scope(|plain| plain.spawn(procs_of_child).join().unwrap()), 3);
            })
        })
    });
}

#[test]
fn a_builder_sets_up_a_scoped_child() {
    run(1, || {
        let depth = 12 * MIB;
        gmp::scope(|s| {
            let builder = gmp::Builder::new().name("deep".into()).stack_size(16 * MIB);
            let child = builder.spawn_scoped(s, || descend(depth, gmp::current)).unwrap();
            assert_eq!(child.join().unwrap().name(), Some("deep"));
            assert!(gmp::Builder::new().stack_size(usize::MAX).spawn_scoped(s, || ()).is_err());
        });
    });
}
