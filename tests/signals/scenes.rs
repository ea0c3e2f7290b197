//! The scenes. Each returns what it has seen, and is listed with a part of that which shows that it has worked.

use crate::stage::*;
use crate::support::{eventually, kernel_thread};
use libc::{SA_RESTART, SIG_UNBLOCK, SIGHUP, SIGTERM, SIGUSR1, SIGUSR2};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::ptr::{null, null_mut};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, mpsc};
use std::time::Duration;

macro_rules! scenes {
    ($($scene:ident => $expected:literal,)*) => { &[$((stringify!($scene), $scene, $expected)),*] };
}

type Scene = (&'static str, fn() -> String, &'static str);

pub const ALL: &[Scene] = scenes! {
    main_blocks_a_signal_and_waits_for_it => "[15, 15, 15]",
    a_child_waits_for_what_main_has_blocked => "15",
    a_signal_stays_pending_once_its_last_taker_has_ended => "200 of 200",
    a_thread_that_has_ended_takes_no_signal => "15",
    a_signal_that_main_has_unblocked_again_kills => "killed by 15",
    a_parked_one_takes_what_the_others_block => "Err(4) true",
    a_parked_one_that_is_older_than_the_block_is_killed => "killed by 15",
    each_has_its_own_mask_which_its_children_inherit => "[10] [10] 0000000000000200",
    a_future_has_its_mask_in_each_poll => "[[1], [1, 10], [1, 10]] [1]",
    a_mask_counts_however_it_was_set => "[[10], [10], [10]] []",
    a_handler_runs_as_its_target_in_any_wait => "[1, 1, 1, 1]",
    a_handler_runs_as_its_target_on_the_real_threads_locals => "1",
    calls_without_restart => "read: Err(4)",
    calls_with_restart => "read: Ok(1)",
    a_restarted_call_finds_that_the_handler_has_closed_its_file => "Err(9)",
    an_interrupted_sleep_tells_what_is_left => "Err(4) true",
    a_process_signal_ends_the_calls_of_main => "Err(4) true 128",
    a_blocked_signal_stays_with_its_target => "[] 0 ([10, 12], 0, 2)",
    queued_signals_keep_their_values_and_their_order => "[1, 2, 3, 4, 5]",
    sigwait_gets_a_signal_that_is_sent_to_it => "10",
    no_signal_is_lost_or_misdirected_among_switches => "[250, 250, 250, 250]",
    a_bad_signal_is_refused => "[0, 22, 22, 22]",
};

fn main_blocks_a_signal_and_waits_for_it() -> String {
    // Every thread that a runtime may have has been used before.
    _ = [(); 8].map(|()| spawn(|| gmp::blocking(wander))).map(Actor::join);
    let _others = has_goroutines().then(|| gmp::signal::notify(&[SIGHUP]).unwrap());
    block(&[SIGTERM]);
    let round = |()| {
        let workers = [(); 8].map(|()| spawn(wander));
        kill_process(SIGTERM);
        _ = workers.map(Actor::join);
        wait_for(&[SIGTERM]).0
    };
    format!("{:?}", [(); 3].map(round))
}

fn a_child_waits_for_what_main_has_blocked() -> String {
    block(&(1..32).collect::<Vec<_>>());
    let waiter = spawn(|| wait_for(&[SIGTERM]).0);
    kill_process(SIGTERM);
    waiter.join().to_string()
}

fn a_signal_stays_pending_once_its_last_taker_has_ended() -> String {
    let round = |_: &u32| {
        block(&[SIGTERM]);
        spawn(|| change_mask(SIG_UNBLOCK, &[SIGTERM])).join();
        kill_process(SIGTERM);
        let signal = wait_for(&[SIGTERM]).0;
        change_mask(SIG_UNBLOCK, &[SIGTERM]);
        signal == SIGTERM
    };
    format!("{} of 200", (0..200).filter(round).count())
}

fn a_thread_that_has_ended_takes_no_signal() -> String {
    let (tell, told) = mpsc::channel();
    let ended = std::thread::spawn(move || tell.send((gmp::in_goroutine(), kernel_thread())).unwrap());
    let (is_goroutine, thread) = told.recv().unwrap();
    // A goroutine that stands for a thread stays parked until that is joined.
    eventually("it has ended", || match is_goroutine {
        true => gmp::dump().to_string().contains("[pthread_exit()"),
        false => !std::fs::exists(format!("/proc/self/task/{thread}")).unwrap(),
    });
    block(&[SIGTERM]);
    kill_process(SIGTERM);
    wander();
    ended.join().unwrap();
    wander();
    wait_for(&[SIGTERM]).0.to_string()
}

fn a_signal_that_main_has_unblocked_again_kills() -> String {
    block(&[SIGTERM]);
    wander();
    change_mask(SIG_UNBLOCK, &[SIGTERM]);
    spawn(|| (block(&[SIGTERM]), wander(), kill_process(SIGTERM)));
    loop {
        std::thread::park();
    }
}

fn read(stream: &UnixStream) -> Result<usize, i32> {
    // SAFETY: the buffer has that size.
    outcome(unsafe { libc::read(stream.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1) })
}

fn a_parked_one_takes_what_the_others_block() -> String {
    handle(SIGUSR1, 0);
    block(&[SIGUSR1]);
    let (own, _peer) = UnixStream::pair().unwrap();
    let taker = spawn(move || (change_mask(SIG_UNBLOCK, &[SIGUSR1]), read(&own)).1);
    let id = taker.until_waiting("read()").id;
    kill_process(SIGUSR1);
    format!("{:?} {}", taker.join(), HANDLED_AS.load(SeqCst) == id)
}

fn a_parked_one_that_is_older_than_the_block_is_killed() -> String {
    let (own, _peer) = UnixStream::pair().unwrap();
    let older = spawn(move || read(&own));
    older.until_waiting("read()");
    block(&[SIGTERM]);
    kill_process(SIGTERM);
    format!("{:?}", older.join())
}

fn each_has_its_own_mask_which_its_children_inherit() -> String {
    let look = |signals: &'static [i32]| {
        spawn(move || {
            block(signals);
            wander();
            // std would clear the mask of its child.
            let mut line = [0u8; 64];
            // SAFETY: the strings are C strings, and the buffer has that size.
            unsafe {
                let output = libc::popen(c"exec grep SigBlk /proc/self/status".as_ptr(), c"r".as_ptr());
                libc::fgets(line.as_mut_ptr().cast(), 64, output);
                libc::pclose(output);
            }
            let inherited = spawn(|| (wander(), blocked()).1).join();
            format!("{:?} {inherited:?} {}", blocked(), String::from_utf8_lossy(&line[8..24]))
        })
    };
    let actors = [&[SIGUSR1][..], &[], &[SIGUSR2, SIGHUP], &[], &[SIGUSR1], &[]].map(look);
    format!("{:?} {:?}", actors.map(Actor::join), blocked())
}

fn a_future_has_its_mask_in_each_poll() -> String {
    block(&[SIGHUP]);
    let future = async {
        let first = blocked();
        block(&[SIGUSR1]);
        gmp::sleep_async(MS).await;
        let second = blocked();
        gmp::sleep_async(MS).await;
        [first, second, blocked()]
    };
    let seen = match has_goroutines() {
        true => gmp::spawn_future(future).join().unwrap(),
        false => spawn(|| gmp::block_on(future)).join(),
    };
    format!("{seen:?} {:?}", spawn(blocked).join())
}

fn a_mask_counts_however_it_was_set() -> String {
    unsafe extern "C" {
        fn sighold(signal: i32) -> i32;
    }
    // SAFETY: each reads a live set, or takes no pointer.
    let ways: [fn(); 3] = unsafe {
        [
            || _ = libc::sigprocmask(libc::SIG_BLOCK, &set_of(&[SIGUSR1]), null_mut()),
            || {
                _ = libc::syscall(
                    libc::SYS_rt_sigprocmask,
                    libc::SIG_BLOCK,
                    &set_of(&[SIGUSR1]),
                    0usize,
                    8usize,
                )
            },
            || _ = sighold(SIGUSR1),
        ]
    };
    let actors = ways.map(|way| spawn(move || (way(), wander(), blocked()).2));
    let bystanders = [(); 8].map(|()| spawn(|| (wander(), blocked()).1));
    format!("{:?} {:?}", actors.map(Actor::join), bystanders.map(Actor::join).concat())
}

/// None of these waits ends early.
fn a_handler_runs_as_its_target_in_any_wait() -> String {
    handle(SIGUSR1, 0);
    let count = || OWN_HANDLED.with(|count| count.load(SeqCst));
    let (sender, receiver) = gmp::chan::bounded::<usize>(0);
    let in_channel = spawn(move || receiver.recv().map(|zero| zero + count()).unwrap());
    in_channel.until_waiting("chan receive").interrupt(SIGUSR1);
    sender.send(0).unwrap();

    let is_over = Arc::new(AtomicBool::new(false));
    let until_over = |step: fn()| {
        let is_over = is_over.clone();
        spawn(move || {
            while !is_over.load(SeqCst) {
                step();
            }
            count()
        })
    };
    let others = [std::hint::spin_loop, std::thread::yield_now, || gmp::sleep(MS)].map(until_over);
    others.iter().for_each(|actor| actor.interrupt(SIGUSR1));
    is_over.store(true, SeqCst);
    let [computing, yielding, sleeping] = others.map(Actor::join);
    format!("{:?}", [in_channel.join(), computing, yielding, sleeping])
}

/// A goroutine borrows those to wake another, and in the adapters for allocators and tracing.
fn a_handler_runs_as_its_target_on_the_real_threads_locals() -> String {
    static IS_THERE: AtomicBool = AtomicBool::new(false);
    handle(SIGUSR1, 0);
    let stay = || {
        IS_THERE.store(true, SeqCst);
        eventually("the handler has run", || HANDLED.load(SeqCst) == 1);
    };
    let target = spawn(move || {
        // SAFETY: it captures and returns nothing.
        unsafe { gmp_core::parking::on_host_thread(stay) };
        OWN_HANDLED.with(|count| count.load(SeqCst))
    });
    eventually("it is there", || IS_THERE.load(SeqCst));
    target.interrupt(SIGUSR1);
    target.join().to_string()
}

/// Interrupts `call`. If a handler with `flags` is to let it go on, `end` then ends it.
fn interrupt(
    (name, state): (&str, &str),
    goes_on: bool,
    call: impl FnOnce() -> Result<usize, i32> + Send + 'static,
    end: impl FnOnce(),
) -> String {
    let actor = spawn(call);
    actor.until_waiting(state).interrupt(SIGUSR1);
    if goes_on {
        actor.until_waiting(state);
        end();
    }
    format!("{name}: {:?}\n", actor.join())
}

fn calls(flags: i32) -> String {
    static WORD: AtomicU32 = AtomicU32::new(0);
    const HOUR: libc::timespec = libc::timespec { tv_sec: 3600, tv_nsec: 0 };
    handle(SIGUSR1, flags);
    let (restarts, mut seen) = (flags == SA_RESTART, String::new());
    let mut on_socket = |names, goes_on, call: fn(&UnixStream) -> Result<usize, i32>| {
        let (own, mut peer) = UnixStream::pair().unwrap();
        seen += &interrupt(names, goes_on, move || call(&own), || peer.write_all(b"x").unwrap());
    };
    // SAFETY: each call gets pointers to live values, which outlast it.
    unsafe {
        on_socket(("read", "read()"), restarts, read);
        on_socket(("read with a timeout", "read()"), false, |own| {
            own.set_read_timeout(Some(Duration::from_secs(3600))).unwrap();
            read(own)
        });
        on_socket(("write of a part", "write()"), false, |own| {
            let bytes = vec![0u8; 8 << 20];
            let written = outcome(libc::write(own.as_raw_fd(), bytes.as_ptr().cast(), bytes.len()));
            written.map(|written| usize::from((1..bytes.len()).contains(&written)))
        });
        on_socket(("poll", "poll()"), false, |own| {
            outcome(libc::poll(
                &mut libc::pollfd { fd: own.as_raw_fd(), events: libc::POLLIN, revents: 0 },
                1,
                -1,
            ))
        });
        on_socket(("select", "select()"), false, |own| {
            let (fd, mut set) = (own.as_raw_fd(), std::mem::zeroed());
            libc::FD_SET(fd, &mut set);
            let result = outcome(libc::select(fd + 1, &mut set, null_mut(), null_mut(), null_mut()));
            assert!(libc::FD_ISSET(fd, &set));
            result
        });
        on_socket(("epoll_wait", "epoll_wait()"), false, |_| {
            outcome(libc::epoll_wait(
                libc::epoll_create1(libc::EPOLL_CLOEXEC),
                &mut std::mem::zeroed(),
                1,
                -1,
            ))
        });
        on_socket(("usleep", "usleep()"), false, |_| outcome(libc::usleep(u32::MAX)));
        on_socket(("sleep", "sleep()"), false, |_| Ok(usize::from(libc::sleep(3600) > 3000)));
        on_socket(("clock_nanosleep", "clock_nanosleep()"), false, |_| {
            let far = libc::timespec { tv_sec: 1 << 32, ..HOUR };
            outcome(libc::clock_nanosleep(libc::CLOCK_REALTIME, libc::TIMER_ABSTIME, &far, null_mut()))
        });
        on_socket(("pause", "pause(), holding"), false, |_| outcome(libc::pause()));

        let (reader, mut writer) = std::io::pipe().unwrap();
        let from_pipe = move || outcome(libc::read(reader.as_raw_fd(), [0u8].as_mut_ptr().cast(), 1));
        seen +=
            &interrupt(("read of a pipe", "read()"), restarts, from_pipe, || writer.write_all(b"x").unwrap());

        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (fd, address) = (listener.as_raw_fd(), listener.local_addr().unwrap());
        let accept = move || outcome(libc::accept(fd, null_mut(), null_mut())).map(|_| 0);
        seen += &interrupt(("accept", "accept()"), restarts, accept, || {
            drop(std::net::TcpStream::connect(address))
        });

        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let id = child.id() as i32;
        let wait = move || outcome(libc::waitpid(id, null_mut(), 0)).map(|_| 0);
        seen += &interrupt(("waitpid", "waitpid()"), restarts, wait, || drop(child.stdin.take()));
        _ = child.wait();

        let futex = |operation: i32, value: u32, time: *const libc::timespec| {
            outcome(libc::syscall(libc::SYS_futex, &WORD, operation | libc::FUTEX_PRIVATE_FLAG, value, time))
        };
        // The caller's own waits are on futexes too, but not while it looks.
        let wait = move || {
            futex(libc::FUTEX_WAIT, 0, null())
                .or_else(|error| if error == libc::EAGAIN { Ok(0) } else { Err(error) })
        };
        let wake = || _ = (WORD.store(1, SeqCst), futex(libc::FUTEX_WAKE, 1, null()));
        seen += &interrupt(("futex", "futex()"), restarts, wait, wake);
        let wait = move || futex(libc::FUTEX_WAIT, WORD.load(SeqCst), &HOUR);
        seen += &interrupt(("futex with a timeout", "futex()"), false, wait, || ());

        let semaphore = Box::into_raw(Box::<libc::sem_t>::new(std::mem::zeroed())) as usize;
        libc::sem_init(semaphore as _, 0, 0);
        let wait = move || outcome(libc::sem_wait(semaphore as _));
        seen += &interrupt(("sem_wait", "sem_wait()"), restarts, wait, || _ = libc::sem_post(semaphore as _));

        let mutex = Box::into_raw(Box::new(libc::PTHREAD_MUTEX_INITIALIZER)) as usize;
        libc::pthread_mutex_lock(mutex as _);
        let lock = move || outcome(libc::pthread_mutex_lock(mutex as _));
        let unlock = || _ = libc::pthread_mutex_unlock(mutex as _);
        seen += &interrupt(("pthread_mutex_lock", "pthread_mutex_lock()"), true, lock, unlock);
    }
    seen
}

fn calls_without_restart() -> String {
    calls(0)
}

fn calls_with_restart() -> String {
    calls(SA_RESTART)
}

fn an_interrupted_sleep_tells_what_is_left() -> String {
    handle(SIGUSR1, SA_RESTART);
    let sleeper = spawn(|| {
        let mut time = libc::timespec { tv_sec: 3600, tv_nsec: 0 };
        let time = &raw mut time;
        // SAFETY: it reads and writes that time.
        unsafe {
            format!("{:?} {}", outcome(libc::nanosleep(time, time)), (3000..=3600).contains(&(*time).tv_sec))
        }
    });
    sleeper.until_waiting("nanosleep()").interrupt(SIGUSR1);
    sleeper.join()
}

/// The timer repeats, so one of its signals comes during each call.
fn a_process_signal_ends_the_calls_of_main() -> String {
    handle(libc::SIGALRM, 0);
    let ((own, _peer), every) = (UnixStream::pair().unwrap(), libc::timeval { tv_sec: 0, tv_usec: 20_000 });
    // SAFETY: it reads that setting, and `pause` takes nothing.
    unsafe {
        libc::setitimer(
            libc::ITIMER_REAL,
            &libc::itimerval { it_interval: every, it_value: every },
            null_mut(),
        );
        let (parked, held) = (read(&own), outcome(libc::pause()));
        let as_main = OWN_HANDLED.with(|count| count.load(SeqCst)) >= 2;
        format!("{parked:?} {held:?} {as_main} {}", CODE.load(SeqCst))
    }
}

fn a_blocked_signal_stays_with_its_target() -> String {
    _ = [SIGUSR1, SIGUSR2].map(|signal| handle(signal, 0));
    let ((own, mut peer), (tell, told)) = (UnixStream::pair().unwrap(), mpsc::channel());
    let target = spawn(move || {
        block(&[SIGUSR1, SIGUSR2]);
        // SAFETY: it takes no pointer.
        unsafe { libc::raise(SIGUSR2) };
        tell.send(()).unwrap();
        assert_eq!(read(&own), Ok(1));
        wander();
        let (waiting, before) = (pending(), HANDLED.load(SeqCst));
        change_mask(SIG_UNBLOCK, &[SIGUSR1, SIGUSR2]);
        (waiting, before, OWN_HANDLED.with(|count| count.load(SeqCst)))
    });
    told.recv().unwrap();
    target.until_waiting("read()").kill(SIGUSR1);
    target.kill(SIGUSR1);
    let others = [(); 8].map(|()| spawn(|| (block(&[SIGUSR1, SIGUSR2]), wander(), pending()).2));
    _ = [(); 8].map(|()| spawn(wander)).map(Actor::join);
    let (others, handled) = (others.map(Actor::join).concat(), HANDLED.load(SeqCst));
    peer.write_all(b"x").unwrap();
    format!("{others:?} {handled} {:?}", target.join())
}

fn queued_signals_keep_their_values_and_their_order() -> String {
    let ((own, mut peer), signal) = (UnixStream::pair().unwrap(), libc::SIGRTMIN() + 1);
    block(&[signal]);
    let target = spawn(move || read(&own).map(|_| [(); 5].map(|()| wait_for(&[signal]).1)));
    target.until_waiting("read()");
    for value in 1..=5 {
        let sival_ptr = std::ptr::without_provenance_mut(value);
        // SAFETY: the target lives until it is joined.
        assert_eq!(unsafe { libc::pthread_sigqueue(target.id, signal, libc::sigval { sival_ptr }) }, 0);
        if value == 3 {
            peer.write_all(b"x").unwrap();
        }
    }
    format!("{:?}", target.join())
}

fn sigwait_gets_a_signal_that_is_sent_to_it() -> String {
    block(&[SIGUSR1]);
    let target = spawn(|| wait_for(&[SIGUSR1]).0);
    target.until_waiting("sigwaitinfo(), holding").kill(SIGUSR1);
    target.join().to_string()
}

/// Real-time signals do not merge, so each target must count just its own.
fn no_signal_is_lost_or_misdirected_among_switches() -> String {
    static IS_OVER: AtomicBool = AtomicBool::new(false);
    let signal = libc::SIGRTMIN() + 2;
    handle(signal, 0);
    let steps: [fn(); 4] = [
        std::thread::yield_now,
        || std::thread::sleep(MS / 20),
        || gmp::sleep(MS / 20),
        || (block(&[libc::SIGRTMIN() + 2]), change_mask(libc::SIG_SETMASK, &[]), std::thread::yield_now()).2,
    ];
    let targets = steps.map(|step| {
        spawn(move || {
            while !IS_OVER.load(SeqCst) {
                step();
            }
            OWN_HANDLED.with(|count| count.load(SeqCst))
        })
    });
    for round in 0..250 {
        targets.iter().for_each(|target| target.kill(signal));
        if round % 4 == 0 {
            std::thread::sleep(MS / 10);
        }
    }
    eventually("all have been handled", || HANDLED.load(SeqCst) == 1000);
    IS_OVER.store(true, SeqCst);
    format!("{:?}", targets.map(Actor::join))
}

fn a_bad_signal_is_refused() -> String {
    let target = spawn(|| ());
    // SAFETY: the target lives until it is joined.
    let errors = [0, -1, 32, 65].map(|signal| unsafe { libc::pthread_kill(target.id, signal) });
    target.join();
    format!("{errors:?}")
}

fn a_restarted_call_finds_that_the_handler_has_closed_its_file() -> String {
    static NUMBER: AtomicU32 = AtomicU32::new(0);
    extern "C" fn close(_: libc::c_int) {
        // SAFETY: the scene has given the descriptor up.
        unsafe { libc::close(NUMBER.load(SeqCst) as i32) };
    }
    let (near, _far) = UnixStream::pair().unwrap();
    NUMBER.store(near.as_raw_fd() as u32, SeqCst);
    // SAFETY: the handler only closes. glibc's `signal` asks for restarts.
    unsafe { libc::signal(SIGUSR1, close as *const () as usize) };
    let reader = spawn(move || read(&std::mem::ManuallyDrop::new(near)));
    reader.until_waiting("read()").kill(SIGUSR1);
    format!("{:?}", reader.join())
}
