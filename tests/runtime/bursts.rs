//! The threads that a burst of blocking calls has taken are given back, and nothing that depends on one is harmed.

use crate::support::{eventually, passes_in_child, process_status, runtime};
use crate::util::*;
use gmp::{JoinHandle, Runtime};
use std::cell::Cell;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

/// Has `count` goroutines block a thread each at the same time. Each calls `inside` there, and then `after`.
fn burst<A: 'static, T: Send + 'static>(
    runtime: &Runtime,
    count: usize,
    inside: impl FnOnce() -> A + Clone + Send + 'static,
    after: impl FnOnce(A) -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    let (gate, entered) = (Gate::default(), Count::default());
    let (closed, counted) = (gate.clone(), entered.clone());
    let handles = spawn_many(runtime, count, move || {
        after(gmp::blocking(|| (inside(), counted.bump(), closed.block()).0))
    });
    entered.reaches(count);
    assert!(process_status("Threads") > count);
    gate.open();
    handles
}

#[track_caller]
fn threads_fall_below(count: usize) {
    eventually("the threads have ended", || process_status("Threads") < count);
}

#[test]
fn threads_end_around_parked_survivors_and_their_records_are_reused() {
    passes_in_child(&[], || {
        let runtime = runtime(2);
        let survive = |()| {
            gmp::park();
            gmp::blocking(|| std::thread::sleep(MS));
            gmp::sleep(MS);
        };
        let survivors = burst(&runtime, 500, || (), survive);
        if has_own_threads(&runtime) {
            return;
        }
        threads_fall_below(50);
        assert!(runtime.stats().threads < 50);

        let name = || std::fs::read_to_string("/proc/thread-self/comm").unwrap();
        for name in join_all(burst(&runtime, 100, name, |name| name)) {
            assert!(name.trim().strip_prefix("gmp-m").unwrap().parse::<usize>().unwrap() < 510, "{name}");
        }
        unpark_all(&survivors);
        join_all(survivors);
        assert_eq!((runtime.stats().spawned, runtime.stats().goroutines), (600, 0));
    });
}

/// Whether each goroutine is a real thread, which leaves the runtime none to give back.
fn has_own_threads(runtime: &Runtime) -> bool {
    let own = runtime.stats().switches == 0;
    if own {
        crate::support::skip("every goroutine has a thread of its own");
    }
    own
}

fn start_dependent_child() -> Child {
    let mut command = Command::new("sleep");
    // SAFETY: `prctl` may be called between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    command.arg("100").spawn().unwrap()
}

#[test]
fn a_thread_stays_while_it_has_a_child_and_ends_afterwards() {
    passes_in_child(&[], || {
        let (runtime, turn) = (runtime(2), Count::default());
        let sometimes = move || (turn.bump() % 4 == 0).then(start_dependent_child);
        let children = join_all(burst(&runtime, 120, sometimes, |child| child));
        if has_own_threads(&runtime) {
            return;
        }
        threads_fall_below(50);
        std::thread::sleep(200 * MS);
        for mut child in children.into_iter().flatten() {
            assert_eq!(child.try_wait().unwrap(), None, "a child was killed");
            child.kill().unwrap();
            child.wait().unwrap();
        }
        threads_fall_below(20);
    });
}

#[test]
fn a_thread_stays_while_a_goroutine_is_pinned_to_it_or_borrows_its_thread_locals() {
    struct Alive(Cell<bool>);
    impl Drop for Alive {
        fn drop(&mut self) {
            self.0.set(false);
        }
    }
    thread_local!(static ALIVE: Alive = const { Alive(Cell::new(true)) });
    /// An unpinned virtual thread may move, since its thread-locals go with it.
    fn borrow(may_move: bool) {
        let thread = thread_id();
        ALIVE.with(|alive| {
            gmp::park();
            assert!(std::hint::black_box(alive).0.get());
        });
        assert!(may_move || thread_id() == thread);
    }
    passes_in_child(&[], || {
        let (runtime, turn) = (runtime(2), Count::default());
        let (gate, entered) = (Gate::default(), Count::default());
        let (closed, counted) = (gate.clone(), entered.clone());
        // Each of these parks on the thread that it has blocked.
        let waiters = spawn_many(&runtime, 120, move || {
            let block = || gmp::blocking(|| (counted.bump(), closed.block()));
            match turn.bump() % 12 {
                0 => gmp::pinned(|| (block(), borrow(false)).1),
                1 => ALIVE.with(|alive| {
                    block();
                    borrow(gmp::is_virtual_thread());
                    assert!(std::hint::black_box(alive).0.get());
                }),
                _ => (block(), gmp::park()).1,
            }
        });
        entered.reaches(120);
        gate.open();
        if has_own_threads(&runtime) {
            return;
        }
        threads_fall_below(45);
        unpark_all(&waiters);
        join_all(waiters);
    });
}
