//! The calls that take `pthread_self()`.

use crate::support::passes_in_child;
use crate::util::*;
use std::ffi::{CStr, CString};
use std::mem::zeroed;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

#[test]
fn its_attributes_describe_its_own_stack() {
    let bounds = || {
        change_kernel_thread();
        // SAFETY: the attributes are read and destroyed only after they have been filled in.
        unsafe {
            let (mut attributes, mut start, mut len) = (zeroed(), std::ptr::null_mut(), 0);
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
            libc::pthread_attr_getstack(&attributes, &mut start, &mut len);
            libc::pthread_attr_destroy(&mut attributes);
            assert!((start.addr()..start.addr() + len).contains(&(&raw const len).addr()));
            len
        }
    };
    let len = run(1, || gmp::Builder::new().stack_size(3 << 20).spawn(bounds).unwrap().join().unwrap());
    // glibc may give a real thread a larger stack that it has cached.
    assert!(len >= 3 << 20 && (len < 4 << 20 || run(1, on_real_threads)), "{len}");
}

#[test]
fn scheduling_calls_reach_the_kernel() {
    // SAFETY: valid out-pointers, and settings that change nothing.
    run(1, || unsafe {
        change_kernel_thread();
        let (me, mut cpus, mut policy, mut parameters) = (libc::pthread_self(), zeroed(), -1, zeroed());
        assert_eq!(libc::pthread_getaffinity_np(me, size_of_val(&cpus), &mut cpus), 0);
        assert!(libc::CPU_ISSET(libc::sched_getcpu().try_into().unwrap(), &cpus));
        assert_eq!(libc::pthread_setaffinity_np(me, size_of_val(&cpus), &cpus), 0);
        assert_eq!(libc::pthread_getschedparam(me, &mut policy, &mut parameters), 0);
        assert_eq!(libc::pthread_setschedparam(me, policy, &parameters), 0);
        assert_eq!(libc::pthread_setschedprio(me, parameters.sched_priority), 0);
        let (mut clock, mut time) = (0, zeroed());
        assert_eq!(libc::pthread_getcpuclockid(me, &mut clock), 0);
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        assert_eq!(libc::pthread_kill(me, 0), 0);
    });
}

#[test]
fn the_cpu_number_follows_the_kernel_thread() {
    passes_in_child(&[], || {
        // SAFETY: valid pointers. Only this process's thread is restricted.
        run(1, || unsafe {
            let (me, mut allowed) = (libc::pthread_self(), zeroed());
            libc::pthread_getaffinity_np(me, size_of_val(&allowed), &mut allowed);
            for cpu in (0..64).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed)) {
                let mut only = zeroed();
                libc::CPU_SET(cpu, &mut only);
                assert_eq!(libc::pthread_setaffinity_np(me, size_of_val(&only), &only), 0);
                assert_eq!(libc::sched_getcpu(), cpu as i32);
            }
        });
    });
}

/// `tests/intercept` has every such call. This program intercepts none.
#[test]
fn one_that_changes_its_kernel_thread_keeps_it() {
    // SAFETY: calls without pointers.
    let (value, lower) = unsafe { (|| libc::getpriority(libc::PRIO_PROCESS, 0), || libc::nice(1)) };
    run(1, || {
        let usual = value();
        let work = move || (lower(), gmp::spawn(value).join().unwrap(), value());
        let lowered = (usual + 1).min(19);
        assert_eq!((gmp::spawn(work).join().unwrap(), value()), ((lowered, usual, lowered), usual));
    });
}

#[test]
fn its_name_is_its_own() {
    together(10, |index| {
        let (name, mut buffer) = (CString::new(format!("worker {index}")).unwrap(), [0; 16]);
        // SAFETY: C strings, and a buffer of the given length.
        unsafe {
            assert_eq!(libc::pthread_setname_np(libc::pthread_self(), name.as_ptr()), 0);
            assert_eq!(
                libc::pthread_setname_np(libc::pthread_self(), c"sixteen or more!".as_ptr()),
                libc::ERANGE
            );
            change_kernel_thread();
            assert_eq!(libc::pthread_getname_np(libc::pthread_self(), buffer.as_mut_ptr(), buffer.len()), 0);
            assert_eq!(CStr::from_ptr(buffer.as_ptr()), &*name);
        }
    });
}

#[test]
fn another_thread_can_signal_one_that_runs() {
    thread_local!(static SIGNALLED: AtomicBool = const { AtomicBool::new(false) });
    extern "C" fn note(_: libc::c_int) {
        SIGNALLED.with(|signalled| signalled.store(true, SeqCst));
    }
    passes_in_child(&[], || {
        let (runtime, (tell, told)) = (runtime(1), std::sync::mpsc::channel());
        // SAFETY: an async-signal-safe handler, and a thread that lives until it is signalled.
        unsafe {
            libc::signal(libc::SIGUSR1, note as *const () as usize);
            let target = runtime.spawn(move || {
                gmp::blocking(|| {
                    tell.send(libc::pthread_self() as usize).unwrap();
                    while !SIGNALLED.with(|signalled| signalled.load(SeqCst)) {
                        std::thread::sleep(MS);
                    }
                });
            });
            assert_eq!(libc::pthread_kill(told.recv().unwrap() as _, libc::SIGUSR1), 0);
            target.join().unwrap();
        }
    });
}
