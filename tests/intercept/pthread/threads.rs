//! `intercept_threads`, and the names that std knows goroutines by. Real threads are the oracle.

use super::library::Library;
use super::objects::Library::Program;
use super::objects::{Object, now};
use crate::support::{eventually, passes_in_child, watchdog};
use crate::util::{HOUR, MS, is_on, timespec};
use gmp::Runtime;
use std::fmt::Debug;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

fn runtime(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).intercept(true).intercept_threads(true).build().unwrap()
}

pub fn run<T: Send>(procs: usize, body: impl FnOnce() -> T + Send) -> T {
    watchdog(|| runtime(procs).run(body))
}

/// Returns what the program gives on real threads, and as goroutines on one P and on two.
#[track_caller]
fn agree<T: PartialEq + Debug + Send>(program: impl Fn() -> T + Sync) -> T {
    let real = watchdog(&program);
    [1, 2].into_iter().for_each(|procs| assert_eq!(run(procs, &program), real));
    real
}

fn starts_goroutines() -> bool {
    thread::spawn(gmp::in_goroutine).join().unwrap()
}

/// `configure` gets the address of its attributes.
fn create(configure: impl FnOnce(usize), work: impl FnOnce() -> usize + Send + 'static) -> usize {
    extern "C" fn start(work: Box<Box<dyn FnOnce() -> usize>>) -> usize {
        work()
    }
    let (attributes, mut thread) = (Object::blank(), 0usize);
    Program.call("pthread_attr_init", &[attributes.at()]);
    configure(attributes.at());
    let work = Box::into_raw(Box::<Box<dyn FnOnce() -> usize>>::new(Box::new(work)));
    let arguments = [&raw mut thread as usize, attributes.at(), start as *const () as usize, work as usize];
    assert_eq!(Program.call("pthread_create", &arguments), 0);
    Program.call("pthread_attr_destroy", &[attributes.at()]);
    thread
}

/// With one of the joins, and what that takes after the result's place.
fn join_with(call: &str, thread: usize, more: &[usize]) -> Result<usize, i32> {
    let mut result = 0usize;
    match Program.call(call, &[&[thread, &raw mut result as usize], more].concat()) {
        0 => Ok(result),
        error => Err(error),
    }
}

fn join(thread: usize) -> Result<usize, i32> {
    join_with("pthread_join", thread, &[])
}

fn own_id() -> usize {
    // SAFETY: it takes nothing.
    unsafe { libc::pthread_self() as usize }
}

#[test]
fn only_the_threads_that_goroutines_start_are_goroutines() {
    run(1, || {
        assert_eq!(starts_goroutines(), is_on());
        assert_eq!(thread::spawn(starts_goroutines).join().unwrap(), is_on());
        assert!(!gmp::blocking(starts_goroutines));
        assert!(!gmp::blocking(|| thread::spawn(starts_goroutines)).join().unwrap());
    });
    assert!(!starts_goroutines());
}

#[gmp::test(intercept_threads = true, fake_time, no_leaks)]
fn the_attribute_takes_the_setting() {
    if starts_goroutines() {
        let began = std::time::Instant::now();
        thread::spawn(|| thread::sleep(HOUR)).join().unwrap();
        assert_eq!(began.elapsed(), HOUR);
    }
    assert_eq!(starts_goroutines(), !crate::support::on_real_threads());
}

#[test]
fn code_wins_over_the_environment() {
    let report = || {
        let choices = [
            Runtime::builder(),
            Runtime::builder().intercept_threads(false),
            Runtime::builder().intercept_threads(true),
        ];
        let outcome = |builder: gmp::RuntimeBuilder| {
            builder.build().map(|it| it.run(|| starts_goroutines() == is_on()))
        };
        println!("{:?}", choices.map(|builder| outcome(builder).map_err(|error| error.to_string())));
    };
    let says = |value| {
        String::from_utf8(passes_in_child(&[("GMP_INTERCEPT_THREADS", value)], report).stdout).unwrap()
    };
    assert!(says("maybe").contains("GMP_INTERCEPT_THREADS cannot be"));
    if run(1, is_on) {
        assert!(says("1").contains("[Ok(true), Ok(false), Ok(true)]"));
        assert!(says("").contains("[Ok(false), Ok(false), Ok(true)]"));
    }
}

#[test]
fn thousands_of_threads_take_a_few() {
    run(2, || {
        let count = if is_on() { 2000 } else { 20 };
        let barrier = Barrier::new(count);
        thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(|| barrier.wait()))));
        assert!(gmp::stats().threads < 40, "{:?}", gmp::stats());
    });
}

#[test]
fn a_creator_does_not_wait_for_what_its_threads_compute() {
    agree(|| {
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            (0..8).for_each(|_| {
                drop(scope.spawn(|| {
                    while !is_done.load(SeqCst) {
                        std::hint::spin_loop()
                    }
                }))
            });
            is_done.store(true, SeqCst);
        });
    });
}

#[test]
fn an_id_is_the_threads_own_and_stays_unique_until_it_is_joined() {
    agree(|| {
        let start = |_| {
            let (ends, ended) = mpsc::channel::<()>();
            let thread = create(|_| (), move || (drop(ends), own_id()).1);
            _ = ended.recv();
            thread::sleep(MS / 10);
            thread
        };
        let threads: Vec<_> = (0..50).map(start).collect();
        assert_eq!(threads.iter().collect::<std::collections::BTreeSet<_>>().len(), 50);
        threads.into_iter().for_each(|thread| assert_eq!(join(thread), Ok(thread)));
    });
}

#[test]
fn joins_and_detaches_give_what_they_do_on_threads() {
    let waiter = |configure: fn(usize)| {
        let (go, wait) = mpsc::channel::<()>();
        (go, create(configure, move || wait.recv().map_or(7, |()| 8)))
    };
    let play = || {
        let (go, thread) = waiter(|_| ());
        let mut seen = vec![join_with("pthread_tryjoin_np", thread, &[])];
        for clock in [libc::CLOCK_REALTIME, libc::CLOCK_MONOTONIC, libc::CLOCK_BOOTTIME] {
            let (due, negative) = (now(clock) + 2 * MS, libc::timespec { tv_sec: -1, tv_nsec: 0 });
            for time in [timespec(due), negative] {
                seen.push(join_with(
                    "pthread_clockjoin_np",
                    thread,
                    &[clock as usize, &raw const time as usize],
                ));
            }
            assert!(clock == libc::CLOCK_BOOTTIME || now(clock) >= due);
        }
        drop(go);
        let far = timespec(now(libc::CLOCK_REALTIME) + HOUR);
        seen.push(join_with("pthread_timedjoin_np", thread, &[&raw const far as usize]));

        let thread = create(|_| (), || join(own_id()).unwrap_err() as usize);
        eventually("it can be joined", || {
            join_with("pthread_tryjoin_np", thread, &[]).map(|it| seen.push(Ok(it))).is_ok()
        });

        let detach = |thread| Err(Program.call("pthread_detach", &[thread]));
        let (_go, thread) = waiter(|_| ());
        seen.extend([detach(thread), detach(thread), join(thread)]);
        let (_go, thread) =
            waiter(|attributes| _ = Program.call("pthread_attr_setdetachstate", &[attributes, 1]));
        seen.extend([join(thread), detach(thread)]);
        seen
    };
    let real = agree(play);
    assert_eq!(real[..2], [Err(libc::EBUSY), Err(libc::ETIMEDOUT)]);
}

#[test]
fn a_plain_thread_joins_one() {
    let (runtime, (go, wait)) = (runtime(1), mpsc::channel());
    watchdog(|| {
        let thread = runtime.run(|| create(|_| (), move || wait.recv().unwrap()));
        let soon = timespec(now(libc::CLOCK_REALTIME) + MS);
        assert_eq!(
            join_with("pthread_timedjoin_np", thread, &[&raw const soon as usize]),
            Err(libc::ETIMEDOUT)
        );
        go.send(5).unwrap();
        assert_eq!(join(thread), Ok(5));
    });
}

#[test]
fn joined_and_detached_threads_leave_no_goroutine() {
    run(2, || {
        let handles: Vec<_> =
            (0..100).map(|number| thread::spawn(move || thread::sleep(MS * (number % 3)))).collect();
        thread::sleep(MS);
        handles.into_iter().step_by(2).for_each(|handle| handle.join().unwrap());
        eventually("only this one is left", || gmp::stats().goroutines == 1);
    });
}

#[test]
fn destructors_run_before_the_join_and_without_it() {
    thread_local!(static KEPT: std::cell::Cell<Option<mpsc::Sender<()>>> = const { std::cell::Cell::new(None) });
    agree(|| {
        let (sender, receiver) = mpsc::channel();
        let unjoined = thread::spawn(|| KEPT.set(Some(sender)));
        assert_eq!(receiver.recv(), Err(mpsc::RecvError));
        unjoined.join().unwrap();
        let (sender, receiver) = mpsc::channel();
        thread::spawn(|| KEPT.set(Some(sender))).join().unwrap();
        assert_eq!(receiver.try_recv(), Err(mpsc::TryRecvError::Disconnected));
    });
}

#[test]
fn names_ids_parking_and_panics_are_stds() {
    let system_name = || {
        let mut name = [0u8; 16];
        assert_eq!(Program.call("pthread_getname_np", &[own_id(), name.as_mut_ptr() as usize, 16]), 0);
        std::ffi::CStr::from_bytes_until_nul(&name).unwrap().to_owned()
    };
    agree(|| {
        let is_released = Arc::new(AtomicBool::new(false));
        let shared = Arc::clone(&is_released);
        let work = move || {
            while !shared.load(SeqCst) {
                thread::park();
            }
            (thread::current(), system_name(), thread::spawn(system_name).join().unwrap())
        };
        let handle = thread::Builder::new().name("a rather long name".into()).spawn(work).unwrap();
        let outside = handle.thread().clone();
        thread::sleep(MS);
        is_released.store(true, SeqCst);
        outside.unpark();
        let (inside, own, inherited) = handle.join().unwrap();
        let panic = thread::spawn(|| std::panic::resume_unwind(Box::new(3))).join().unwrap_err();
        (
            inside.id() == outside.id(),
            inside.name().map(str::to_owned),
            own,
            inherited,
            panic.downcast::<i32>().ok(),
        )
    });
}

#[test]
fn a_stack_is_as_large_as_asked() {
    fn dig(bytes: usize) -> u8 {
        let frame = std::hint::black_box([0u8; 64 << 10]);
        bytes.checked_sub(frame.len()).map_or(0, dig) | frame[1]
    }
    agree(|| thread::Builder::new().stack_size(64 << 20).spawn(|| dig(20 << 20)).unwrap().join().unwrap());
}

#[test]
fn what_a_goroutine_cannot_have_starts_a_real_thread() {
    let mut allowed = [0usize; 16];
    Program.call("sched_getaffinity", &[0, 128, allowed.as_mut_ptr() as usize]);
    let (stack, no_signals) = (vec![0u128; 64 << 10], [0usize; 16]);
    let demands: [(&str, &[usize]); 5] = [
        ("setstack", &[stack.as_ptr() as usize, 1 << 20]),
        ("setguardsize", &[1 << 20]),
        ("setstacksize", &[(1 << 30) + (1 << 20)]),
        ("setaffinity_np", &[128, allowed.as_ptr() as usize]),
        ("setsigmask_np", &[no_signals.as_ptr() as usize]),
    ];
    run(1, || {
        for (name, values) in demands {
            let configure =
                |it| assert_eq!(Program.call(&format!("pthread_attr_{name}"), &[&[it], values].concat()), 0);
            assert_eq!(join(create(configure, || gmp::in_goroutine().into())), Ok(0), "{name}");
        }
    });
}

#[test]
fn a_real_time_policy_is_honoured_or_refused_as_on_threads() {
    extern "C" fn policy(_: usize) -> usize {
        Program.call("sched_getscheduler", &[0]) as usize
    }
    _ = agree(|| {
        let (attributes, mut thread, priority) = (Object::blank(), 0usize, 1i32);
        Program.call("pthread_attr_init", &[attributes.at()]);
        Program
            .call("pthread_attr_setinheritsched", &[attributes.at(), libc::PTHREAD_EXPLICIT_SCHED as usize]);
        Program.call("pthread_attr_setschedpolicy", &[attributes.at(), libc::SCHED_FIFO as usize]);
        Program.call("pthread_attr_setschedparam", &[attributes.at(), &raw const priority as usize]);
        match Program.call(
            "pthread_create",
            &[&raw mut thread as usize, attributes.at(), policy as *const () as usize],
        ) {
            0 => join(thread),
            error => Err(error),
        }
    });
}

#[test]
fn pthread_exit_runs_handlers_and_then_destructors() {
    // Handlers are found by jumps in the first, and by the unwinder in the second.
    for flags in [&[][..], &["-fexceptions"]] {
        let function = Library::build(flags).function("exit_runs_handlers_and_destructors");
        assert_eq!(agree(|| [function(0), function(0)]), [12342; 2]);
    }
}

#[test]
fn cancellation_ends_each_kind_of_wait() {
    for flags in [&[][..], &["-fexceptions"]] {
        let cancel = Library::build(flags).function("cancel_a_wait");
        for micros in [0, 0, 1, 50, 3000] {
            let steps = agree(|| std::array::from_fn(|kind| cancel(10 * micros + kind)));
            assert_eq!(steps, [1, 1, 1, 1, 21, 1, 31]);
        }
    }
}

#[test]
fn the_rounding_mode_is_inherited() {
    let function = Library::build(&[]).function("rounding_is_inherited");
    assert_eq!(agree(|| function(0)), 1);
}

/// As a library's global pool does, which the first test to use it starts.
#[test]
fn a_thread_outlives_the_owner_of_its_runtime() {
    let ((ask, questions), (answer, answers)) = (mpsc::channel(), mpsc::channel());
    let (thread, bystander) = run(1, || {
        let serve = move || questions.iter().for_each(|number: u32| answer.send(number + 1).unwrap());
        (thread::spawn(serve), gmp::spawn(|| gmp::sleep(HOUR)))
    });
    watchdog(|| {
        ask.send(1).unwrap();
        assert_eq!(answers.recv(), Ok(2));
        drop(ask);
        thread.join().unwrap();
        assert!(bystander.join().is_err(), "the runtime stops with its last thread");
    });
}

#[test]
fn tokios_workers_and_blocking_pool_are_goroutines() {
    let play = || {
        let tokio =
            tokio::runtime::Builder::new_multi_thread().worker_threads(50).enable_time().build().unwrap();
        let task = || async {
            tokio::time::sleep(MS).await;
            let blocks = || (thread::sleep(20 * MS), gmp::in_goroutine()).1;
            [gmp::in_goroutine(), tokio::task::spawn_blocking(blocks).await.unwrap()]
        };
        let tasks: Vec<_> = (0..200).map(|_| tokio.spawn(task())).collect();
        tasks.into_iter().for_each(|task| assert_eq!(tokio.block_on(task).unwrap(), [is_on(); 2]));
        assert!(gmp::stats().threads < 40, "{:?}", gmp::stats());
    };
    run(2, play);
}

#[test]
fn gmps_own_threads_stay_real() {
    static INNER: AtomicUsize = AtomicUsize::new(0);
    run(1, || {
        let spawned = gmp::stats().spawned;
        let own = crate::support::kernel_thread();
        assert_ne!(gmp::lock_os_thread(crate::support::kernel_thread), own);
        Runtime::builder().build().unwrap().run(|| INNER.fetch_add(1, SeqCst));
        _ = gmp::net::TcpStream::connect(("localhost", 0));
        _ = gmp::dump();
        assert_eq!((INNER.load(SeqCst), gmp::stats().spawned), (1, spawned));
    });
}

#[test]
fn std_knows_a_goroutines_name() {
    let own_name = || thread::current().name().map(str::to_owned);
    let name_of = |name: &str| gmp::Builder::new().name(name.into()).spawn(own_name).unwrap().join().unwrap();
    crate::util::run(1, || {
        assert_eq!(name_of("a worker with a long name").as_deref(), Some("a worker with a long name"));
        assert_eq!(gmp::spawn(own_name).join().unwrap(), None);
        assert_eq!(name_of("nul\0inside").as_deref(), Some("nul\u{fffd}inside"));
        let parked = gmp::Builder::new().name("parked".into()).spawn(thread::park).unwrap();
        parked.goroutine().unpark();
        parked.join().unwrap();
    });
}
