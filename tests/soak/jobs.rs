//! The kinds of work. Each job waits for all that it starts, and checks a total.

use fastrand::Rng;
use gmp::chan::{self, RecvTimeoutError, SendTimeoutError};
use gmp::net::unix::UnixStream;
use gmp::net::{Shutdown, TcpListener, TcpStream, UdpSocket};
use gmp::sync::{Barrier, Condvar, Context, ContextError, ErrGroup, Mutex, RwLock, Semaphore, WaitGroup};
use gmp::{Builder, Priority, Runtime, go, select};
use std::cell::Cell;
use std::hint::black_box;
use std::io::{ErrorKind, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

pub type Job = fn(&mut Rng);

pub const JOBS: &[(&str, Job)] = &[
    ("spawn tree", spawn_tree),
    ("spawn burst", spawn_burst),
    ("channels", channels),
    ("select", selects),
    ("locks", locks),
    ("condvar", condvar),
    ("timers", timers),
    ("contexts", contexts),
    ("tcp", tcp),
    ("unix", unix),
    ("udp", udp),
    ("blocking", blocking),
    ("panics", panics),
    ("runtimes", runtimes),
    ("threads", threads),
    ("stacks", stacks),
    ("intercepted sockets", crate::intercepted::sockets),
    ("intercepted locks", crate::intercepted::locks),
];

const HOUR: Duration = Duration::from_secs(3600);

fn micros(rng: &mut Rng, most: u64) -> Duration {
    Duration::from_micros(rng.u64(..=most))
}

fn sum_below(end: u64) -> u64 {
    end * end.saturating_sub(1) / 2
}

/// Runs `count` goroutines, each with its index and a generator, and adds up their results.
fn fan_out(count: u64, rng: &mut Rng, work: impl Fn(u64, &mut Rng) -> u64 + Sync) -> u64 {
    gmp::scope(|scope| {
        let (work, seeds) = (&work, (0..count).map(|index| (index, rng.fork())));
        let children: Vec<_> =
            seeds.map(|(index, mut rng)| scope.spawn(move || work(index, &mut rng))).collect();
        children.into_iter().map(|child| child.join().unwrap()).sum()
    })
}

/// Takes one from an allowance for something that leaks by design, or prints.
fn spend(allowance: &AtomicUsize) -> bool {
    allowance.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
}

fn spawn_tree(rng: &mut Rng) {
    fn sum(start: u64, end: u64) -> u64 {
        if end - start == 1 {
            return start;
        }
        let left = go!(sum(start, start.midpoint(end)));
        sum(start.midpoint(end), end) + left.join().unwrap()
    }
    let end = rng.u64(1..300);
    assert_eq!(sum(0, end), sum_below(end));
}

fn spawn_burst(rng: &mut Rng) {
    let (count, total, group) = (rng.u64(1..600), Arc::new(AtomicU64::new(0)), WaitGroup::new());
    let levels = [Priority::Low, Priority::Normal, Priority::High, Priority::Max];
    let ranked = rng.u8(..4) == 0;
    group.add(count as usize);
    for number in 0..count {
        let (total, group, yields) = (total.clone(), group.clone(), rng.u8(..3));
        let priority = if ranked { levels[rng.usize(..4)] } else { Priority::Normal };
        let work = move || {
            (0..yields).for_each(|_| gmp::yield_now());
            total.fetch_add(number, Relaxed);
            group.done();
        };
        Builder::new().priority(priority).spawn(work).unwrap();
    }
    group.wait();
    assert_eq!(total.load(Relaxed), sum_below(count));
}

fn channels(rng: &mut Rng) {
    let (producers, consumers, each) = (rng.u64(1..5), rng.u64(1..5), rng.u64(1..200));
    let (sender, receiver) =
        rng.choice([0, 1, 16, 999]).filter(|&n| n < 999).map_or_else(chan::unbounded, chan::bounded);
    for producer in 0..producers {
        let sender = sender.clone();
        go!(move || (0..each).for_each(|n| sender.send(Box::new((producer, n))).unwrap()));
    }
    drop(sender);
    let total = fan_out(consumers, rng, |_, _| {
        let mut latest = [None; 5];
        let in_order = |message: Box<(u64, u64)>| {
            let (producer, n) = *message;
            assert!(latest[producer as usize].replace(n) < Some(n));
            n + 1
        };
        receiver.iter().map(in_order).sum()
    });
    assert_eq!(total, producers * sum_below(each + 1));
}

/// Sends race timeouts and a close. Each number is delivered or handed back, once.
fn selects(rng: &mut Rng) {
    let [(left, from_left), (right, from_right)] = [0, rng.usize(..3)].map(chan::bounded::<Box<u64>>);
    let (count, close_at) = (rng.u64(1..80), rng.u64(..120));
    let total = fan_out(4, rng, |role, rng| {
        let mut total = 0;
        if let Some(sender) = [&left, &right].get(role as usize) {
            for n in 0..count {
                if let Err(SendTimeoutError::Timeout(n) | SendTimeoutError::Disconnected(n)) =
                    sender.send_timeout(Box::new(n), micros(rng, 100))
                {
                    total += *n;
                }
                if n == close_at {
                    left.close();
                }
            }
            sender.close();
            return total;
        }
        loop {
            let timeout = if rng.bool() { HOUR } else { micros(rng, 50) };
            let message = select! {
                recv(from_left) -> message => message,
                recv(from_right) -> message => message,
                default(timeout) => continue,
            };
            let Ok(n) = message else { break };
            total += *n;
        }
        total + from_left.iter().chain(&from_right).map(|n| *n).sum::<u64>()
    });
    assert_eq!(total, 2 * sum_below(count));
}

fn locks(rng: &mut Rng) {
    let (workers, steps) = (rng.u64(2..12), rng.u64(1..30));
    let (counter, pair, permits, inside) =
        (Mutex::new(0), RwLock::new((0, 0)), Semaphore::new(3), AtomicU64::new(0));
    let barrier = Barrier::new(workers as usize);
    let leaders = fan_out(workers, rng, |_, rng| {
        for _ in 0..steps {
            let mut pause = || (0..rng.u8(..4) / 3).for_each(|_| gmp::yield_now());
            let mut counter = counter.lock().unwrap();
            let seen = *counter;
            pause();
            *counter = seen + 1;
            drop(counter);

            let mut writing = pair.write().unwrap();
            writing.0 += 1;
            pause();
            writing.1 += 1;
            drop(writing);

            let _permit = permits.acquire();
            assert!(inside.fetch_add(1, Relaxed) < 3);
            let reading = pair.read().unwrap();
            pause();
            assert_eq!(reading.0, reading.1);
            inside.fetch_sub(1, Relaxed);
        }
        barrier.wait().is_leader().into()
    });
    let expected = workers * steps;
    assert_eq!(
        (leaders, counter.into_inner().unwrap(), pair.into_inner().unwrap().1),
        (1, expected, expected)
    );
}

fn condvar(rng: &mut Rng) {
    let (players, turns, turn, changed) = (rng.u64(2..6), rng.u64(1..20), Mutex::new(0), Condvar::new());
    let total = fan_out(players, rng, |player, _| {
        let play = |_| {
            let mut turn =
                changed.wait_while(turn.lock().unwrap(), |turn| *turn % players != player).unwrap();
            *turn += 1;
            changed.notify_all();
            *turn - 1
        };
        (0..turns).map(play).sum()
    });
    assert_eq!(total, sum_below(players * turns));
}

fn timers(rng: &mut Rng) {
    let count = rng.u64(1..60);
    let on_time = fan_out(count, rng, |_, rng| {
        let (start, pause) = (Instant::now(), micros(rng, 1500));
        match rng.u8(..5) {
            0 => gmp::sleep(pause),
            1 => _ = chan::after(pause).recv().unwrap(),
            2 => assert_eq!(chan::never::<()>().recv_timeout(pause), Err(RecvTimeoutError::Timeout)),
            3 => {
                let timer = chan::Timer::new(HOUR);
                timer.reset(pause);
                timer.receiver().recv().unwrap();
            }
            _ => {
                let sleeper = go!(gmp::park_timeout(HOUR));
                gmp::sleep(pause);
                sleeper.goroutine().unpark();
                sleeper.join().unwrap();
            }
        }
        (start.elapsed() >= pause).into()
    });
    assert_eq!(on_time, count);
}

fn contexts(rng: &mut Rng) {
    let (group, context) = ErrGroup::with_context(&Context::background());
    let (count, cancelled, pause) = (rng.u64(1..20), Arc::new(AtomicU64::new(0)), micros(rng, 500));
    for _ in 0..count {
        let (child, cancelled) = (context.with_timeout(HOUR).0, cancelled.clone());
        group.go(move || {
            _ = child.done().recv();
            cancelled.fetch_add((child.err() == Some(ContextError::Canceled)).into(), Relaxed);
            Ok(())
        });
    }
    group.go(move || {
        let (brief, _) = context.with_timeout(pause);
        _ = brief.done().recv();
        Err(brief.err())
    });
    assert_eq!(group.wait(), Err(Some(ContextError::DeadlineExceeded)));
    assert_eq!(cancelled.load(Relaxed), count);
}

fn payload(rng: &mut Rng, most: usize) -> Vec<u8> {
    let mut bytes = vec![0; rng.usize(1..most)];
    rng.fill(&mut bytes);
    bytes
}

fn tcp(rng: &mut Rng) {
    let (listener, clients) = (TcpListener::bind("127.0.0.1:0").unwrap(), rng.u64(1..5));
    let address = listener.local_addr().unwrap();
    let served = gmp::scope(|scope| {
        let server = scope.spawn(|| {
            let echo = |stream: TcpStream| scope.spawn(move || _ = std::io::copy(&mut &stream, &mut &stream));
            listener.incoming().map_while(Result::ok).map(echo).collect::<Vec<_>>().len()
        });
        fan_out(clients, rng, |_, rng| {
            let mut stream = TcpStream::connect(address).unwrap();
            // A reset leaves no port in TIME_WAIT, of which a long run would use up the supply.
            socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO)).unwrap();
            for _ in 0..rng.u8(1..8) {
                let sent = payload(rng, 1000);
                let mut echoed = vec![0; sent.len()];
                stream.write_all(&sent).and_then(|()| stream.read_exact(&mut echoed)).unwrap();
                assert!(echoed == sent);
            }
            0
        });
        listener.close().unwrap();
        server.join().unwrap()
    });
    assert_eq!(served as u64, clients);
}

/// More than the socket holds, so both ends wait.
fn unix(rng: &mut Rng) {
    let ((near, far), sent) = (UnixStream::pair().unwrap(), payload(rng, 500_000));
    let mut received = Vec::new();
    gmp::scope(|scope| {
        scope.spawn(|| (&near).write_all(&sent).and_then(|()| near.shutdown(Shutdown::Write)).unwrap());
        (&far).read_to_end(&mut received).unwrap();
    });
    assert!(received == sent);
}

fn udp(rng: &mut Rng) {
    let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    near.connect(far.local_addr().unwrap()).and_then(|()| far.connect(near.local_addr()?)).unwrap();
    let trips = rng.u8(1..20);
    let total = fan_out(2, rng, |side, _| {
        let (socket, mut ball) = ([&near, &far][side as usize], [0]);
        for _ in 0..trips {
            if side == 0 {
                socket.send(&ball).and_then(|_| socket.recv(&mut ball)).unwrap();
            } else {
                socket.recv(&mut ball).and_then(|_| socket.send(&[ball[0] + 1])).unwrap();
            }
        }
        ball[0].into()
    });
    assert_eq!(total, 2 * u64::from(trips) - 1);
    near.set_read_timeout(Some(Duration::from_micros(100))).unwrap();
    assert!(matches!(near.recv(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut));
}

/// Goroutines hold up their threads, in each way that costs them their P.
fn blocking(rng: &mut Rng) {
    let (sender, receiver) = chan::bounded(0);
    let count = rng.u64(1..6);
    let relay = go!(move || receiver.iter().sum::<u64>());
    fan_out(count, rng, |index, rng| {
        let (pause, start) = (micros(rng, 2000), Instant::now());
        match rng.u8(..40) {
            0 => while start.elapsed() < Duration::from_millis(15) {},
            1..10 => std::thread::sleep(pause),
            10..20 => return gmp::blocking(|| sender.send(index)).map(|()| 0).unwrap(),
            _ => gmp::blocking(|| std::thread::sleep(pause)),
        }
        sender.send(index).unwrap();
        0
    });
    drop(sender);
    assert_eq!(relay.join().unwrap(), sum_below(count));
}

/// Destructors wait while they unwind, beside goroutines that must not notice.
fn panics(rng: &mut Rng) {
    struct Sleepy<'a>(&'a AtomicU64, Duration);
    impl Drop for Sleepy<'_> {
        fn drop(&mut self) {
            gmp::sleep(self.1);
            self.0.fetch_add(1, Relaxed);
        }
    }
    let (pairs, unwound, bystander) = (rng.u64(1..4), AtomicU64::new(0), Mutex::new(()));
    let total = fan_out(2 * pairs, rng, |index, rng| {
        if index % 2 == 1 {
            let _guard = bystander.lock().unwrap();
            gmp::sleep(micros(rng, 200));
            return std::thread::panicking().into();
        }
        let fail = AssertUnwindSafe(|| {
            let _sleepy = Sleepy(&unwound, micros(rng, 300));
            gmp::yield_now();
            resume_unwind(Box::new(index / 2))
        });
        *catch_unwind(fail).unwrap_err().downcast::<u64>().unwrap()
    });
    assert_eq!((total, unwound.into_inner(), bystander.is_poisoned()), (sum_below(pairs), pairs, false));

    static REPORTS: AtomicUsize = AtomicUsize::new(200);
    if rng.u8(..8) == 0 && spend(&REPORTS) {
        let failed = go!(|| resume_unwind(Box::new("on purpose")));
        assert_eq!(failed.join().unwrap_err().downcast_ref(), Some(&"on purpose"));
    }
}

/// A runtime comes, talks to this one, changes size, and goes.
fn runtimes(rng: &mut Rng) {
    let runtime = Runtime::builder().procs(rng.usize(1..4)).virtual_threads(rng.bool()).build().unwrap();
    let [(ask, asked), (answer, answered)] = [0, 1].map(chan::bounded::<u64>);
    let doubler = runtime.spawn(move || asked.iter().for_each(|n| answer.send(2 * n).unwrap()));
    let count = rng.u64(1..30);
    let double = |n| {
        if rng.u8(..8) == 0 {
            runtime.set_procs(rng.usize(1..5)).unwrap();
        }
        ask.send(n).unwrap();
        answered.recv().unwrap()
    };
    assert_eq!((0..count).map(double).sum::<u64>(), 2 * sum_below(count));

    static LEAKS: AtomicUsize = AtomicUsize::new(100);
    if spend(&LEAKS) {
        drop(runtime);
        assert!(doubler.join().is_err());
        return;
    }
    drop(ask);
    doubler.join().unwrap();
    // These have no yield point, so each either runs to its end or never starts.
    let token = Arc::new(());
    let late: Vec<_> = (0..count).map(|_| token.clone()).map(|token| runtime.spawn(|| drop(token))).collect();
    drop(runtime);
    late.into_iter().for_each(|goroutine| _ = goroutine.join());
    assert_eq!(Arc::strong_count(&token), 1);
}

/// Goroutines that are bound to threads, in each way, and a plain thread.
fn threads(rng: &mut Rng) {
    thread_local!(static VISITS: Cell<u64> = const { Cell::new(0) });
    gmp::goroutine_local!(static INDEX: Cell<u64> = Cell::new(u64::MAX));
    let count = rng.u64(1..8);
    let total = fan_out(count, rng, |index, rng| {
        INDEX.set(index);
        let stay = || {
            let thread = std::thread::current().id();
            gmp::sleep(micros(rng, 300));
            gmp::yield_now();
            assert_eq!(std::thread::current().id(), thread);
            INDEX.get()
        };
        match index % 4 {
            0 => gmp::pinned(stay),
            1 => gmp::lock_os_thread(stay),
            2 => {
                for _ in 0..20 {
                    VISITS.set(VISITS.get() + 1);
                    gmp::yield_now();
                }
                INDEX.get()
            }
            _ => {
                let (sender, receiver) = chan::bounded(0);
                std::thread::spawn(move || sender.send(index).unwrap());
                receiver.recv().unwrap()
            }
        }
    });
    assert_eq!(total, sum_below(count));
}

/// Deep frames keep their contents while they wait, move, grow and are shrunk.
fn stacks(rng: &mut Rng) {
    fn dive(depth: u64, pause: Duration) -> u64 {
        let frame = black_box([depth; 128]);
        let below = match depth {
            0 => {
                gmp::sleep(pause);
                0
            }
            _ => gmp::grow(32 << 10, || dive(depth - 1, pause)),
        };
        if depth.is_multiple_of(16) {
            gmp::yield_now();
        }
        below + black_box(&frame).iter().sum::<u64>() / 128
    }
    let (depth, pause) = (rng.u64(..200), micros(rng, 1000));
    let diver = Builder::new().stack_size(64 << rng.u8(10..13)).spawn(move || dive(depth, pause));
    assert_eq!(diver.unwrap().join().unwrap(), sum_below(depth + 1));
}
