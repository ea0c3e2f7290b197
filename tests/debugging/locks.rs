//! What a dump says of the holders of locks.

use crate::support::{eventually, run, runtime, watchdog};
use crate::util::named;
use gmp::Dump;
use gmp::dump::{GoroutineInfo, State};
use gmp::sync::atomic::{AtomicBool, Ordering::SeqCst};
use gmp::sync::{Arc, Barrier, Mutex, OnceLock, RwLock, RwLockWriteGuard};

/// Takes dumps until the goroutine `name` waits for a lock.
fn waiting(name: &str) -> (Dump, GoroutineInfo) {
    let mut found = None;
    eventually(name, || {
        let dump = gmp::dump();
        let is_it = |info: &GoroutineInfo| info.identity.name.as_deref() == Some(name) && info.lock.is_some();
        let info = dump.goroutines().find(is_it);
        found = info.map(|info| (dump, info));
        found.is_some()
    });
    found.unwrap()
}

fn holders(info: &GoroutineInfo) -> Vec<u64> {
    info.lock.as_ref().unwrap().holders.iter().map(|holder| holder.id).collect()
}

/// Takes dumps until there is a cycle, and gives the names in it.
fn cycle(dump: impl Fn() -> Dump) -> Vec<String> {
    eventually("a cycle shows", || !dump().lock_cycles().is_empty());
    let dump = dump();
    let [cycle] = dump.lock_cycles() else { panic!("{dump}") };
    assert!(dump.to_string().contains("lock cycle (a deadlock):"));
    let mut names: Vec<_> = cycle.iter().map(|step| step.waiter.name.clone().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn it_names_the_holder_of_a_mutex() {
    static LOCK: Mutex<()> = Mutex::new(());
    run(2, || {
        let (me, guard) = (gmp::current().id(), LOCK.try_lock());
        let waiters =
            [named("parked", || drop(LOCK.lock())), named("blocked", || gmp::blocking(|| drop(LOCK.lock())))];
        let (dump, info) = waiting("parked");
        assert_eq!((info.state, info.reason, holders(&info)), (State::Parked, Some("Mutex::lock"), vec![me]));
        assert_eq!((info.identity.spawn_site.unwrap().file(), info.waited.is_some()), (file!(), true));
        assert!(dump.to_string().contains(&format!(", held by goroutine {me}\n")), "{dump}");
        assert!(dump.lock_cycles().is_empty());
        assert_eq!(waiting("blocked").1.lock, info.lock);
        drop(guard);
        waiters.into_iter().for_each(|waiter| waiter.join().unwrap());
    });
}

#[test]
fn it_names_a_plain_thread_and_a_holder_that_has_ended() {
    static BY_THREAD: Mutex<()> = Mutex::new(());
    static LEAKED: Mutex<()> = Mutex::new(());
    let (_guard, thread) = (BY_THREAD.lock(), std::thread::current().name().map(String::from));
    run(2, || {
        named("first", || drop(BY_THREAD.lock()));
        let holder = waiting("first").1.lock.unwrap().holders.remove(0);
        assert_eq!((holder.name, holder.spawn_site), (thread, None));
        gmp::spawn(|| std::mem::forget(LEAKED.lock())).join().unwrap();
        named("second", || drop(LEAKED.lock()));
        assert!(waiting("second").0.to_string().contains("which has ended without unlocking"));
    });
}

#[test]
fn it_names_writers_and_readers() {
    static LOCK: RwLock<()> = RwLock::new(());
    run(2, || {
        let (me, guard) = (gmp::current().id(), LOCK.write().unwrap());
        let writer = named("writer", || drop(LOCK.write()));
        assert_eq!(holders(&waiting("writer").1), [me]);
        let guard = RwLockWriteGuard::downgrade(guard);
        assert!(waiting("writer").0.to_string().contains(&format!("held for reading by goroutine {me}\n")));
        drop(guard);
        writer.join().unwrap();

        let guards: Vec<_> = (0..6).map(|_| LOCK.read()).collect();
        named("writer", || drop(LOCK.write()));
        let (dump, info) = waiting("writer");
        assert_eq!(info.lock.unwrap().readers, 6);
        assert!(dump.to_string().contains("2 unknown readers"), "{dump}");
        drop(guards);
    });
}

#[test]
fn it_finds_a_cycle_while_others_run() {
    static LOCKS: (Mutex<()>, RwLock<()>, OnceLock<()>) = (Mutex::new(()), RwLock::new(()), OnceLock::new());
    static ALL_HOLD: Barrier = Barrier::new(3);
    run(2, || {
        gmp::spawn(|| {
            loop {
                gmp::yield_now()
            }
        });
        named("a", || drop((LOCKS.0.lock(), ALL_HOLD.wait(), LOCKS.1.write())));
        named("b", || drop((LOCKS.1.read(), ALL_HOLD.wait(), LOCKS.2.wait())));
        named("c", || *LOCKS.2.get_or_init(|| drop((ALL_HOLD.wait(), LOCKS.0.lock()))));
        _ = waiting("a");
        named("bystander", || drop(LOCKS.0.lock()));
        _ = waiting("bystander");
        assert_eq!(cycle(gmp::dump), ["a", "b", "c"]);
    });
}

#[test]
fn it_finds_a_goroutine_that_waits_for_itself() {
    static MUTEX: Mutex<()> = Mutex::new(());
    static RWLOCK: RwLock<()> = RwLock::new(());
    run(1, || {
        named("twice", || drop((MUTEX.lock(), MUTEX.lock())));
        assert_eq!(cycle(gmp::dump), ["twice"]);
    });
    run(1, || {
        named("reader", || {
            let _first = RWLOCK.read();
            named("writer", || drop(RWLOCK.write()));
            _ = waiting("writer");
            drop(RWLOCK.read());
        });
        assert_eq!(cycle(gmp::dump), ["reader"]);
    });
}

#[test]
fn a_cycle_may_pass_through_another_runtime_and_a_thread() {
    watchdog(|| {
        let shared = Arc::new(([const { Mutex::new(()) }; 3], Barrier::new(3)));
        let take = |first: usize| {
            let shared = shared.clone();
            move || drop((shared.0[first].lock(), shared.1.wait(), shared.0[(first + 1) % 3].lock()))
        };
        let (one, other) = (runtime(1), runtime(1));
        one.run(|| named("one", take(0)));
        other.run(|| named("other", take(1)));
        std::thread::Builder::new().name("thread".into()).spawn(take(2)).unwrap();
        assert_eq!(cycle(|| one.dump()), ["one", "other", "thread"]);
    });
}

/// Each lock is at times awaited by a goroutine that at other times holds the other.
#[test]
fn busy_locks_show_no_cycle() {
    run(2, || {
        let (locks, done) = ([const { Mutex::new(()) }; 2], AtomicBool::new(false));
        gmp::scope(|s| {
            for _ in 0..8 {
                s.spawn(|| {
                    for lock in locks.iter().cycle().take_while(|_| !done.load(SeqCst)) {
                        let _guard = lock.lock();
                        gmp::yield_now();
                    }
                });
            }
            let cycles = (0..100).filter(|_| !gmp::dump().lock_cycles().is_empty()).count();
            done.store(true, SeqCst);
            assert_eq!(cycles, 0);
        });
    });
}
