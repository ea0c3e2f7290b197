//! A user's tests. `user_project.rs` runs them, and checks what they print.

#![forbid(unsafe_code)]
#![allow(unreachable_code)]

use gmp::sync::Mutex;
use gmp::{Builder, chan, sleep, spawn};
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(100);

mod passes {
    use super::*;

    #[gmp::test(procs = 3, no_leaks)]
    fn with_a_result() -> Result<(), Box<dyn std::error::Error>> {
        spawn(|| (println!("unseen"), sleep(MOMENT)));
        assert!(spawn(|| panic!("unseen")).join().is_err());
        assert!(std::panic::catch_unwind(|| gmp::scope(|scope| _ = scope.spawn(|| panic!("unseen")))).is_err());
        assert_eq!((gmp::procs(), gmp::is_virtual_thread()), ("3".parse()?, true));
        Ok(())
    }

    #[gmp::test]
    #[should_panic = "as expected"]
    fn by_panicking() {
        panic!("as expected");
    }

    #[should_panic = "deadlock"]
    #[gmp::test]
    fn by_deadlocking() {
        gmp::park();
    }

    #[gmp::test]
    #[ignore = "on purpose"]
    fn by_being_ignored() {
        unreachable!();
    }

    #[gmp::test(fake_time)]
    fn and_leaves_goroutines_behind() {
        spawn(gmp::park);
        spawn(|| (sleep(MOMENT), panic!("time has gone on after the test")));
    }

    #[gmp::test]
    fn once_a_thread_answers() {
        let (sender, receiver) = chan::bounded(0);
        std::thread::spawn(move || (std::thread::sleep(5 * MOMENT), sender.send(())));
        receiver.recv().unwrap();
    }

    static SERIAL: Mutex<()> = Mutex::new(());

    #[gmp::test]
    fn once_a_plain_test_lets_go() {
        sleep(MOMENT);
        drop(SERIAL.lock());
    }

    #[test]
    fn once_it_has_held_a_lock() {
        let _turn = SERIAL.lock();
        std::thread::sleep(5 * MOMENT);
    }

    #[gmp::test]
    fn with_a_panic_that_a_group_has_passed_on() {
        let group = gmp::sync::ErrGroup::<()>::new();
        group.go(|| panic!("unseen"));
        assert!(spawn(|| group.wait()).join().is_err());
    }

    macro_rules! generate {
        ($name:ident, $procs:expr, $body:block) => {
            #[gmp::test(procs = $procs, stack_size = std::cmp::max::<usize>(1, 1 << 20), intercept,)]
            fn $name() $body
        };
    }
    generate!(from_a_macro, 1 + 1, { assert_eq!(gmp::procs(), 2) });
}

mod fails {
    use super::*;

    #[gmp::test]
    fn by_an_error() -> Result<(), Box<dyn std::error::Error>> {
        Err("no such file".into())
    }

    #[gmp::test]
    fn by_a_panic() {
        spawn(|| (println!("to stdout"), eprintln!("to stderr"))).join().unwrap();
        std::thread::spawn(|| println!("from a thread")).join().unwrap();
        gmp::lock_os_thread(|| println!("from a locked thread"));
        print!("half a line");
        panic!("in the body");
    }

    #[gmp::test]
    fn by_a_joined_panic() {
        spawn(|| panic!("in the worker")).join().unwrap(); // joined
    }

    #[gmp::test]
    fn by_an_unjoined_panic() {
        spawn(|| panic!("in the background")); // unjoined
    }

    #[gmp::test]
    fn by_a_deadlock() {
        let (sender, _receiver) = chan::bounded(0);
        spawn(move || sender.send(1)).join().unwrap().unwrap(); // deadlock
    }

    #[gmp::test]
    fn by_a_deadlock_of_std_locks() {
        let lock = std::sync::Mutex::new(());
        let _held = lock.lock();
        gmp::scope(|scope| _ = scope.spawn(|| drop(lock.lock()))); // std deadlock
    }

    #[gmp::test]
    fn by_a_deadlock_after_a_panic() {
        let waiter = gmp::current();
        spawn(move || (assert!(waiter.name().is_none(), "before the wake-up"), waiter.unpark()));
        gmp::park();
    }

    #[gmp::test]
    fn by_a_panic_in_a_forgotten_group() {
        gmp::sync::ErrGroup::<()>::new().go(|| panic!("in a group"));
    }

    #[gmp::test(fake_time)]
    fn by_a_panic_that_is_still_unwinding() {
        spawn(|| gmp::scope(|scope| (scope.spawn(|| sleep(MOMENT)), panic!("half way")).1));
    }

    #[gmp::test]
    fn by_a_cycle_of_locks_beside_a_server() {
        spawn(|| gmp::net::TcpListener::bind("127.0.0.1:0").unwrap().accept());
        let (left, right) = (Mutex::new(()), Mutex::new(()));
        gmp::scope(|scope| {
            let _held = left.lock();
            scope.spawn(|| drop((right.lock(), left.lock())));
            gmp::settle();
            drop(right.lock());
        });
    }

    #[gmp::test(no_leaks)]
    fn by_a_leak() {
        Builder::new().name("night watch".into()).spawn(gmp::park).unwrap(); // leak
    }

    #[gmp::test(procs = 0)]
    fn by_a_bad_setting() {}

    #[gmp::test(fake_time, intercept = false)]
    fn by_holding_the_clock() {
        let (sender, receiver) = std::sync::mpsc::channel();
        spawn(move || (sleep(MOMENT), sender.send(())));
        receiver.recv().unwrap();
    }
}

#[gmp::test]
fn aborts() {
    eprintln!("last words");
    std::process::abort();
}

mod slowly {
    use super::*;

    #[gmp::test(no_leaks)]
    fn by_a_heartbeat() {
        spawn(|| (0..).for_each(|_| sleep(MOMENT))); // heartbeat
    }
}

/// They are run with a short `GMP_STALL_LIMIT`.
mod stuck {
    use super::*;

    #[gmp::test]
    fn on_a_socket() {
        _ = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap().accept();
    }

    #[gmp::test(fake_time)]
    fn beside_a_ticker() {
        spawn(|| (0..).for_each(|_: u64| sleep(MOMENT)));
        gmp::park();
    }
}

/// They share the default runtime, which the first starts.
mod plain {
    use super::*;

    #[test]
    fn first() {
        spawn(|| ()).join().unwrap();
    }

    #[test]
    fn joins() {
        spawn(|| spawn(|| panic!("the root cause")).join().unwrap()).join().unwrap();
    }

    #[test]
    fn scopes() {
        gmp::scope(|scope| _ = scope.spawn(|| panic!("in a scope")));
    }
}

mod seeded {
    use super::*;

    #[gmp::test(schedules = 200)]
    fn lost_update() {
        let balance = Mutex::new(0);
        gmp::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    let before = *balance.lock().unwrap();
                    *balance.lock().unwrap() = before + 1;
                });
            }
        });
        assert_eq!(balance.into_inner().unwrap(), 2, "an update is lost");
    }

    #[gmp::test(schedules = 200)]
    fn lock_order() {
        let (left, right) = (Mutex::new(()), Mutex::new(()));
        gmp::scope(|scope| {
            scope.spawn(|| drop((left.lock(), right.lock())));
            scope.spawn(|| drop((right.lock(), left.lock())));
        });
    }

    /// It prints the order of its steps.
    #[gmp::test(schedules = 1, fake_time)]
    fn steps() {
        let (order, (left, from_left), (right, from_right)) = (Mutex::new(String::new()), chan::bounded(1), chan::bounded(1));
        gmp::scope(|scope| {
            for (name, sender) in ["a", "b", "c", "d"].into_iter().zip([&left, &right].into_iter().cycle()) {
                let order = &order;
                scope.spawn(move || {
                    for _ in 0..10 {
                        let mut order = order.lock().unwrap();
                        gmp::checkpoint();
                        order.push_str(name);
                        drop(order);
                        sender.send(name.to_uppercase()).unwrap();
                        sleep(MOMENT);
                    }
                });
            }
            for _ in 0..40 {
                let name = gmp::select! { recv(from_left) -> name => name, recv(from_right) -> name => name };
                order.lock().unwrap().push_str(&name.unwrap());
            }
        });
        println!("order: {}", order.into_inner().unwrap());
    }
}
