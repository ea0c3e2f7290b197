//! Work finds idle Ps, and nothing starves. Where the time slice is an hour, sysmon cannot be the reason.

use crate::support::{eventually, runtime, watchdog};
use crate::util::*;
use gmp::net::{TcpListener, TcpStream, unix::UnixStream};
use gmp::sync::{Barrier, Mutex, RwLock, Semaphore, WaitGroup};
use gmp::{chan, go, select};
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

#[test]
fn a_goroutine_woken_by_one_that_then_spins_goes_to_an_idle_processor() {
    let runtime = unpreempted(2);
    watchdog(|| {
        for round in 0..100 {
            let (woken, spawned) = (Flag::default(), Flag::default());
            let (raise_woken, raise_spawned) = (woken.clone(), spawned.clone());
            let parked = runtime.spawn(move || (gmp::park(), raise_woken.raise()));
            settle(&runtime);
            runtime.run(|| {
                // Quick switches first make this P look as if it would get to its own work.
                (0..round % 2 * 1000).for_each(|_| go!(|| ()).join().unwrap());
                parked.goroutine().unpark();
                woken.spin();
                go!(move || raise_spawned.raise());
                spawned.spin();
            });
        }
    });
    assert_eq!(runtime.stats().preemptions, 0);
}

/// With a thread per P and no more, a lost wake-up is a hang that no hand-off can end.
fn meet_repeatedly(procs: usize, rounds: usize) {
    let runtime = unaided(procs);
    let give_up = Instant::now() + Duration::from_secs(20);
    watchdog(|| {
        // On a machine that is busy with other things, a round can take a whole slice of the kernel's.
        for round in 0..rounds {
            if round >= 500 && Instant::now() > give_up {
                _ = writeln!(std::io::stderr(), "note: only {round} of {rounds} meetings fit in the time");
                break;
            }
            let arrived = Count::default();
            let member = move || arrived.meet(procs);
            if round % 2 == 0 {
                join_all(spawn_many(&runtime, procs, member));
            } else {
                runtime.run(|| {
                    let others = spawn_many(&runtime, procs - 1, member.clone());
                    member();
                    join_all(others);
                });
            }
        }
    });
    assert_eq!(runtime.stats().preemptions, 0);
}

#[test]
fn as_many_spinners_as_processors_always_all_run() {
    meet_repeatedly(cpus().clamp(2, 4), scaled(100_000));
}

#[test]
fn a_wake_up_spreads_to_more_processors_than_cpus() {
    meet_repeatedly(8, 200);
}

/// Starts `hog` on the only P and thread. Local, outside and sleeping goroutines must all still run.
fn assert_starves_nobody(hog: impl FnOnce(Flag) + Send + 'static) {
    let runtime = unaided(1);
    let (stop, ran) = (Flag::default(), Count::default());
    watchdog(|| {
        let (stopped, counted) = (stop.clone(), ran.clone());
        let hog = runtime.spawn(move || {
            let note = move || _ = counted.bump();
            let sleeper_note = note.clone();
            go!(move || ((0..10).for_each(|_| gmp::sleep(MS)), sleeper_note()));
            (0..1000).for_each(|_| _ = gmp::spawn(note.clone()));
            hog(stopped);
        });
        ran.reaches(1001);
        (0..10).for_each(|_| runtime.run(gmp::yield_now));
        stop.raise();
        hog.join().unwrap();
    });
}

#[test]
fn a_ping_pong_pair_starves_nobody() {
    assert_starves_nobody(|stop| {
        let first = gmp::current();
        let second = go!(move || Flag::default().repeat(|| (gmp::park(), first.unpark()).1));
        stop.repeat(|| (second.goroutine().unpark(), gmp::park()).1);
    });
}

#[test]
fn a_spawn_chain_starves_nobody() {
    fn link(stop: Flag) {
        if !stop.is_raised() {
            go!(link(stop));
        }
    }
    assert_starves_nobody(link);
}

#[test]
fn a_spawn_chain_that_leaves_a_backlog_starves_nobody() {
    fn link(stop: Flag) {
        if !stop.is_raised() {
            go!(|| ());
            go!(link(stop));
        }
    }
    assert_starves_nobody(link);
}

#[test]
fn a_loop_on_a_call_that_is_always_ready_starves_nobody() {
    let calls: [fn(); 8] = [
        gmp::yield_now,
        || gmp::sleep(Duration::ZERO),
        || gmp::sleep_until(Instant::now()),
        || gmp::park_timeout(Duration::ZERO),
        || (gmp::current().unpark(), gmp::park()).1,
        || gmp::blocking(|| ()),
        || gmp::block_on(async {}),
        || go!(|| ()).join().unwrap(),
    ];
    for call in calls {
        assert_starves_nobody(move |stop| stop.repeat(call));
    }
}

#[test]
fn a_loop_on_a_channel_or_lock_that_is_always_ready_starves_nobody() {
    fn closed() -> chan::Receiver<()> {
        chan::bounded(1).1
    }
    let calls: [fn(); 14] = [
        || chan::unbounded().0.send(()).unwrap_or(()),
        || _ = closed().recv(),
        || _ = chan::never::<()>().try_recv(),
        || _ = chan::never::<()>().recv_timeout(Duration::ZERO),
        || _ = chan::after(Duration::ZERO).recv(),
        || select! { recv(chan::never::<()>()) -> _ => (), default => () },
        || select! { recv(closed()) -> _ => (), recv(chan::never::<()>()) -> _ => () },
        || drop(Mutex::new(()).lock()),
        || drop(RwLock::new(()).read()),
        || drop(RwLock::new(()).write()),
        || drop(Semaphore::new(1).acquire()),
        || drop(Semaphore::new(0).try_acquire()),
        || WaitGroup::new().wait(),
        || _ = Barrier::new(1).wait(),
    ];
    for call in calls {
        assert_starves_nobody(move |stop| stop.repeat(call));
    }
}

#[test]
fn a_pair_that_talks_over_channels_starves_nobody() {
    for capacity in [0, 1, 100] {
        assert_starves_nobody(move |stop| {
            let ((ask, asked), (answer, answered)) = (chan::bounded(capacity), chan::bounded(capacity));
            go!(move || asked.iter().for_each(|()| answer.send(()).unwrap()));
            stop.repeat(|| (ask.send(()).unwrap(), answered.recv().unwrap()).1);
        });
    }
}

#[test]
fn a_loop_on_a_socket_that_is_always_ready_starves_nobody() {
    assert_starves_nobody(|stop| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        stop.repeat(|| (near.write_all(b"x").unwrap(), far.read_exact(&mut [0]).unwrap()).1);
    });
    assert_starves_nobody(|stop| {
        let (mut ended, _) = UnixStream::pair().unwrap();
        stop.repeat(|| assert_eq!(ended.read(&mut [0]).unwrap(), 0));
    });
}

/// A goroutine that echoes one byte at a time, calling `then` after each, and the socket that talks to it.
fn echoer(runtime: &gmp::Runtime, then: impl Fn() + Send + 'static) -> std::net::TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut stream, _): (TcpStream, _) = listener.accept().unwrap();
    runtime.spawn(move || {
        while stream.read_exact(&mut [0]).and_then(|()| stream.write_all(b"!")).is_ok() {
            then();
        }
    });
    client
}

fn ping(mut client: &std::net::TcpStream) {
    client.write_all(b"?").unwrap();
    client.read_exact(&mut [0]).unwrap();
}

#[test]
fn sockets_and_timers_are_served_after_one_event_has_woken_a_spinner() {
    for runtime in [unaided(2), unaided(4), runtime(1)] {
        for _ in 0..5 {
            let stop = Flag::default();
            let stopped = stop.clone();
            let (to_spinner, to_other) = (echoer(&runtime, move || stopped.spin()), echoer(&runtime, || ()));
            let sleeper = runtime.spawn(|| gmp::sleep(10 * MS));
            watchdog(|| {
                settle(&runtime);
                ping(&to_spinner);
                (0..5).for_each(|_| ping(&to_other));
                sleeper.join().unwrap();
            });
            stop.raise();
        }
    }
}

#[test]
fn sockets_are_served_by_a_processor_that_never_runs_dry() {
    let (runtime, stop) = (unaided(1), Flag::default());
    let (client, stopped) = (echoer(&runtime, || ()), stop.clone());
    spawn_many(&runtime, 3, move || stopped.repeat(gmp::yield_now));
    watchdog(|| (0..20).for_each(|_| ping(&client)));
    assert_eq!(runtime.stats().goroutines, 4);
}

#[test]
fn busy_processors_even_out_their_queues() {
    let (runtime, meetings) = (unaided(2), [Count::default(), Count::default()]);
    let turns: Vec<_> = (0..202).map(|_| Count::default()).collect();
    // Each spawner holds its P until both queues are full, so nobody is ever idle enough to steal.
    for share in [&turns[..2], &turns[2..]] {
        let (share, meetings) = (share.to_vec(), meetings.clone());
        runtime.spawn(move || {
            meetings[0].meet(2);
            for turns in share {
                go!(move || Flag::default().repeat(|| (compute(MS / 100), turns.bump(), gmp::yield_now()).2));
            }
            meetings[1].meet(2);
        });
    }
    eventually("like shares", || {
        let before: Vec<_> = turns.iter().map(Count::get).collect();
        let goal = before.iter().sum::<usize>() + 40 * turns.len();
        eventually("40 turns each on average", || turns.iter().map(Count::get).sum::<usize>() >= goal);
        let mut shares: Vec<_> = turns.iter().zip(before).map(|(now, before)| now.get() - before).collect();
        shares.sort();
        shares[201] <= 3 * shares[0]
    });
}

#[test]
fn yielding_goroutines_all_get_turns() {
    for procs in [1, 3] {
        let (runtime, satisfied) = (unpreempted(procs), Count::default());
        let yielders = spawn_many(&runtime, 600, move || {
            (0..20).for_each(|_| gmp::yield_now());
            satisfied.bump();
            while satisfied.get() < 600 {
                gmp::yield_now();
            }
        });
        watchdog(|| join_all(yielders));
        assert_eq!(runtime.stats().preemptions, 0);
    }
}

#[test]
fn the_latest_spawn_runs_next_and_the_rest_in_order() {
    without_chaos(|| {
        let runtime = unaided(1);
        let mut latest_was_first = 0;
        for _ in 0..100 {
            let places = runtime.run(|| {
                let turn = Count::default();
                join_all(spawn_many(&runtime, 8, move || turn.bump()))
            });
            assert!(places[..7].is_sorted(), "{places:?}");
            latest_was_first += usize::from(places[7] == 0);
        }
        // Now and then the queue goes first, so that it cannot starve.
        assert!(latest_was_first > 0);
    });
}

#[test]
fn a_spawner_that_never_yields_has_all_its_children_stolen() {
    let runtime = unpreempted(2);
    watchdog(|| {
        runtime.run(|| {
            let ran = Count::default();
            let counted = ran.clone();
            drop(spawn_many(&runtime, 5000, move || counted.bump()));
            while ran.get() < 5000 {
                std::hint::spin_loop();
            }
        })
    });
    let stats = runtime.stats();
    assert!(stats.steals + stats.handoffs > 0 && stats.preemptions == 0, "{stats:?}");
}

#[test]
fn a_std_mutex_held_across_sleep_stalls_nobody_for_good() {
    for procs in [1, 4] {
        let (runtime, mutex) = (runtime(procs), Arc::new(std::sync::Mutex::new(0)));
        let shared = Arc::clone(&mutex);
        let contenders = spawn_many(&runtime, 51, move || {
            let mut turns = shared.lock().unwrap();
            gmp::sleep(MS);
            *turns += 1;
        });
        eventually("all finish", || contenders.iter().all(gmp::JoinHandle::is_finished));
        assert_eq!(*mutex.lock().unwrap(), 51);
    }
}

#[test]
fn waking_a_crowd_does_not_keep_it_waiting_for_long() {
    const CROWD: usize = 20_000;
    let (runtime, woken) = (unpreempted(1), Count::default());
    let counted = woken.clone();
    let crowd = spawn_many(&runtime, CROWD, move || (gmp::park(), counted.bump()));
    let wake_until_one_runs = || {
        let (tx, _rx) = chan::unbounded();
        let wake = |member: &gmp::JoinHandle<_>| (member.goroutine().unpark(), tx.send(()).unwrap());
        crowd.iter().map(wake).take_while(|_| woken.get() == 0).count()
    };
    watchdog(|| {
        settle(&runtime);
        let wakes = runtime.run(wake_until_one_runs);
        assert!(wakes < CROWD / 2, "{wakes}");
    });
}
