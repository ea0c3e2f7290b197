//! No seccomp filter makes an optional system call fatal, whether it is installed before a runtime starts or after.

use crate::support::{eventually, kernel_thread, passes_in_child, runtime};
use crate::tools::*;
use crate::util::*;
use gmp::Runtime;
use gmp::net::{TcpListener, TcpStream};
use libc::c_long;
use std::io::Write;

const KILL: u32 = libc::SECCOMP_RET_KILL_PROCESS;
const REFUSE: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// systemd's group `@resources`.
const RESOURCES: [c_long; 11] = [
    libc::SYS_ioprio_set,
    libc::SYS_mbind,
    libc::SYS_migrate_pages,
    libc::SYS_move_pages,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_set_mempolicy,
    libc::SYS_setpriority,
    libc::SYS_setrlimit,
];
const OTHER_OPTIONAL: [c_long; 7] = [
    libc::SYS_splice,
    libc::SYS_timer_create,
    libc::SYS_membarrier,
    libc::SYS_sched_getattr,
    libc::SYS_process_madvise,
    libc::SYS_pidfd_open,
    libc::SYS_faccessat,
];

/// Has `calls` end in `action`, on every thread of the process.
fn filter(calls: &[c_long], action: u32) {
    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let answer = |action| step(libc::BPF_RET | libc::BPF_K, action, 0);
    let mut program = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &call in calls {
        program.extend([step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, call as u32, 1), answer(action)]);
    }
    program.push(answer(libc::SECCOMP_RET_ALLOW));
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // SAFETY: the kernel copies the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_TSYNC);
        assert_eq!(libc::syscall(libc::SYS_seccomp, mode, flags, &program), 0);
    }
}

fn others_sleep() -> bool {
    let own = kernel_thread().to_string();
    let mut others =
        std::fs::read_dir("/proc/self/task").unwrap().flatten().filter(|it| it.file_name() != *own);
    others.all(|it| std::fs::read_to_string(it.path().join("stat")).is_ok_and(|stat| stat.contains(") S ")))
}

fn copy_in_bulk() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let pair = || (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
    let ((mut client, front), (back, mut server)) = (pair(), pair());
    let copy = gmp::spawn(move || gmp::net::copy_bidirectional(&front, &back));
    gmp::spawn(move || client.write_all(&vec![1; 4 * MIB]).unwrap());
    assert_eq!(std::io::copy(&mut server, &mut std::io::sink()).unwrap(), 4 << 20);
    drop(server);
    assert_eq!(copy.join().unwrap().unwrap(), (4 << 20, 0));
}

/// Needs stacks, timers, hand-offs from blocked and from computing threads, a bulk copy and a runtime's end.
/// With `DUMP` set it takes a dump too, which is slow.
fn exercise(runtime: Runtime) {
    let crowd = parked(&runtime, 200);
    let (gate, flag, entered) = (Gate::default(), Flag::default(), Count::default());
    let (closed, counted) = (gate.clone(), entered.clone());
    let mut stuck = spawn_many(&runtime, 6, move || (counted.bump(), closed.block()).1);
    let (lowered, counted) = (flag.clone(), entered.clone());
    stuck.extend(spawn_many(&runtime, 2, move || (counted.bump(), lowered.spin()).1));
    entered.reaches(8);
    if std::env::var_os("DUMP").is_some() {
        assert_mentions(runtime.dump(), &["goroutines [park"]);
    }
    runtime.run(|| (gmp::sleep(MS), flag.raise(), gate.open()));
    runtime.run(copy_in_bulk);
    unpark_all(&crowd);
    join_all(crowd.into_iter().chain(stuck));
}

#[test]
fn a_filter_that_kills_for_resource_calls() {
    if is_native() {
        passes_in_child(&[], || {
            filter(&RESOURCES, KILL);
            exercise(runtime(2));
        });
    }
}

#[test]
fn a_filter_that_kills_for_every_optional_call() {
    if is_native() {
        passes_in_child(&[("DUMP", "1")], || {
            filter(&[&RESOURCES[..], &OTHER_OPTIONAL].concat(), KILL);
            exercise(runtime(2));
        });
    }
}

#[test]
fn membarrier_is_denied_after_the_start() {
    for flags in ["", "seccomp=trust"].into_iter().filter(|_| is_native()) {
        passes_in_child(&[("GMP_DEBUG", flags)], || {
            let runtime = runtime(2);
            filter(&[libc::SYS_membarrier], REFUSE);
            exercise(runtime);
        });
    }
}

#[test]
fn a_filter_that_kills_is_installed_after_the_start() {
    if is_native() {
        passes_in_child(&[], || {
            let first = runtime(2);
            first.run(|| gmp::sleep(20 * MS));
            eventually("each thread has set itself up", others_sleep);
            filter(&[&RESOURCES[..], &OTHER_OPTIONAL].concat(), KILL);
            exercise(first);
            exercise(runtime(2));
        });
    }
}

/// The runtime's end starts a thread, which resumes the goroutines that signals have switched out.
#[test]
fn a_filter_that_kills_is_installed_while_goroutines_are_preempted() {
    if is_native() {
        passes_in_child(&[], || {
            let (runtime, stop, steps) = (runtime(1), Flag::default(), Count::default());
            let (stopped, counted) = (stop.clone(), steps.clone());
            spawn_many(&runtime, 4, move || (counted.bump(), stopped.spin(), counted.bump()));
            steps.reaches(4);
            filter(&[libc::SYS_timer_create, libc::SYS_timer_delete], KILL);
            drop(runtime);
            stop.raise();
            steps.reaches(8);
        });
    }
}

#[test]
fn a_filter_that_kills_is_added_to_a_containers() {
    if is_native() {
        let output = passes_in_child(&[], || {
            if crate::support::process_status("Seccomp") == 0 {
                if !replace_files(&[("/proc/1/status", "Seccomp:\t2\nSeccomp_filters:\t1\n")]) {
                    return;
                }
                filter(&[libc::SYS_mbind], REFUSE);
            }
            let runtime = runtime(2);
            runtime.run(|| gmp::sleep(20 * MS));
            filter(&[&RESOURCES[..], &OTHER_OPTIONAL].concat(), KILL);
            exercise(runtime);
        });
        if stderr(&output).contains("SKIPPED") {
            skip("it needs a mount namespace");
        }
    }
}

#[test]
fn advice_about_memory_is_refused() {
    if is_native() {
        passes_in_child(&[], || {
            let runtime = runtime(2);
            let _early = parked(&runtime, 50);
            filter(&[libc::SYS_madvise, libc::SYS_process_madvise], REFUSE);
            exercise(runtime);
        });
    }
}

#[test]
fn timer_descriptors_are_refused_before_or_after_the_start() {
    if is_native() {
        passes_in_child(&[], || {
            let first = runtime(2);
            first.run(|| gmp::sleep(MS));
            filter(&[libc::SYS_timerfd_create, libc::SYS_timerfd_settime], REFUSE);
            for runtime in [first, runtime(2)] {
                runtime.spawn(|| gmp::sleep(HOUR));
                runtime.run(|| (0..10).for_each(|_| gmp::sleep(20 * MS)));
                exercise(runtime);
            }
        });
    }
}

#[test]
fn goroutines_and_their_children_keep_the_programs_timer_slack() {
    if is_native() {
        passes_in_child(&[], || {
            // SAFETY: a call without pointers.
            unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 7_000 as libc::c_ulong) };
            let (runtime, arrived) = (runtime(2), Count::default());
            // SAFETY: as above.
            let slack = move || (arrived.meet(4), unsafe { libc::prctl(libc::PR_GET_TIMERSLACK) }).1;
            assert_eq!(join_all(spawn_many(&runtime, 4, slack)), [7_000; 4]);
        });
    }
}
