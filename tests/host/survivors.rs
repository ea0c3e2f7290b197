//! A burst gives back its stacks and their page tables, whoever outlives it.

use crate::support::{eventually, passes_in_child, process_status, runtime};
use crate::tools::*;
use crate::util::*;
use gmp::Runtime;

fn count_mappings() -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().lines().count()
}

/// One goroutine in 700 survives. The others end in `waves`, each of which the runtime gets to sweep up.
fn burst(runtime: &Runtime, count: usize, waves: usize) {
    let before = ["VmPTE", "RssAnon"].map(process_status);
    let taken = || {
        [
            process_status("VmPTE").saturating_sub(before[0]),
            process_status("RssAnon").saturating_sub(before[1]),
        ]
    };
    let mut groups: Vec<Vec<_>> = (0..=waves).map(|_| Vec::new()).collect();
    for (index, goroutine) in parked(runtime, count).into_iter().enumerate() {
        groups[if index % 700 == 0 { 0 } else { 1 + index % waves }].push(goroutine);
    }
    let peak = taken();
    for wave in groups.drain(1..) {
        let resident = taken()[1];
        unpark_all(&wave);
        join_all(wave);
        eventually("a wave's pages go back", || taken()[1] < resident - peak[1] / waves / 4);
    }
    eventually("a twentieth of the page tables stays", || taken()[0] <= peak[0] / 20);
    eventually("the memory goes back", || taken()[1] <= peak[1] / 5);
    assert!(count_mappings() < 1500, "{} mappings", count_mappings());

    // The survivors are intact, and the places between them can be used again.
    let again = parked(runtime, 2000);
    unpark_all(&again);
    unpark_all(&groups[0]);
    join_all(groups.into_iter().flatten().chain(again));
}

#[test]
fn page_tables_go_back_around_survivors() {
    for env in GUARD_KINDS.into_iter().filter(|_| is_native_with_stacks()) {
        passes_in_child(env, || {
            burst(&runtime(2), if has_flag("guards=mprotect") { 25_000 } else { 100_000 }, 1)
        });
    }
}

#[test]
fn also_when_neighbours_end_at_different_times_on_a_busy_runtime() {
    if is_native_with_stacks() {
        passes_in_child(&[], || {
            let runtime = runtime(2);
            runtime.spawn(|| Flag::default().repeat(|| gmp::sleep(5 * MS)));
            burst(&runtime, 20_000, 2);
        });
    }
}

#[test]
fn a_stack_that_has_been_mapped_afresh_has_a_guard() {
    if is_native_with_stacks() {
        let output = crate::support::in_child(&[], || {
            let runtime = runtime(1);
            let mut crowd = parked(&runtime, 2000);
            let (_survivors, tables): (Vec<_>, _) = (
                crowd.extract_if(.., |goroutine| goroutine.goroutine().id() % 100 == 0).collect(),
                process_status("VmPTE"),
            );
            unpark_all(&crowd);
            join_all(crowd);
            eventually("page tables shrink", || process_status("VmPTE") < tables / 4);
            let _others = parked(&runtime, 500);
            runtime.run(|| descend(9 * MIB, || ()));
        });
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &["stack overflow"]);
    }
}
