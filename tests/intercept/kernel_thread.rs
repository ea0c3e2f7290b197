//! A goroutine that changes its kernel thread keeps it, and nobody else inherits the change.
//!
//! Each test has a process of its own. A change that needs privileges may fail, and then still takes the thread.

use crate::support::{eventually, kernel_thread, on_real_threads, skip};
use crate::util::{MS, alone, run};
use libc::syscall;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

const NOBODY: u32 = 65534;

fn task(thread: u64) -> PathBuf {
    format!("/proc/self/task/{thread}").into()
}

/// What the kernel tells of a thread's settings.
fn state(task: &Path) -> Option<Vec<String>> {
    let read = |name| std::fs::read_to_string(task.join(name)).ok();
    let rows = ["Uid", "Gid", "Groups", "Cap", "NoNewPrivs", "Seccomp", "Cpus_allowed:"];
    let (status, stat) = (read("status")?, read("stat")?);
    let status = status.lines().filter(|line| rows.iter().any(|row| line.starts_with(row)));
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let namespace = std::fs::read_link(task.join("ns/uts")).ok()?;
    let (nice, policy) = (fields[16], fields[38]);
    Some(status.chain([nice, policy, namespace.to_str()?]).map(str::to_owned).collect())
}

fn own_state() -> Vec<String> {
    gmp::pinned(|| state(&task(kernel_thread()))).unwrap()
}

fn others_have(expected: &[String], except: u64) {
    for entry in std::fs::read_dir("/proc/self/task").unwrap().flatten() {
        if let Some(state) = state(&entry.path()).filter(|_| entry.path() != task(except)) {
            assert_eq!(state, expected, "{:?}", std::fs::read_to_string(entry.path().join("comm")));
        }
    }
}

/// Returns whether the change could be seen.
fn is_kept(name: &str, is_virtual: bool, change: fn()) -> bool {
    let (usual, is_over) = (own_state(), AtomicBool::new(false));
    let changer = || {
        change();
        let (thread, changed) = (kernel_thread(), own_state());
        gmp::scope(|scope| {
            let bystander = || {
                gmp::blocking(|| std::thread::sleep(MS));
                assert_ne!(kernel_thread(), thread, "{name}");
                assert_eq!(own_state(), usual, "{name}");
            };
            (0..3).for_each(|_| drop(scope.spawn(bystander)));
        });
        assert_eq!((kernel_thread(), &own_state()), (thread, &changed), "{name}");
        assert_eq!(std::thread::spawn(own_state).join().unwrap(), changed, "{name}: its threads inherit");
        (thread, changed != usual)
    };
    let (thread, was_seen) = gmp::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(SeqCst) {
                gmp::sleep(MS / 4)
            }
        });
        let result =
            gmp::Builder::new().virtual_thread(is_virtual).spawn_scoped(scope, changer).unwrap().join();
        is_over.store(true, SeqCst);
        result.unwrap()
    });
    eventually("its thread ends", || !task(thread).exists());
    was_seen
}

fn each_is_kept(changes: &[(&str, fn())]) {
    let play = || {
        let usual = own_state();
        let mut seen = 0;
        for (&(name, change), is_virtual) in changes.iter().flat_map(|it| [(it, true), (it, false)]) {
            seen += usize::from(is_kept(name, is_virtual, change));
        }
        let all_usual = || {
            std::fs::read_dir("/proc/self/task")
                .unwrap()
                .flatten()
                .all(|it| state(&it.path()).is_none_or(|it| it == usual))
        };
        eventually("no thread has a change", all_usual);
        if seen == 0 {
            skip("the process may make none of these changes");
        }
    };
    alone(|| crate::pthread::run_with_threads(1, play));
}

/// The calls' pointers are to live values, and they change only the calling thread.
macro_rules! changes {
    ($($call:expr),* $(,)?) => {
        // SAFETY: as above.
        each_is_kept(&[$((stringify!($call), || _ = unsafe { $call })),*])
    };
}

fn this_cpu() -> libc::cpu_set_t {
    // SAFETY: all zeros is a set.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut set);
        set
    }
}

const NO_PRIORITY: &libc::sched_param = &libc::sched_param { sched_priority: 0 };

#[test]
fn affinity() {
    changes![
        libc::sched_setaffinity(0, 128, &this_cpu()),
        gmp::pinned(|| libc::sched_setaffinity(libc::gettid(), 128, &this_cpu())),
        libc::pthread_setaffinity_np(libc::pthread_self(), 128, &this_cpu()),
        gmp::blocking(|| syscall(libc::SYS_sched_setaffinity, 0, 128, &this_cpu())),
        syscall(libc::SYS_set_mempolicy, 0, 0usize, 0usize),
    ];
}

#[test]
fn scheduling() {
    changes![
        libc::sched_setscheduler(0, libc::SCHED_BATCH, NO_PRIORITY),
        libc::sched_setparam(0, NO_PRIORITY),
        libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_BATCH, NO_PRIORITY),
        libc::pthread_setschedprio(libc::pthread_self(), 0),
        libc::nice(1),
        libc::setpriority(libc::PRIO_PROCESS, 0, libc::getpriority(libc::PRIO_PROCESS, 0) + 1),
        syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_BATCH, NO_PRIORITY),
        syscall(libc::SYS_ioprio_set, 1, 0, 2 << 13 | 7),
    ];
}

#[test]
fn namespaces() {
    changes![
        libc::unshare(libc::CLONE_NEWUTS),
        syscall(libc::SYS_unshare, libc::CLONE_FS),
        libc::setns(std::fs::File::open("/proc/self/ns/uts").unwrap().as_raw_fd(), 0),
    ];
}

#[test]
fn credentials() {
    unsafe extern "C" {
        fn capset(header: &mut [u32; 2], sets: &[u32; 6]) -> i32;
    }
    const VERSION: u32 = 0x2008_0522;
    changes![
        libc::setfsuid(NOBODY),
        libc::setfsgid(NOBODY),
        capset(&mut [VERSION, 0], &[0; 6]),
        syscall(libc::SYS_capset, &mut [VERSION, 0], &[0u32; 6]),
        syscall(libc::SYS_setuid, NOBODY),
        syscall(libc::SYS_setresgid, NOBODY, NOBODY, NOBODY),
        syscall(libc::SYS_setgroups, 1, &NOBODY),
    ];
}

#[test]
fn prctl_and_seccomp() {
    fn allow_all() -> libc::sock_fprog {
        static ALLOW: libc::sock_filter =
            libc::sock_filter { code: 6, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW };
        libc::sock_fprog { len: 1, filter: (&raw const ALLOW).cast_mut() }
    }
    changes![
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize),
        libc::prctl(libc::PR_CAPBSET_DROP, 0usize),
        libc::prctl(libc::PR_SET_SECCOMP, 2usize, &allow_all()),
        syscall(libc::SYS_prctl, libc::PR_SET_TIMERSLACK, 1000usize),
        syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &allow_all()),
        libc::personality(libc::ADDR_NO_RANDOMIZE as _),
    ];
}

#[test]
fn a_question_takes_no_thread() {
    // SAFETY: calls without pointers, which change nothing.
    let ask = || unsafe {
        libc::nice(0);
        libc::setfsuid(u32::MAX);
        libc::personality(0xffff_ffff);
        libc::prctl(libc::PR_GET_SECCOMP);
        libc::unshare(0);
    };
    run(1, || {
        let barrier = gmp::sync::Barrier::new(100);
        gmp::scope(|scope| {
            (0..99).for_each(|_| drop(scope.spawn(|| (ask(), barrier.wait(), barrier.wait()))));
            barrier.wait();
            let threads = gmp::stats().threads;
            barrier.wait();
            assert!(threads < 40 || on_real_threads(), "{threads}");
        });
    });
}

#[test]
fn gmps_own_threads_do_not_inherit() {
    alone(|| {
        run(1, || {
            let usual = own_state();
            // SAFETY: it takes a number.
            unsafe { libc::nice(1) };
            assert_ne!(own_state(), usual);
            let _signals = gmp::signal::notify(&[libc::SIGUSR2]).unwrap();
            others_have(&usual, kernel_thread());
            let changed = own_state();
            assert_eq!(gmp::Runtime::builder().build().unwrap().run(own_state), changed);
        });
    });
}

#[test]
fn another_goroutines_thread_cannot_be_changed() {
    run(2, || {
        if on_real_threads() {
            return;
        }
        // SAFETY: the thread outlives the calls, whose pointers are to live values.
        unsafe {
            let (own, usual) = (libc::pthread_self(), own_state());
            let change = move || libc::pthread_setschedparam(own, libc::SCHED_BATCH, NO_PRIORITY);
            assert_eq!(gmp::blocking(|| std::thread::spawn(change).join().unwrap()), libc::ENOTSUP);
            assert_eq!(own_state(), usual);
        }
    });
}

#[test]
fn the_end_of_a_kept_thread_spares_anothers_child() {
    use std::os::unix::process::CommandExt;
    alone(|| {
        run(1, || {
            if on_real_threads() {
                return;
            }
            let mut command = std::process::Command::new("cat");
            // SAFETY: the calls are async-signal-safe, and take numbers.
            let (mut child, thread) = unsafe {
                command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize)));
                let start = move || {
                    (
                        command.stdin(std::process::Stdio::piped()).spawn().unwrap(),
                        libc::nice(1),
                        kernel_thread(),
                    )
                };
                let (child, _, thread) = gmp::spawn(|| gmp::pinned(start)).join().unwrap();
                (child, thread)
            };
            gmp::sleep(50 * MS);
            assert!(child.wait().unwrap().success());
            eventually("the thread ends", || !task(thread).exists());
        });
    });
}
