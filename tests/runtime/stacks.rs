//! Stacks grow, and give their memory back.

use crate::support::{eventually, passes_in_child, process_status, run, runtime};
use crate::util::*;
use gmp::{Builder, Runtime, go};
use std::backtrace::Backtrace;
use std::hint::black_box;
use std::sync::OnceLock;

/// Recurses through `kib` KiB, asking for room at every step.
fn descend_growing(kib: usize, bottom: &dyn Fn()) {
    let frame = [kib; KIB / size_of::<usize>()];
    black_box(&frame);
    if kib == 0 {
        bottom()
    } else {
        gmp::grow(64 * KIB, || descend_growing(kib - 1, bottom))
    }
    assert_eq!(black_box(&frame)[0], kib);
}

#[test]
fn six_mib_fit_by_default() {
    for env in GUARD_KINDS {
        passes_in_child(env, || assert_eq!(run(2, || descend(6 * MIB, || (gmp::sleep(MS), 1).1)), 1));
    }
}

#[test]
fn two_hundred_mib_fit_with_grow_and_are_given_back() {
    for env in GUARD_KINDS {
        passes_in_child(env, || {
            let (runtime, before) = (runtime(2), resident_bytes());
            runtime.run(|| {
                descend_growing(200 * KIB, &|| {
                    gmp::sleep(MS);
                    assert!(resident_bytes() > before + 190 * MIB);
                })
            });
            eventually("memory falls back", || resident_bytes() < before + 20 * MIB);
        });
    }
}

#[test]
fn grow_gives_all_that_was_asked_for() {
    let body = || {
        for bytes in [0, 60 * KIB, 4 * MIB - 8 * KIB, 4 * MIB, 20 * MIB] {
            assert_eq!(gmp::grow(bytes, || descend(bytes, || bytes)), bytes);
        }
    };
    run(1, || Builder::new().stack_size(64 * KIB).spawn(body).unwrap().join().unwrap());
    std::thread::Builder::new().stack_size(128 * KIB).spawn(body).unwrap().join().unwrap();
}

#[test]
fn grow_changes_stack_only_if_it_must() {
    #[inline(never)]
    fn here() -> usize {
        let local = 0u8;
        std::ptr::from_ref(black_box(&local)).addr()
    }
    let stays = |bytes| here().abs_diff(gmp::grow(bytes, here)) < 8 * KIB;
    run(1, || {
        assert!(stays(7 * MIB) && !stays(9 * MIB));
        gmp::grow(32 * MIB, || assert!(stays(30 * MIB)));
        assert!(stays(7 * MIB) && !stays(9 * MIB));
    });
    assert!(stays(64 * KIB) && !stays(64 * MIB));
}

#[test]
fn an_impossible_grow_panics_with_the_cause() {
    let outcome = run(1, || go!(gmp::grow(usize::MAX, || ())).join());
    assert_mentions(message(outcome.unwrap_err()), &["cannot grow the stack"]);
}

#[test]
fn sizes_from_the_least_to_the_most() {
    run(1, || {
        for (size, depth) in [(0, 40 * KIB), (1, 40 * KIB), (100_001, 90_000), (1 << 30, 20 * MIB)] {
            let child = Builder::new().stack_size(size).spawn(move || descend(depth, || depth));
            assert_eq!(child.unwrap().join().unwrap(), depth);
        }
    });
}

#[test]
fn the_smallest_stack_has_room_for_the_runtimes_own_calls() {
    let runtime = Runtime::builder().procs(2).stack_size(1).build().unwrap();
    let children = crate::support::watchdog(|| {
        runtime.run(|| {
            descend(16 * KIB, || join_all((0..5000).map(|_| go!(gmp::sleep(MS))).collect::<Vec<_>>()))
        })
    });
    assert_eq!(children.len(), 5000);
}

/// Has 50 goroutines go 2 MiB deep at once and then do `afterwards`. Memory must fall back.
fn burst(runtime: &Runtime, afterwards: fn()) {
    static BEFORE_ANY: OnceLock<usize> = OnceLock::new();
    let (before, arrived) = (*BEFORE_ANY.get_or_init(resident_bytes), Count::default());
    let counted = arrived.clone();
    let deep = spawn_many(runtime, 50, move || {
        descend(8 * KIB, || {
            descend(2 * MIB, || (counted.bump(), gmp::park()));
            afterwards();
        })
    });
    arrived.reaches(50);
    assert!(resident_bytes() > before + 90 * MIB);
    unpark_all(&deep);
    eventually("memory falls back", || resident_bytes() < before + 15 * MIB);
    unpark_all(&deep);
    join_all(deep);
}

#[test]
fn memory_falls_back_after_a_deep_burst() {
    for env in GUARD_KINDS {
        passes_in_child(env, || burst(&runtime(2), || ()));
    }
}

#[test]
fn memory_falls_back_while_the_goroutines_stay_parked() {
    for env in GUARD_KINDS {
        passes_in_child(env, || {
            let runtime = runtime(2);
            burst(&runtime, gmp::park);
            burst(&runtime, || gmp::park_timeout(HOUR));
            burst(&runtime, || gmp::grow(16 * MIB, || (descend(MIB, || ()), gmp::park()).1));
        });
    }
}

#[test]
fn memory_falls_back_on_a_runtime_that_never_rests() {
    passes_in_child(&[], || {
        let runtime = runtime(2);
        runtime.spawn(|| Flag::default().repeat(|| go!(gmp::sleep(MS)).join().unwrap()));
        burst(&runtime, || ());
        burst(&runtime, gmp::park);
    });
}

#[test]
fn page_tables_are_given_back_too() {
    passes_in_child(&[], || {
        let (runtime, started, before) = (runtime(2), Count::default(), process_status("VmPTE"));
        let counted = started.clone();
        let crowd = spawn_many(&runtime, 10_000, move || (counted.bump(), gmp::park()));
        started.reaches(10_000);
        let peak = process_status("VmPTE") - before;
        unpark_all(&crowd);
        join_all(crowd);
        eventually("page tables shrink", || process_status("VmPTE") < before + peak / 10);
    });
}

#[test]
fn the_records_of_ended_goroutines_are_given_back_and_used_again() {
    passes_in_child(&[], || {
        let runtime = runtime(2);
        runtime.run(|| ());
        let before = process_status("RssAnon");
        for _ in 0..3 {
            // Each handle keeps its goroutine's record, which is 32 MB in all.
            let handles =
                runtime.run(|| (0..100_000u64).map(|number| go!(move || number)).collect::<Vec<_>>());
            assert_eq!(handles.into_iter().map(|handle| handle.join().unwrap()).sum::<u64>(), 4_999_950_000);
            eventually("the records are released", || process_status("RssAnon") < before + 16 * KIB);
        }
    });
}

#[test]
fn a_backtrace_from_a_reused_stack_has_the_users_frames_and_ends() {
    #[inline(never)]
    fn earlier_tenant() {
        black_box(descend(64 * KIB, || (gmp::yield_now(), 1).1));
    }
    #[inline(never)]
    fn users_outer_frame(room: usize) -> String {
        black_box(gmp::grow(room, users_inner_frame))
    }
    #[inline(never)]
    fn users_inner_frame() -> String {
        (0..100).for_each(|_| gmp::park_timeout(MS / 100));
        black_box(Backtrace::force_capture().to_string())
    }
    run(2, || {
        join_all([(); 8].map(|()| go!(earlier_tenant())));
        for room in [0, 16 * MIB] {
            let trace = go!(users_outer_frame(room)).join().unwrap();
            assert_mentions(&trace, &["users_inner_frame", "users_outer_frame"]);
            assert!(!trace.contains("earlier_tenant") && trace.lines().count() < 200, "{trace}");
        }
    });
}

#[test]
fn a_goroutine_that_waits_on_another_librarys_stack_is_not_shrunk() {
    use corosensei::stack::DefaultStack;
    passes_in_child(&[], || {
        // One lies above the goroutine's own stack, and one below.
        let above = DefaultStack::new(64 * MIB).unwrap();
        let runtime = crate::support::runtime(2);
        runtime.run(move || {
            for foreign in [above, DefaultStack::new(64 * MIB).unwrap()] {
                let pattern = std::hint::black_box([0x5a_u8; 64 * KIB]);
                corosensei::on_stack(foreign, || {
                    gmp::grow(MIB, || descend(MIB / 2, || ()));
                    // The first nap lets the janitor in. After the second, another M resumes it.
                    gmp::sleep(400 * MS);
                    gmp::spawn(|| std::thread::sleep(50 * MS));
                    gmp::sleep(MS);
                });
                assert!(std::hint::black_box(&pattern).iter().all(|&byte| byte == 0x5a));
            }
        });
    });
}
