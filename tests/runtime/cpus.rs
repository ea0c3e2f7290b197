//! The default number of Ps follows the CPUs that the process may use.

use crate::support::{eventually, in_child, passes_in_child, runtime};
use crate::util::*;
use gmp::Runtime;
use std::process::Command;

/// Sets the affinity of every thread of this process, as `taskset -a -p` does.
fn set_affinity(mask: &libc::cpu_set_t) {
    for task in std::fs::read_dir("/proc/self/task").unwrap() {
        let id = task.unwrap().file_name().to_str().unwrap().parse().unwrap();
        // SAFETY: the call is told the mask's size.
        unsafe { libc::sched_setaffinity(id, size_of_val(mask), mask) };
    }
}

/// The CPUs that are allowed now, and the first of them.
fn masks() -> [libc::cpu_set_t; 2] {
    // SAFETY: all-zero is an empty mask, and the call is told its size.
    unsafe {
        let [mut all, mut first] = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&all), &mut all);
        libc::CPU_SET((0..).find(|&cpu| libc::CPU_ISSET(cpu, &all)).unwrap(), &mut first);
        [all, first]
    }
}

/// Keeps the runtime from being idle until it has `procs` Ps. Unlike `procs()`, `stats()` counts no CPUs itself.
#[track_caller]
fn follows_to(runtime: &Runtime, procs: usize) {
    eventually(&format!("{procs} Ps"), || runtime.run(gmp::stats).per_proc.len() == procs);
}

#[test]
fn a_change_of_affinity_is_followed_unless_procs_were_set() {
    if cpus() < 2 {
        return crate::support::skip("it needs two CPUs");
    }
    passes_in_child(&[("GMP_PROCS", "")], || {
        let [all, first] = masks();
        let default = || Runtime::builder().build().unwrap();
        let (built, resized, idle, busy) = (runtime(2), default(), default(), default());
        let usual = busy.procs();
        resized.set_procs(3).unwrap();
        set_affinity(&first);
        follows_to(&busy, 1);
        assert_eq!((built.procs(), resized.procs(), idle.procs()), (2, 3, 1));
        set_affinity(&all);
        eventually("an idle runtime tells of the change", || idle.procs() == usual);
        follows_to(&busy, usual);
    });
}

#[test]
fn a_quota_is_rounded_up_and_followed() {
    const NO_NAMESPACE: i32 = 77;
    if cpus() < 2 {
        return crate::support::skip("it needs two CPUs");
    }
    let output = in_child(&[("GMP_PROCS", "")], || {
        // A directory stands in for the control groups, in a mount namespace that only this thread and its own see.
        // SAFETY: a call without pointers.
        let is_private = unsafe { libc::unshare(libc::CLONE_NEWNS) } == 0;
        let mount =
            |arguments: &[&str]| Command::new("mount").args(arguments).status().is_ok_and(|s| s.success());
        if !(is_private
            && mount(&["--make-rprivate", "/"])
            && mount(&["-t", "tmpfs", "none", "/sys/fs/cgroup"]))
        {
            std::process::exit(NO_NAMESPACE);
        }
        std::fs::write("/sys/fs/cgroup/cgroup.controllers", "cpu\n").unwrap();
        let set_quota =
            |quota| std::fs::write("/sys/fs/cgroup/cpu.max", format!("{quota} 100000\n")).unwrap();
        set_quota(110_000);
        let runtime = Runtime::builder().build().unwrap();
        assert_eq!(runtime.procs(), 2);
        set_quota(50_000);
        follows_to(&runtime, 1);
    });
    match output.status.code() {
        Some(NO_NAMESPACE) => crate::support::skip("it needs a mount namespace"),
        _ => assert!(output.status.success(), "{}", stderr(&output)),
    }
}
