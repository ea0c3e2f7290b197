//! In a forked child every call works or fails at once, and the parent notices nothing.

use crate::support::{passes_in_child, patience, process_status, runtime};
use crate::tools::*;
use crate::util::*;
use gmp::net::unix::UnixStream;
use gmp::{Builder, Runtime, chan, go};
use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Command, ExitStatus};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;

/// `None` in the child, which SIGALRM ends if it hangs. In the parent, how the child has ended.
fn fork() -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: glibc's allocator works in a child, and the tests hold no other lock of the process's.
    unsafe {
        match libc::fork() {
            0 => libc::alarm(patience().as_secs() as u32 / 6),
            child => {
                return (libc::waitpid(child, &mut status, 0) == child).then(|| ExitStatus::from_raw(status));
            }
        }
    };
    None
}

/// Runs `body` in a forked child, and returns how that has ended.
fn forked(body: impl FnOnce()) -> ExitStatus {
    // SAFETY: a call without pointers.
    fork().unwrap_or_else(|| unsafe { libc::_exit(catch_unwind(AssertUnwindSafe(body)).is_err().into()) })
}

#[track_caller]
fn passes_forked(body: impl FnOnce()) {
    let status = forked(body);
    assert!(status.success(), "the child: {status}");
}

/// Runs `body` in a process whose default runtime has started: on a plain thread, as a goroutine, and in `blocking`.
/// Returns what they print as errors.
fn from_everywhere(body: fn()) -> String {
    if !is_native() {
        return String::new();
    }
    stderr(&passes_in_child(&[("GMP_PROCS", "2"), ("RUST_BACKTRACE", "0")], || {
        go!(gmp::sleep(MS)).join().unwrap();
        body();
        go!(body()).join().unwrap();
        go!(gmp::blocking(body)).join().unwrap();
    }))
}

#[test]
fn what_needs_the_parents_runtime_is_an_error() {
    from_everywhere(|| {
        let (own, sleeper) = (runtime(1), go!(gmp::sleep(HOUR)));
        passes_forked(|| {
            assert_mentions(Builder::new().spawn(|| ()).unwrap_err(), &["fork"]);
            assert_mentions(message(go!(|| ()).join().unwrap_err()), &["fork"]);
            assert_mentions(message(own.spawn(|| ()).join().unwrap_err()), &["fork"]);
            assert_mentions(message(catch_unwind(|| own.run(|| ())).unwrap_err()), &["fork"]);
            assert!(catch_unwind(|| gmp::scope(|scope| drop(scope.spawn(|| ())))).is_err());
            assert_mentions(message(sleeper.join().unwrap_err()), &["fork"]);
            assert_mentions(gmp::set_procs(3).unwrap_err(), &["fork"]);
            assert_mentions(own.set_procs(3).unwrap_err(), &["fork"]);
            assert_mentions(gmp::trace::start("/dev/null").unwrap_err(), &["fork"]);
            assert_eq!((gmp::stats().goroutines, own.stats().threads), (0, 0));
            assert!(!gmp::dump().to_string().contains("sleep"));
        });
    });
}

#[test]
fn what_needs_no_runtime_works() {
    from_everywhere(|| {
        passes_forked(|| {
            (0..2000).for_each(|_| (gmp::yield_now(), gmp::checkpoint()).1);
            gmp::sleep(MS);
            assert_eq!(gmp::grow(16 * MIB, || gmp::lock_os_thread(|| gmp::blocking(|| 1))), 1);
            let (sender, receiver) = chan::bounded(0);
            assert!(receiver.recv_timeout(MS).is_err() && chan::after(MS).recv().is_ok());
            let (mut near, mut far) = UnixStream::pair().unwrap();
            std::thread::spawn(move || (sender.send(2), gmp::sleep(5 * MS), far.write_all(&[3])));
            assert_eq!((receiver.recv(), near.read(&mut [0]).unwrap()), (Ok(2), 1));
        });
    });
}

#[test]
fn a_child_can_build_a_runtime_of_its_own_while_its_parent_is_busy() {
    from_everywhere(|| {
        let done = Flag::default();
        let lowered = done.clone();
        let busy = go!(move || lowered
            .repeat(|| _ = join_all((0..300).map(|_| go!(gmp::yield_now())).collect::<Vec<_>>())));
        for _ in 0..5 {
            passes_forked(|| {
                let (mut near, mut far) = UnixStream::pair().unwrap();
                let own = runtime(2);
                let reader = own.spawn(move || near.read(&mut [0]).unwrap());
                own.run(|| (join_all([(); 50].map(|()| go!(gmp::sleep(MS)))), far.write_all(&[1]).unwrap()));
                assert_eq!(reader.join().unwrap(), 1);
            });
        }
        done.raise();
        busy.join().unwrap();
    });
}

/// glibc gives first values only to the thread-locals of the threads on its list, which a fork empties.
#[test]
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
fn a_childs_virtual_threads_get_the_thread_locals_of_a_library_that_it_loads() {
    from_everywhere(|| {
        let start = || Runtime::builder().procs(1).virtual_threads(true).build().unwrap();
        let variable = r#"static __thread int value __attribute__((tls_model("initial-exec"))) = 42;"#;
        let (library, parents) =
            (Library::build(&format!("{variable} int next() {{ return value++; }}")), start());
        parents.run(|| ());
        passes_forked(|| {
            // SAFETY: the library's function has that signature.
            let next = || unsafe {
                std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> i32>(libc::dlsym(
                    library.open(),
                    c"next".as_ptr(),
                ))()
            };
            assert_eq!(start().run(next), 42);
        });
    });
}

#[test]
fn dropping_a_runtime_and_its_sockets_leaves_the_parents_alone() {
    from_everywhere(|| {
        let (own, (near, mut far)) = (runtime(2), UnixStream::pair().unwrap());
        let read = |mut near: UnixStream| (near.read_exact(&mut [0]).unwrap(), near).1;
        let reader = own.spawn(move || read(near));
        own.run(|| (gmp::sleep(20 * MS), far.write_all(&[1]).unwrap()));
        let mut kept = Some((reader.join().unwrap(), own));
        passes_forked(|| drop(kept.take()));
        let (near, own) = kept.unwrap();
        let reader = own.spawn(move || read(near));
        own.run(|| (gmp::sleep(20 * MS), far.write_all(&[1]).unwrap()));
        reader.join().unwrap();
    });
}

#[test]
fn dropping_a_trace_leaves_the_parents_file_alone() {
    from_everywhere(|| {
        let scratch = Scratch::new();
        let mut trace = gmp::trace::start(scratch.0.join("trace")).ok();
        passes_forked(|| assert_mentions(trace.take().unwrap().finish().unwrap_err(), &["fork"]));
        trace.unwrap().finish().unwrap();
        let text = std::fs::read(scratch.0.join("trace")).unwrap();
        assert!(serde_json::from_slice::<serde_json::Value>(&text).unwrap().is_array());
    });
}

#[test]
fn a_wait_that_only_the_parent_could_end_aborts_with_the_cause() {
    let said = from_everywhere(|| {
        let ((sender, receiver), lock) = (chan::bounded::<()>(0), gmp::sync::Mutex::new(()));
        let (locked, hear) = chan::bounded(0);
        gmp::scope(|scope| {
            scope.spawn(|| (lock.lock(), locked.send(()), receiver.recv()).2);
            hear.recv().unwrap();
            assert_eq!(forked(|| _ = hear.recv()).signal(), Some(libc::SIGABRT));
            assert_eq!(forked(|| drop(lock.lock())).signal(), Some(libc::SIGABRT));
            sender.send(()).unwrap();
        });
    });
    assert!(
        said.is_empty() && !is_native() || said.matches("a forked child would wait for ever").count() == 6,
        "{said}"
    );
}

#[test]
fn the_forking_goroutines_end_is_the_childs_and_nothing_else_runs_there() {
    if !is_native() {
        return;
    }
    let output = passes_in_child(&[], || {
        let runtime = unaided(1);
        let after_fork = |then: fn()| {
            runtime.run(|| {
                let sibling = (!has_flag("real_threads")).then(|| go!(|| println!("\nthe sibling runs")));
                let status = gmp::blocking(fork);
                status.map_or_else(then, |_| _ = sibling.map(gmp::JoinHandle::join));
                status.and_then(|status| status.code())
            })
        };
        assert_eq!(after_fork(|| (gmp::yield_now(), gmp::sleep(5 * MS)).1), Some(0));
        assert_eq!(after_fork(|| panic!("in the child")), Some(101));
    });
    let runs = String::from_utf8_lossy(&output.stdout).matches("the sibling runs").count();
    assert_eq!(runs, if has_flag("real_threads") { 0 } else { 2 });
}

#[test]
fn a_fork_after_the_last_runtimes_end_changes_nothing() {
    if is_native() {
        passes_in_child(&[], || {
            runtime(2).run(|| gmp::sleep(MS));
            passes_forked(|| assert_eq!(go!(|| 1).join().unwrap(), 1));
        });
    }
}

/// Runs `body` as a goroutine whose stack lies among those of 6,000 others.
fn amid_a_crowd(body: fn(&Runtime)) -> String {
    if !is_native_with_stacks() {
        return String::new();
    }
    stderr(&passes_in_child(&[], || {
        let runtime = runtime(2);
        let mut crowd = parked(&runtime, 3000);
        runtime.run(|| {
            crowd.extend(parked(&runtime, 3000));
            body(&runtime);
        });
        unpark_all(&crowd);
        join_all(crowd);
    }))
}

/// The cost of a fork is that of copying page tables, and of freeing them at `exec`.
#[test]
fn a_child_gets_few_of_a_crowds_page_tables() {
    amid_a_crowd(|_| {
        let is_small = |tables| move || assert!(process_status("VmPTE") < tables / 5);
        for _ in 0..2 {
            passes_forked(is_small(process_status("VmPTE")));
        }
        std::thread::spawn(move || passes_forked(is_small(process_status("VmPTE")))).join().unwrap();
        let mut command = Command::new("sh");
        // SAFETY: the closure does nothing.
        unsafe { command.args(["-c", "exit 7"]).pre_exec(|| Ok(())) };
        assert_eq!(command.status().unwrap().code(), Some(7));
        passes_forked(|| assert_eq!(runtime(1).run(|| gmp::grow(16 * MIB, || 1)), 1));
    });
}

#[test]
fn what_an_earlier_fork_handler_maps_in_the_child_is_left_alone() {
    static MAPPED: [AtomicPtr<u8>; 8] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 8];
    extern "C" fn in_child() {
        MAPPED.iter().for_each(|start| start.store(vec![0u8; 100 * MIB].leak().as_mut_ptr(), SeqCst));
    }
    if std::env::var_os("GMP_TEST_CHILD").is_some() {
        // SAFETY: glibc's allocator works in a child's handler.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    amid_a_crowd(|_| {
        // SAFETY: the first byte of a leaked vector.
        passes_forked(|| MAPPED.iter().for_each(|start| unsafe { start.load(SeqCst).write_volatile(1) }));
    });
}

#[test]
fn a_child_can_use_what_the_forking_goroutine_borrows() {
    amid_a_crowd(|runtime| {
        let (outermost, (done, wait)) = (black_box([1u8; 100]), chan::bounded(1));
        // No stack holds this reference, only the heap.
        let boxed = black_box(vec![&outermost]);
        let uses = |middle: &[u8; 100]| passes_forked(|| assert_eq!(boxed[0][99] + middle[99], 3));
        gmp::scope(|scope| {
            scope.spawn(|| {
                let (_crowd, middle) = (parked(runtime, 200), black_box([2u8; 100]));
                gmp::scope(|scope| drop(scope.spawn(|| gmp::grow(16 * MIB, || uses(&middle)))));
                runtime.run(|| uses(&middle));
                gmp::lock_os_thread(|| uses(&middle));
                // Here gmp does not know of the loan, and the lender is parked.
                let (forked, hear) = chan::bounded(0);
                std::thread::scope(|threads| {
                    threads.spawn(|| (std::thread::sleep(20 * MS), uses(&middle), drop(forked)));
                    hear.recv().unwrap_or(());
                });
                done.send(()).unwrap();
            });
            wait.recv().unwrap();
        });
    });
}

#[test]
fn a_use_of_a_stack_that_was_not_copied_aborts_with_the_cause() {
    let said = amid_a_crowd(|runtime| {
        let (tell, hear) = chan::bounded(0);
        let _owner = go!(move || {
            let secret = black_box(1u8);
            tell.send(!std::ptr::from_ref(black_box(&secret)).expose_provenance()).unwrap();
            gmp::park();
        });
        let (disguised, _crowd) = (hear.recv().unwrap(), parked(runtime, 200));
        // A new thread's stack has no stale pointer that would lead there.
        // SAFETY: the owner never goes on.
        let read = move || _ = unsafe { (!black_box(disguised) as *const u8).read_volatile() };
        assert_eq!(std::thread::spawn(move || forked(read)).join().unwrap().signal(), Some(libc::SIGABRT));
    });
    assert!(said.contains("which the fork did not copy") || !is_native_with_stacks(), "{said}");
}
