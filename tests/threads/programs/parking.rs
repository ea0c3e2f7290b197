//! `thread::park` and `std::thread::park` share one token. A lost token hangs a program here.

use super::thread;
use crate::programs::MOMENT;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

const PARKS: [fn(); 2] = [thread::park, std::thread::park];
const TIMED_PARKS: [fn(Duration); 2] = [thread::park_timeout, std::thread::park_timeout];
const UNPARKS: [fn(); 2] = [|| thread::current().unpark(), || std::thread::current().unpark()];
const HOUR: Duration = Duration::from_secs(3600);

fn on_a_thread(work: impl FnOnce() + Send + 'static) {
    thread::spawn(work).join().unwrap();
}

/// Whether `park` waits out its time. Neither library wakes for no reason, although both may.
fn finds_no_token(park: fn(Duration)) -> bool {
    let start = Instant::now();
    park(MOMENT);
    start.elapsed() >= MOMENT
}

fn park_until(done: &AtomicBool, park: fn()) {
    while !done.load(SeqCst) {
        park();
    }
}

pub fn a_handles_unpark_ends_stds_park() {
    for park in [std::thread::park, || std::thread::park_timeout(HOUR)] {
        for delay in [Duration::ZERO, 5 * MOMENT] {
            let done = AtomicBool::new(false);
            thread::scope(|scope| {
                let parked = scope.spawn(|| park_until(&done, park));
                thread::sleep(delay);
                done.store(true, SeqCst);
                parked.thread().unpark();
            });
        }
    }
}

pub fn stds_unpark_ends_park() {
    for park in [thread::park, || thread::park_timeout(HOUR)] {
        for delay in [Duration::ZERO, 5 * MOMENT] {
            let (done, (introduce, introduced)) = (AtomicBool::new(false), mpsc::channel());
            thread::scope(|scope| {
                scope.spawn(|| (introduce.send(std::thread::current()).unwrap(), park_until(&done, park)));
                let parked = introduced.recv().unwrap();
                thread::sleep(delay);
                done.store(true, SeqCst);
                parked.unpark();
            });
        }
    }
}

pub fn a_token_that_came_first_serves_either_park() {
    for unpark in UNPARKS {
        PARKS.into_iter().for_each(|park| on_a_thread(move || (unpark(), park()).1));
    }
}

pub fn tokens_of_either_kind_do_not_add_up() {
    for park in PARKS {
        for timed_park in TIMED_PARKS {
            on_a_thread(move || {
                UNPARKS.into_iter().chain(UNPARKS).for_each(|unpark| unpark());
                park();
                assert!(finds_no_token(timed_park));
            });
        }
    }
}

pub fn a_new_thread_has_no_token() {
    for park in TIMED_PARKS.repeat(5) {
        let leave_tokens = || {
            UNPARKS.into_iter().for_each(|unpark| unpark());
            (thread::current(), std::thread::current())
        };
        let ended = thread::spawn(leave_tokens).join().unwrap();
        on_a_thread(move || {
            ended.0.unpark();
            ended.1.unpark();
            assert!(finds_no_token(park));
        });
    }
}

pub fn other_waits_leave_the_token() {
    for unpark in UNPARKS {
        for park in PARKS {
            on_a_thread(move || {
                unpark();
                let start = Instant::now();
                thread::sleep(MOMENT);
                assert!(start.elapsed() >= MOMENT);
                on_a_thread(thread::yield_now);
                park();
            });
        }
    }
}

pub fn two_threads_take_turns_with_mixed_calls() -> usize {
    let (turn, players) = (Arc::new(AtomicUsize::new(0)), Arc::new([OnceLock::new(), OnceLock::new()]));
    let play = |side: usize| {
        let (turn, players) = (turn.clone(), players.clone());
        thread::spawn(move || {
            players[side].set((thread::current(), std::thread::current())).unwrap();
            let other = players[1 - side].wait();
            for round in 0..200 {
                while turn.load(SeqCst) % 2 != side {
                    PARKS[round % 2]();
                }
                turn.fetch_add(1, SeqCst);
                if round % 4 < 2 { other.0.unpark() } else { other.1.unpark() }
            }
        })
    };
    [0, 1].map(play).into_iter().for_each(|player| player.join().unwrap());
    turn.load(SeqCst)
}
