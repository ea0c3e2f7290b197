//! Hosts that lock memory, charge for address space, or allow few mappings.

use crate::support::{eventually, in_child, passes_in_child, process_status, runtime};
use crate::tools::*;
use crate::util::*;
use gmp::Runtime;
use std::hint::black_box;

const GIB: usize = 1 << 30;
/// A thread's first allocation would otherwise reserve an arena, which makes the room that is left uncertain.
const ONE_ARENA: [(&str, &str); 2] = [("MALLOC_ARENA_MAX", "1"), ("RUST_BACKTRACE", "0")];

/// False, and the test is reported as skipped, if the process may not lock that much.
fn lock_all_memory() -> bool {
    let is_privileged = std::fs::read_to_string("/proc/self/status").unwrap().lines().any(|line| {
        const CAP_IPC_LOCK: u32 = 14;
        line.strip_prefix("CapEff:\t")
            .is_some_and(|bits| u64::from_str_radix(bits, 16).unwrap() >> CAP_IPC_LOCK & 1 == 1)
    });
    // SAFETY: a call without pointers.
    let locked = is_privileged && unsafe { libc::mlockall(libc::MCL_CURRENT | libc::MCL_FUTURE) } == 0;
    if !locked {
        skip("it needs CAP_IPC_LOCK");
    }
    locked
}

/// Like [`passes_in_child`], and passes on what the child says about being skipped.
#[track_caller]
fn passes(env: &[(&str, &str)], body: impl FnOnce()) {
    if is_native_with_stacks() {
        let said = stderr(&passes_in_child(env, body));
        said.lines()
            .filter_map(|line| line.strip_prefix("SKIPPED ")?.split_once(": "))
            .for_each(|(_, why)| skip(why));
    }
}

/// Starts goroutines that park, until one cannot start. Returns those that have, and the reason.
fn spawn_until_refused(runtime: &Runtime) -> (Vec<gmp::JoinHandle<()>>, String) {
    let mut crowd = Vec::new();
    runtime.run(|| {
        loop {
            let (started, hear) = gmp::chan::bounded(1);
            let goroutine = gmp::spawn(move || (started.send(()).unwrap(), drop(started), gmp::park()).2);
            match hear.recv() {
                Ok(()) => crowd.push(goroutine),
                Err(_) => return (std::mem::take(&mut crowd), message(goroutine.join().unwrap_err())),
            }
        }
    })
}

fn can_allocate(bytes: usize) -> bool {
    black_box(Vec::<u8>::new()).try_reserve_exact(bytes).is_ok()
}

#[test]
fn after_mlockall_a_stack_takes_only_what_it_touches_and_gives_that_back() {
    passes(&[], || {
        if lock_all_memory() {
            let (runtime, arrived) = (runtime(2), Count::default());
            runtime.run(|| gmp::sleep(MS));
            let before = resident_bytes();
            let _crowd = parked(&runtime, 100);
            assert!(resident_bytes() < before + 20 * MIB, "{} MiB", (resident_bytes() - before) / MIB);

            let counted = arrived.clone();
            let deep = spawn_many(&runtime, 20, move || descend(4 * MIB, || (counted.bump(), gmp::park())));
            arrived.reaches(20);
            let smaps = std::fs::read_to_string("/proc/self/smaps_rollup").unwrap();
            let kib = |row| {
                smaps.lines().find_map(|line| line.strip_prefix(row)?.split_whitespace().next()?.parse().ok())
            };
            let unlocked = kib("Anonymous:").unwrap_or(0usize).saturating_sub(kib("Locked:").unwrap());
            assert!(unlocked < 4096, "{unlocked} KiB could be swapped out");
            unpark_all(&deep);
            join_all(deep);
            eventually("memory falls back", || resident_bytes() < before + 30 * MIB);
        }
    });
}

#[test]
fn mlockall_in_a_goroutine_and_more_goroutines_after_it() {
    passes(&[], || {
        let (runtime, before) = (runtime(2), resident_bytes());
        if runtime.run(lock_all_memory) {
            let _crowd = parked(&runtime, 100);
            // The threads' own stacks are filled, and without guard markers so are the first few goroutines'.
            assert!(resident_bytes() < before + 200 * MIB, "{} MiB", (resident_bytes() - before) / MIB);
        }
    });
}

#[test]
fn after_mlockall_stacks_leave_some_of_ulimit_l_to_the_heap() {
    passes(&ONE_ARENA, || {
        // No thread starts later, whose stack would be charged too.
        let runtime = Runtime::builder().procs(1).max_threads(1).stack_size(64 * KIB).build().unwrap();
        runtime.run(|| gmp::sleep(MS));
        set_limit(libc::RLIMIT_MEMLOCK, 8 * MIB);
        // SAFETY: calls without pointers. The first gives up the right to exceed the limit, if the process has it.
        unsafe {
            libc::setuid(65534);
            if libc::mlockall(libc::MCL_FUTURE) != 0 || !can_allocate(7 * MIB) || can_allocate(64 * MIB) {
                return skip("it needs a ulimit -l of 8 MiB");
            }
        }
        let (crowd, why) = spawn_until_refused(&runtime);
        assert_mentions(why, &["ulimit -l"]);
        assert!(crowd.len() > 40 && can_allocate(400 * KIB), "{} have started", crowd.len());
    });
}

/// As on a board whose addresses have 39 bits.
#[test]
fn stacks_leave_some_of_a_small_address_space_to_the_heap() {
    passes(&[], || {
        let map = |len| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
            // SAFETY: a new mapping, which is never used.
            Some(unsafe { libc::mmap(std::ptr::null_mut(), len, libc::PROT_NONE, flags, -1, 0) })
                .filter(|&start| start != libc::MAP_FAILED)
        };
        let runtime = Runtime::builder().procs(1).max_threads(1).stack_size(GIB).build().unwrap();
        let left = map(256 * GIB).unwrap();
        (28..48).rev().for_each(|bits| while map(1 << bits).is_some() {});
        // SAFETY: as above.
        unsafe { libc::munmap(left, 256 * GIB) };
        let (crowd, why) = spawn_until_refused(&runtime);
        assert_mentions(why, &["address space"]);
        assert!(crowd.len() > 200 && map(16 * GIB).is_some(), "{} have started", crowd.len());
    });
}

/// `ulimit -d` charges just what strict overcommit does: every writable page, touched or not.
fn charge_for_writable_pages(room: usize) {
    set_limit(libc::RLIMIT_DATA, process_status("VmData") * KIB + room);
}

#[test]
fn where_writable_pages_are_charged_thousands_start_and_each_can_go_deep() {
    passes(&ONE_ARENA, || {
        charge_for_writable_pages(GIB);
        let runtime = runtime(2);
        let crowd = parked(&runtime, 8000);
        assert_eq!(runtime.run(|| descend(6 * MIB, || (gmp::sleep(MS), 1).1)), 1);
        assert_eq!(runtime.run(|| gmp::grow(20 * MIB, || descend(19 * MIB, || 2))), 2);
        // The kernel fills a buffer that the goroutine has never touched.
        runtime.run(|| {
            let (zeroes, mut buffer) =
                (std::fs::File::open("/dev/zero").unwrap(), std::mem::MaybeUninit::<[u8; MIB]>::uninit());
            // SAFETY: the buffer has that size.
            let read = unsafe {
                libc::read(std::os::fd::AsRawFd::as_raw_fd(&zeroes), buffer.as_mut_ptr().cast(), MIB)
            };
            assert_eq!(read, MIB as isize);
        });
        assert!(runtime.dump().to_string().contains("8000"));

        let (more, why) = spawn_until_refused(&runtime);
        assert_mentions(why, &["could not start", "strict overcommit"]);
        assert!(can_allocate(100 * MIB));
        let peak = process_status("VmData");
        for group in [crowd, more] {
            unpark_all(&group);
            join_all(group);
        }
        eventually("the charge is lifted", || process_status("VmData") < peak / 3);
    });
}

#[test]
fn a_stack_that_is_committed_as_it_grows_bears_signals_and_still_overflows() {
    extern "C" fn ignore(_: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
    fn signal_at_every_depth(left: usize) {
        let frame = black_box([0u8; 200]);
        // SAFETY: calls without pointers, for a signal that is handled.
        unsafe {
            libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::syscall(libc::SYS_gettid), libc::SIGUSR1)
        };
        if left > 0 {
            signal_at_every_depth(left - 1);
        }
        black_box(&frame);
    }
    if is_native_with_stacks() {
        let output = in_child(&ONE_ARENA, || {
            charge_for_writable_pages(500 * MIB);
            handle(libc::SIGUSR1, ignore, 0, &[]);
            let runtime = runtime(1);
            let _crowd = parked(&runtime, 500);
            runtime.run(|| (signal_at_every_depth(2000), eprintln!("signalled"), descend(9 * MIB, || ())));
        });
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &["signalled", "stack overflow", "8 MiB"]);
    }
}

#[test]
fn strict_overcommit_is_seen_in_proc() {
    passes(&[], || {
        let meminfo = "CommitLimit: 3000000 kB\nCommitted_AS: 1000000 kB\n";
        if replace_files(&[("/proc/sys/vm/overcommit_memory", "2\n"), ("/proc/meminfo", meminfo)]) {
            let runtime = runtime(2);
            let _crowd = parked(&runtime, 5000);
            assert!(process_status("VmData") * KIB < GIB, "{} KiB are charged", process_status("VmData"));
        }
    });
}

#[test]
fn under_ulimit_v_stacks_leave_room_for_the_heap_and_for_threads() {
    passes(&ONE_ARENA, || {
        set_limit(libc::RLIMIT_AS, process_status("VmSize") * KIB + GIB);
        let runtime = runtime(2);
        let (crowd, why) = spawn_until_refused(&runtime);
        assert_mentions(why, &["address space"]);
        assert!(crowd.len() > 80 && can_allocate(150 * MIB), "{} have started", crowd.len());
        std::thread::spawn(|| ()).join().unwrap();
    });
}

/// Whether the tests below would come near the limit.
fn has_usual_mapping_limit() -> bool {
    let is_usual = std::fs::read_to_string("/proc/sys/vm/max_map_count").unwrap().trim() == "65530";
    if !is_usual {
        skip("vm.max_map_count has been changed");
    }
    is_usual
}

#[test]
fn without_markers_17_000_parked_goroutines_leave_mappings_for_6_000_blocked_ones() {
    if has_usual_mapping_limit() {
        passes(&[("GMP_DEBUG", "guards=mprotect")], || {
            let (runtime, gate, entered) = (runtime(2), Gate::default(), Count::default());
            let crowd = parked(&runtime, 17_000);
            runtime.set_procs(32).unwrap(); // each P starts only one thread at a time
            let (closed, counted) = (gate.clone(), entered.clone());
            let blocked =
                spawn_many(&runtime, 6000, move || gmp::blocking(|| (counted.bump(), closed.block()).1));
            while entered.get() < 6000 {
                gmp::sleep(10 * MS);
            }
            unpark_all(&crowd);
            join_all(crowd);
            gate.open();
            join_all(blocked);
        });
    }
}

#[test]
fn a_goroutine_that_has_given_up_its_guard_still_overflows() {
    if is_native_with_stacks() {
        let output = in_child(&[("GMP_DEBUG", "guards=mprotect")], || {
            if replace_files(&[("/proc/sys/vm/max_map_count", "1000\n")]) {
                let (runtime, gate, entered) = (runtime(1), Gate::default(), Count::default());
                let first = runtime.spawn(|| (gmp::park(), descend(9 * MIB, || ())));
                let _crowd = parked(&runtime, 300);
                let (closed, counted) = (gate.clone(), entered.clone());
                let _blocked =
                    spawn_many(&runtime, 100, move || gmp::blocking(|| (counted.bump(), closed.block())));
                entered.reaches(100);
                first.goroutine().unpark();
                first.join().unwrap();
            }
        });
        if stderr(&output).contains("SKIPPED") {
            return skip("it needs a mount namespace");
        }
        assert_killed_by(&output, libc::SIGABRT);
        assert_mentions(stderr(&output), &["stack overflow"]);
    }
}

#[test]
fn gvisors_claim_of_unlimited_mappings_is_not_believed() {
    if has_usual_mapping_limit() {
        passes(&[("GMP_DEBUG", "guards=mprotect")], || {
            if replace_files(&[("/proc/sys/vm/max_map_count", "2147483647\n")]) {
                let runtime = runtime(2);
                let crowd = parked(&runtime, 40_000);
                unpark_all(&crowd);
                join_all(crowd);
            }
        });
    }
}

#[test]
fn guards_leave_room_beside_a_programs_own_mappings() {
    if has_usual_mapping_limit() {
        passes(&[("GMP_DEBUG", "guards=mprotect")], || {
            for index in 0..40_000 {
                let (access, flags) =
                    ([libc::PROT_NONE, libc::PROT_READ][index % 2], libc::MAP_PRIVATE | libc::MAP_ANON);
                // SAFETY: a new mapping, which is never used. Its neighbours differ, so none are merged.
                let start = unsafe { libc::mmap(std::ptr::null_mut(), 1, access, flags, -1, 0) };
                assert_ne!(start, libc::MAP_FAILED);
            }
            let runtime = runtime(2);
            let crowd = parked(&runtime, 17_000);
            unpark_all(&crowd);
            join_all(crowd);
        });
    }
}
