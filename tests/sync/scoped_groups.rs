//! `ErrGroup::scope` and `WaitGroup::wait_timeout`.

use crate::helpers::{MOMENT, panic_message};
use crate::support::{in_child, run, watchdog};
use gmp::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use gmp::sync::{Context, ErrGroup, WaitGroup};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

#[test]
fn members_borrow_and_the_first_error_cancels_the_rest() {
    let check = || {
        let (mut stopped, text) = ([false; 3], String::from("disk full"));
        let result = ErrGroup::scope(&Context::background(), |group| {
            for stopped in &mut stopped {
                group.go(|| {
                    *stopped = group.context().done().recv().is_err();
                    Err("told to stop")
                });
            }
            group.go(|| {
                group.go(|| Err(text.as_str()));
                Ok(())
            });
        });
        assert_eq!((result, stopped), (Err("disk full"), [true; 3]));
    };
    run(2, check);
    watchdog(check);
}

#[test]
fn a_limit_holds_and_the_body_gives_the_value() {
    run(2, || {
        let (running, most) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let result = ErrGroup::<()>::scope(&Context::background(), |group| {
            group.set_limit(2);
            for _ in 0..10 {
                group.go(|| {
                    most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                    gmp::sleep(MOMENT);
                    running.fetch_sub(1, SeqCst);
                    Ok(())
                });
            }
            group.context().clone()
        });
        assert!(result.unwrap().err().is_some() && most.into_inner() <= 2);
    });
}

#[test]
fn a_panic_comes_out_only_after_every_member_has_ended() {
    run(2, || {
        for in_body in [true, false] {
            let mut ended = false;
            let message = panic_message(|| {
                ErrGroup::<()>::scope(&Context::background(), |group| {
                    group.go(|| {
                        _ = group.context().done().recv();
                        gmp::sleep(MOMENT);
                        ended = true;
                        Ok(())
                    });
                    if in_body { panic!("broken") } else { group.go(|| panic!("broken")) }
                })
            });
            assert_eq!((message.as_str(), ended), ("broken", true));
        }
    });
}

/// A wait that is left open makes the next one panic, as a bug in gmp might.
#[test]
fn a_panic_in_its_wait_aborts_rather_than_frees_what_members_borrow() {
    let output = in_child(&[], || {
        let mut open = None;
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            ErrGroup::<()>::scope(&Context::background(), |group| {
                group.go(|| group.context().done().recv().map_err(drop));
                open = Some(gmp_core::parking::Wait::new());
            })
        }));
    });
    let status = output.status.signal().or(output.status.code().map(|code| code - 128));
    assert_eq!(status, Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&output.stderr).contains("still in use"));
}

#[test]
fn a_timed_wait_for_a_group_says_whether_it_finished() {
    let check = || {
        let (group, (tx, rx)) = (WaitGroup::new(), gmp::chan::bounded::<()>(0));
        assert!(group.wait_timeout(Duration::ZERO));
        group.go(move || _ = rx.recv());
        let start = Instant::now();
        assert!(!group.wait_timeout(MOMENT) && start.elapsed() >= MOMENT);
        drop(tx);
        assert!(group.wait_timeout(Duration::MAX));
    };
    run(2, check);
    watchdog(check);
}
