//! Records what concurrent callers of channels, selects and locks saw, and looks for a sequential order that
//! explains it. The seed decides the calls; the machine decides how they overlap.

mod spec;

use crate::support::{runtime, watchdog};
use fastrand::Rng;
use gmp::chan::{Receiver, RecvTimeoutError, Select, SendTimeoutError, Sender, bounded};
use gmp::sync::{Mutex, RwLock, Semaphore};
use spec::{Arm, CAPACITIES, Call, Event, Hold, PERMITS, is_linearizable};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

const CALLERS: u32 = 3;
const STEPS: u32 = 6;

struct World {
    channels: [(Sender<u32>, Receiver<u32>); 4],
    idle: (Sender<u32>, Receiver<u32>),
    mutex: Mutex<()>,
    rwlock: RwLock<()>,
    semaphore: Semaphore,
    clock: AtomicU32,
    arrived: AtomicU32,
}

struct Caller<'a> {
    world: &'a World,
    rng: Rng,
    calls: Vec<Call>,
    last_message: u32,
}

impl Caller<'_> {
    fn record(&mut self, reserves: Vec<usize>, call: impl FnOnce() -> Event) {
        let began = self.world.clock.fetch_add(1, SeqCst);
        let event = call();
        self.calls.push(Call { event, began, ended: self.world.clock.fetch_add(1, SeqCst), reserves });
    }

    fn send_arm(&mut self, at: usize) -> Arm {
        self.last_message += 1;
        Arm::Send(at, self.last_message)
    }

    fn any_arm(&mut self) -> Arm {
        let at = self.rng.usize(..CAPACITIES.len());
        if self.rng.bool() { self.send_arm(at) } else { Arm::Recv(at) }
    }

    fn any_timeout(&mut self) -> Duration {
        Duration::from_micros([0, 0, 1, 100][self.rng.usize(..4)])
    }

    fn plain(&mut self, arm: Arm, timeout: Duration) {
        let channels = &self.world.channels;
        self.record(Vec::new(), || match arm {
            Arm::Send(at, message) => match channels[at].0.send_timeout(message, timeout) {
                Ok(()) => Event::Sent(at, message),
                Err(SendTimeoutError::Timeout(_)) => Event::GaveUp(vec![arm]),
                Err(SendTimeoutError::Disconnected(_)) => Event::Disconnected(arm),
            },
            Arm::Recv(at) => match channels[at].1.recv_timeout(timeout) {
                Ok(message) => Event::Received(at, message),
                Err(RecvTimeoutError::Timeout) => Event::GaveUp(vec![arm]),
                Err(RecvTimeoutError::Disconnected) => Event::Disconnected(arm),
            },
        });
    }

    fn select(&mut self, arms: Vec<Arm>, timeout: Duration) {
        let World { channels, idle, .. } = self.world;
        let mut select = if self.rng.bool() { Select::new() } else { Select::new_biased() };
        // Idle arms lie between the others, so that the channels have time to change during one pass.
        const SPACING: usize = 40;
        for arm in &arms {
            match *arm {
                Arm::Send(at, _) => select.send(&channels[at].0),
                Arm::Recv(at) => select.recv(&channels[at].1),
            };
            (1..SPACING).for_each(|_| _ = select.recv(&idle.1));
        }
        let reserves =
            arms.iter().filter_map(|arm| if let Arm::Send(at, _) = arm { Some(*at) } else { None });
        self.record(reserves.collect(), || {
            let chosen = if timeout.is_zero() {
                select.try_select().ok()
            } else {
                select.select_timeout(timeout).ok()
            };
            let Some(chosen) = chosen else { return Event::GaveUp(arms.clone()) };
            let arm = arms[chosen.index() / SPACING];
            let event = match arm {
                Arm::Send(at, message) => {
                    chosen.send(&channels[at].0, message).ok().map(|()| Event::Sent(at, message))
                }
                Arm::Recv(at) => {
                    chosen.recv(&channels[at].1).ok().map(|message| Event::Received(at, message))
                }
            };
            event.unwrap_or(Event::Disconnected(arm))
        });
    }

    fn use_channels(&mut self) {
        let timeout = self.any_timeout();
        match self.rng.u32(..40) {
            0 => {
                let (channels, at) = (&self.world.channels, self.rng.usize(..CAPACITIES.len()));
                self.record(Vec::new(), || {
                    channels[at].0.close();
                    Event::Closed(at)
                });
            }
            1..10 => {
                let arm = self.any_arm();
                self.plain(arm, timeout);
            }
            // Fills one channel and then drains another, and back.
            10..20 => {
                for (to, from) in [(0, 2), (2, 0)] {
                    let arm = self.send_arm(to);
                    self.plain(arm, Duration::ZERO);
                    self.plain(Arm::Recv(from), Duration::ZERO);
                }
            }
            20..30 => self.select(vec![Arm::Recv(0), Arm::Recv(2)], timeout),
            _ => {
                let arms = (0..self.rng.usize(1..4)).map(|_| self.any_arm()).collect();
                self.select(arms, timeout);
            }
        }
    }

    fn hold<G>(&mut self, hold: Hold, wait: impl FnOnce() -> G, attempt: impl FnOnce() -> Option<G>) {
        let (waits, mut guard) = (self.rng.bool(), None);
        self.record(Vec::new(), || {
            guard = if waits { Some(wait()) } else { attempt() };
            if guard.is_some() { Event::Acquired(hold) } else { Event::Refused(hold) }
        });
        if guard.is_some() {
            self.use_channels();
            self.record(Vec::new(), || {
                drop(guard);
                Event::Released(hold)
            });
        }
    }

    /// At most twenty calls in all.
    fn play(mut self) -> Vec<Call> {
        let World { mutex, rwlock, semaphore, arrived, .. } = self.world;
        arrived.fetch_add(1, SeqCst);
        while arrived.load(SeqCst) < CALLERS {
            gmp::yield_now();
        }
        for _ in 0..STEPS {
            let n = self.rng.usize(1..=PERMITS);
            match self.rng.u32(..10) {
                _ if self.calls.len() > 14 => break,
                0 => self.hold(Hold::Mutex, || mutex.lock().unwrap(), || mutex.try_lock().ok()),
                1 => self.hold(Hold::Read, || rwlock.read().unwrap(), || rwlock.try_read().ok()),
                2 => self.hold(Hold::Write, || rwlock.write().unwrap(), || rwlock.try_write().ok()),
                3 => self.hold(
                    Hold::Permits(n),
                    || semaphore.acquire_many(n),
                    || semaphore.try_acquire_many(n),
                ),
                _ => self.use_channels(),
            }
        }
        self.calls
    }
}

/// One caller is this thread, and the others are goroutines.
fn record_history(runtime: &gmp::Runtime, seed: u64) -> Vec<Call> {
    let world = std::sync::Arc::new(World {
        channels: CAPACITIES.map(bounded),
        idle: bounded(0),
        mutex: Mutex::new(()),
        rwlock: RwLock::new(()),
        semaphore: Semaphore::new(PERMITS),
        clock: AtomicU32::new(0),
        arrived: AtomicU32::new(0),
    });
    let play = move |caller: u32| {
        let rng = Rng::with_seed(seed * u64::from(CALLERS) + u64::from(caller));
        Caller { world: &world, rng, calls: Vec::new(), last_message: caller * 100 }.play()
    };
    let others: Vec<_> = (1..CALLERS)
        .map(|caller| (play.clone(), caller))
        .map(|(play, caller)| runtime.spawn(move || play(caller)))
        .collect();
    let mut history = play(0);
    history.extend(others.into_iter().flat_map(|other| other.join().unwrap()));
    history.sort_by_key(|call| call.began);
    history
}

/// `GMP_TEST_HISTORIES` asks for another number of them.
#[test]
fn some_sequential_order_explains_each_history() {
    let count = std::env::var("GMP_TEST_HISTORIES").map_or(1500, |text| text.parse().unwrap());
    watchdog(|| {
        let (runtime, mut overlapping) = (runtime(2), 0);
        for seed in 0..count {
            let history = record_history(&runtime, seed);
            let lines = || history.iter().map(|call| format!("{call:?}\n")).collect::<String>();
            assert!(is_linearizable(&history), "nothing explains seed {seed}:\n{}", lines());
            overlapping += u64::from(history.windows(2).any(|pair| pair[1].began < pair[0].ended));
        }
        assert!(overlapping > count / 4, "only {overlapping} histories had concurrent calls");
    });
}

#[test]
fn the_search_rejects_what_cannot_happen() {
    let explains = |calls: &[(u32, u32, Event)]| {
        let call =
            |(began, ended, event): (u32, u32, Event)| Call { event, began, ended, reserves: Vec::new() };
        is_linearizable(&calls.iter().cloned().map(call).collect::<Vec<_>>())
    };
    let gave_up = (2, 7, Event::GaveUp(vec![Arm::Recv(0), Arm::Recv(2)]));
    let (first, second, taken) = ((0, 1, Event::Sent(0, 1)), Event::Sent(2, 2), Event::Received(0, 1));
    assert!(explains(&[first.clone(), gave_up.clone(), (3, 4, taken.clone()), (5, 6, second.clone())]));
    assert!(!explains(&[first, gave_up, (3, 4, second), (5, 6, taken)]));
    assert!(explains(&[(0, 2, Event::Sent(3, 1)), (1, 3, Event::Received(3, 1))]));
    assert!(!explains(&[(0, 1, Event::Sent(3, 1)), (2, 3, Event::Received(3, 1))]));
    assert!(!explains(&[(0, 2, Event::Acquired(Hold::Read)), (1, 3, Event::Acquired(Hold::Write))]));
    assert!(!explains(&[(0, 1, Event::Refused(Hold::Mutex))]));
}
