//! Deadlock reports. They depend on every thread of the process, and a test harness has threads of its
//! own, so this binary has none: it runs each program below as the `main` of a child process.

#[path = "../support/mod.rs"]
mod support;

use gmp::sync::{Context, Mutex};
use gmp::{Builder, chan};
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

gmp::intercept!();

/// Several times as long as a report takes to come.
const A_WHILE: Duration = Duration::from_millis(1200);
const HEADLINE: &str = "gmp: deadlock";

/// A program, its `GMP_DEBUG`, and what its report has to say. One that expects nothing must end in silence.
type Case = (&'static str, fn(), &'static str, &'static [&'static str]);

macro_rules! cases {
    ($($program:ident $($debug:literal)? => $report:expr,)*) => {
        &[$((stringify!($program), $program, concat!($($debug)?), &$report)),*]
    };
}

const CASES: &[Case] = cases! {
    locks_in_opposite_orders => ["thread \"main\" [", "\"east\" [Mutex::lock", "\"west\" [Mutex::lock", "transfer"],
    main_waits_last => ["thread \"main\" [chan receive", "0 goroutines"],
    plain_threads_wait_too => ["thread \"helper\" [chan receive"],
    the_only_sender_ends_without_sending => ["thread \"main\" [chan receive"],
    two_runtimes_wait_for_each_other => ["runtime 1:", "runtime 2:"],
    a_wait_inside_blocking => ["holding its thread"],
    a_wait_inside_lock_os_thread => ["thread \"gmp-locked\" [chan receive", "[lock_os_thread"],
    a_pinned_goroutine_waits => ["[chan receive", "pinned to thread"],
    timers_sockets_and_signals_are_over => ["thread \"main\" [chan receive"],
    observers_are_no_way_out "schedtrace=50,sigquit=dump,trace=/dev/null" => ["thread \"main\" [chan receive"],
    futures_wait_for_each_other => ["thread \"main\" [join", "[future"],
    a_future_sleeps => [],
    virtual_threads_wait_on_stds_locks => ["[futex()"],
    a_goroutine_sleeps => [],
    main_has_a_timeout => [],
    a_timer_channel_will_fire => [],
    a_context_will_expire => [],
    a_future_waits_for_a_timer => [],
    a_goroutine_computes => [],
    a_goroutine_is_in_a_system_call => [],
    a_result_is_slow_to_drop => [],
    a_plain_thread_will_send => [],
    threads_hand_on_the_duty_to_send => [],
    a_dropped_runtimes_thread_will_send => [],
    main_is_busy_elsewhere => [],
    a_goroutine_waits_for_another_process => [],
    a_signal_will_come => [],
    tokio_waits_for_another_process => [],
    an_intercepted_read_waits_for_another_process => [],
    an_intercepted_wait_for_a_child => [],
    a_plain_thread_will_wake_a_futex => [],
    a_signal_handler_will_wake_a_futex => [],
    an_idle_server_is_left_alone => [],
};

fn main() {
    if let Ok(name) = std::env::var("GMP_TEST_CHILD") {
        return CASES.iter().find(|case| case.0 == name).unwrap().1();
    }
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let has = |flag: &str| arguments.iter().any(|argument| argument == flag);
    let filters: Vec<_> =
        arguments.iter().filter(|word| !word.starts_with('-') && *word != "terse").collect();
    let skipped: Vec<_> = arguments.iter().filter_map(|word| word.strip_prefix("--skip=")).collect();
    let is_chosen = |name: &str| {
        (filters.is_empty() || filters.iter().any(|filter| name.contains(*filter)))
            && !skipped.iter().any(|part| name.contains(part))
    };
    let chosen: Vec<_> = CASES.iter().filter(|case| is_chosen(case.0) && !has("--ignored")).collect();
    if has("--list") {
        return chosen.iter().for_each(|case| println!("{}: test", case.0));
    }
    thread::scope(|threads| {
        for case in chosen {
            thread::Builder::new().name(case.0.into()).spawn_scoped(threads, || check(case)).unwrap();
        }
    });
}

fn check(&(name, _, debug, expected): &Case) {
    let runner = std::env::var("GMP_TEST_RUNNER").unwrap_or_default();
    if !runner.is_empty() && !expected.is_empty() {
        return println!("test {name} ... ignored, since an emulator's own threads hold every report back");
    }
    let mut words = runner.split_whitespace().map(Into::into).chain(std::env::current_exe());
    let mut command = Command::new(words.next().unwrap());
    let debug = format!("{},{debug}", std::env::var("GMP_DEBUG").unwrap_or_default());
    command.args(words).env("GMP_TEST_CHILD", name).env("GMP_DEBUG", debug).stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let (stderr, (sender, lines)) = (BufReader::new(child.stderr.take().unwrap()), mpsc::channel());
    thread::spawn(move || stderr.lines().try_for_each(|line| sender.send(line.unwrap())));

    // After a report, stays a while longer to see that there is no second one, and no exit.
    let (mut text, mut deadline) = (String::new(), std::time::Instant::now() + support::patience() / 2);
    let ended = loop {
        match lines.recv_timeout(deadline.saturating_duration_since(std::time::Instant::now())) {
            Ok(line) if line.starts_with("SCHED") => {}
            Ok(line) => {
                deadline =
                    if line.starts_with(HEADLINE) { std::time::Instant::now() + A_WHILE } else { deadline };
                text += &(line + "\n");
            }
            Err(error) => break error == RecvTimeoutError::Disconnected,
        }
    };
    if !ended {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    if expected.is_empty() {
        assert!(status.success() && text.is_empty(), "{status}:\n{text}");
    } else {
        assert!(!ended && text.matches(HEADLINE).count() == 1, "{status}:\n{text}");
        expected.iter().for_each(|part| assert!(text.contains(part), "no {part} in:\n{text}"));
    }
    println!("test {name} ... ok");
}

fn wait_for_ever() {
    let (_sender, receiver) = chan::bounded::<()>(0);
    _ = receiver.recv();
}

/// Waits on gmp, with a runtime started, for the message that `arrange` has somebody send.
fn await_message(arrange: impl FnOnce(chan::Sender<()>)) {
    gmp::spawn(wait_for_ever);
    let (sender, receiver) = chan::bounded(1);
    arrange(sender.clone());
    receiver.recv().unwrap();
}

fn send_after(wait: impl FnOnce() + Send + 'static) {
    await_message(|sender| {
        gmp::spawn(move || {
            wait();
            sender.send(())
        });
    });
}

fn locks_in_opposite_orders() {
    #[inline(never)]
    fn transfer(from: &Mutex<()>, to: &Mutex<()>, both_hold_one: &gmp::sync::Barrier) {
        let _from = from.lock();
        both_hold_one.wait();
        let _to = to.lock();
    }
    let (a, b, barrier) = (Mutex::new(()), Mutex::new(()), gmp::sync::Barrier::new(2));
    gmp::scope(|scope| {
        Builder::new().name("east".into()).spawn_scoped(scope, || transfer(&a, &b, &barrier)).unwrap();
        Builder::new().name("west".into()).spawn_scoped(scope, || transfer(&b, &a, &barrier)).unwrap();
    });
}

fn main_waits_last() {
    gmp::spawn(|| ()).join().unwrap();
    thread::sleep(A_WHILE);
    wait_for_ever();
}

fn plain_threads_wait_too() {
    await_message(|_| _ = thread::Builder::new().name("helper".into()).spawn(wait_for_ever));
}

fn the_only_sender_ends_without_sending() {
    await_message(|_| _ = thread::spawn(|| thread::sleep(A_WHILE)));
}

fn two_runtimes_wait_for_each_other() {
    let (one, other) = (support::runtime(2), support::runtime(2));
    one.run(|| other.run(wait_for_ever));
}

fn a_wait_inside_blocking() {
    send_after(|| gmp::blocking(wait_for_ever));
}

fn a_wait_inside_lock_os_thread() {
    send_after(|| gmp::lock_os_thread(wait_for_ever));
}

fn a_pinned_goroutine_waits() {
    support::runtime(1).run(|| gmp::pinned(wait_for_ever));
}

fn timers_sockets_and_signals_are_over() {
    let signals = gmp::signal::notify(&[gmp::signal::SIGUSR1]).unwrap();
    let (mut near, mut far) = gmp::net::unix::UnixStream::pair().unwrap();
    let reader = gmp::spawn(move || near.read_exact(&mut [0]).map(|()| near));
    let sleeper = gmp::spawn(|| gmp::park_timeout(Duration::from_secs(3600)));
    gmp::block_on(chan::after(A_WHILE).recv_async()).unwrap();
    far.write_all(b"!").unwrap();
    sleeper.goroutine().unpark();
    let _still_open = reader.join().unwrap().unwrap();
    drop(signals);
    wait_for_ever();
}

fn observers_are_no_way_out() {
    await_message(drop);
}

fn futures_wait_for_each_other() {
    let ((_to_first, first), (_to_second, second)) = (chan::bounded::<()>(0), chan::bounded::<()>(0));
    gmp::spawn_future(async move { first.recv_async().await });
    let sleep_then_wait = async move {
        gmp::sleep_async(Duration::from_millis(10)).await;
        second.recv_async().await
    };
    _ = gmp::spawn_future(sleep_then_wait).join();
}

fn a_future_sleeps() {
    gmp::spawn_future(gmp::sleep_async(A_WHILE)).join().unwrap();
}

fn a_goroutine_sleeps() {
    send_after(|| gmp::sleep(A_WHILE));
}

fn main_has_a_timeout() {
    gmp::spawn(wait_for_ever);
    gmp::park_timeout(A_WHILE);
}

fn a_timer_channel_will_fire() {
    send_after(
        || gmp::select! { recv(chan::after(A_WHILE)) -> _ => (), recv(chan::never::<()>()) -> _ => () },
    );
}

fn a_context_will_expire() {
    send_after(|| _ = Context::background().with_timeout(A_WHILE).0.done().recv());
}

fn a_future_waits_for_a_timer() {
    send_after(|| _ = gmp::block_on(chan::after(A_WHILE).recv_async()));
}

fn a_goroutine_computes() {
    send_after(|| {
        let start = std::time::Instant::now();
        while start.elapsed() < A_WHILE {}
    });
}

fn a_goroutine_is_in_a_system_call() {
    send_after(|| {
        thread::sleep(A_WHILE);
        gmp::blocking(|| thread::sleep(A_WHILE));
    });
}

/// By then the goroutine counts as finished, and only its thread shows that it is not.
fn a_result_is_slow_to_drop() {
    struct Slow(chan::Sender<()>);
    impl Drop for Slow {
        fn drop(&mut self) {
            thread::sleep(A_WHILE);
            self.0.send(()).unwrap();
        }
    }
    await_message(|sender| {
        let detached = gmp::spawn(move || (gmp::park(), Slow(sender))).goroutine().clone();
        detached.unpark();
    });
}

fn a_plain_thread_will_send() {
    await_message(|sender| _ = thread::spawn(move || (thread::sleep(A_WHILE), sender.send(()))));
}

fn threads_hand_on_the_duty_to_send() {
    fn relay(left: u32, sender: chan::Sender<()>) {
        thread::sleep(A_WHILE / 1000);
        if left == 0 {
            sender.send(()).unwrap()
        } else {
            drop(thread::spawn(move || relay(left - 1, sender)))
        }
    }
    await_message(|sender| relay(1000, sender));
}

fn a_dropped_runtimes_thread_will_send() {
    await_message(|sender| {
        let runtime = gmp::Runtime::builder().procs(1).virtual_threads(false).build().unwrap();
        let (started, has_started) = mpsc::channel();
        runtime.spawn(move || (started.send(()), thread::sleep(A_WHILE), sender.try_send(())));
        has_started.recv().unwrap();
    });
}

fn main_is_busy_elsewhere() {
    gmp::spawn(wait_for_ever);
    thread::sleep(A_WHILE);
}

/// The shell runs `script` after a while.
fn shell_later(script: &str) -> std::process::Child {
    let script = format!("sleep {}; {script}", A_WHILE.as_secs_f32());
    Command::new("sh").args(["-c", &script]).stdout(Stdio::piped()).spawn().unwrap()
}

fn a_goroutine_waits_for_another_process() {
    let mut child = shell_later("echo");
    let mut output = gmp::net::Pollable::new(child.stdout.take().unwrap()).unwrap();
    send_after(move || output.read_exact(&mut [0]).unwrap());
    child.wait().unwrap();
}

/// The main thread waits on gmp meanwhile.
fn on_virtual_thread(body: impl FnOnce() + Send + 'static) {
    Builder::new().virtual_thread(true).spawn(body).unwrap().join().unwrap();
}

fn virtual_threads_wait_on_stds_locks() {
    on_virtual_thread(|| {
        if gmp::stats().interception != gmp::Interception::On {
            eprintln!("calls are not intercepted, so no [futex()] can be reported");
            wait_for_ever();
        }
        let (_sender, receiver) = mpsc::channel::<()>();
        _ = receiver.recv();
    });
}

fn an_intercepted_read_waits_for_another_process() {
    let mut child = shell_later("echo");
    let mut output = child.stdout.take().unwrap();
    on_virtual_thread(move || output.read_exact(&mut [0]).unwrap());
    child.wait().unwrap();
}

fn an_intercepted_wait_for_a_child() {
    on_virtual_thread(|| assert!(shell_later("true").wait().unwrap().success()));
}

fn a_plain_thread_will_wake_a_futex() {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        thread::sleep(A_WHILE);
        sender.send(()).unwrap();
    });
    on_virtual_thread(move || receiver.recv().unwrap());
}

fn a_signal_handler_will_wake_a_futex() {
    static SIGNALLED: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    extern "C" fn handler(_: i32) {
        _ = SIGNALLED.set(());
    }
    // SAFETY: the handler only sets a flag and wakes its waiter.
    unsafe { libc::signal(libc::SIGUSR1, handler as extern "C" fn(i32) as usize) };
    let mut child = shell_later(&format!("kill -USR1 {}", std::process::id()));
    on_virtual_thread(|| *SIGNALLED.wait());
    child.wait().unwrap();
}

/// With the feature `tokio`, the cases with futures show that its idle reactor holds no report back.
fn tokio_waits_for_another_process() {
    #[cfg(not(feature = "tokio"))]
    println!("SKIPPED tokio_waits_for_another_process: it needs the feature `tokio`");
    #[cfg(feature = "tokio")]
    gmp::block_on(async {
        let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
        let (seconds, far) = (A_WHILE.as_secs_f32().to_string(), std::os::fd::OwnedFd::from(far));
        let mut child = Command::new("sleep").arg(seconds).stdout(far).spawn().unwrap();
        near.set_nonblocking(true).unwrap();
        tokio::net::UnixStream::from_std(near).unwrap().readable().await.unwrap();
        child.wait().unwrap();
    });
}

fn a_signal_will_come() {
    let signals = gmp::signal::notify(&[gmp::signal::SIGUSR1]).unwrap();
    let mut child = shell_later(&format!("kill -USR1 {}", std::process::id()));
    send_after(move || _ = signals.recv());
    child.wait().unwrap();
}

/// The main thread waits on gmp, another thread exists, and still the janitor never wakes.
fn an_idle_server_is_left_alone() {
    let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
    gmp::spawn(move || listener.accept());
    let watch = || {
        let janitor =
            std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten().map(|task| task.path());
        let statuses = janitor.filter_map(|task| std::fs::read_to_string(task.join("status")).ok());
        let status = statuses.into_iter().find(|status| status.contains("gmp-janitor"));
        status.map(|status| status.lines().find(|line| line.starts_with("voluntary")).unwrap().to_owned())
    };
    await_message(|sender| {
        thread::spawn(move || {
            thread::sleep(A_WHILE);
            let before = watch();
            thread::sleep(2 * A_WHILE);
            if watch() != before || before.is_none() && cfg!(target_os = "linux") {
                eprintln!("the janitor has woken: from {before:?} to {:?}", watch());
            }
            sender.send(())
        });
    });
}
