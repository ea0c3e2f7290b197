//! The calls that promise never to switch goroutines, each made far more often than any budget allows.

use crate::helpers::HOUR;
use crate::support::{eventually, watchdog};
use gmp::chan::{self, Ticker, Timer};
use gmp::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use gmp::sync::{Arc, Condvar, Context, ErrGroup, LazyLock, Mutex, Once, OnceLock, RwLock, RwLockWriteGuard};
use gmp::sync::{Semaphore, WaitGroup, mpsc};
use std::cell::Cell;
use std::task::{Poll, Waker};
use std::thread::ThreadId;

const CALLS: usize = 3000;

/// Runs `body` on one P whose time slice never ends.
pub fn on_one_patient_p(body: impl FnOnce() + Send) {
    watchdog(|| gmp::Runtime::builder().procs(1).time_slice(HOUR).build().unwrap().run(body));
}

#[inline(never)]
fn this_thread() -> ThreadId {
    std::thread::current().id()
}

/// Whether `calls` gives way to a queued goroutine.
///
/// That goroutine may also run because the P was handed off, but then on another thread, while this one stays.
fn switches(calls: impl FnOnce()) -> bool {
    let handoffs = gmp::stats().handoffs;
    // An earlier hand-off may have left this goroutine without its P, which would run the witness uncounted.
    gmp::yield_now();
    let thread = this_thread();
    let witness = Arc::new(std::sync::OnceLock::new());
    let seen = witness.clone();
    gmp::spawn(move || seen.set(this_thread()));
    calls();
    let ran_here = |&other: &ThreadId| other == thread || gmp::stats().handoffs == handoffs;
    this_thread() != thread || witness.get().is_some_and(ran_here)
}

#[track_caller]
fn repeats_without_switching<T>(mut call: impl FnMut() -> T) {
    assert!(!switches(|| (0..CALLS).for_each(|_| drop(call()))));
}

/// Parks a goroutine in `wait` on each of many new objects. `hold` gives what `release` then wakes it with.
#[track_caller]
fn wakes_without_switching<T: Sync, Held>(
    objects: &[T],
    hold: impl Fn(usize) -> Held,
    wait: impl Fn(&T) + Sync,
    release: impl Fn(Held),
) {
    let started = AtomicUsize::new(0);
    let switched = gmp::scope(|s| {
        let held: Vec<_> = (0..objects.len()).map(hold).collect();
        for object in objects {
            s.spawn(|| {
                started.fetch_add(1, SeqCst);
                wait(object);
            });
        }
        eventually("the waiters start", || started.load(SeqCst) == objects.len());
        switches(|| held.into_iter().for_each(release))
    });
    assert!(!switched);
}

fn many<T>(make: impl FnMut() -> T) -> Vec<T> {
    std::iter::repeat_with(make).take(CALLS).collect()
}

#[test]
fn the_check_notices_a_call_that_may_switch() {
    on_one_patient_p(|| {
        let mutex = Mutex::new(());
        // A hand-off hides a switch, so one attempt may not do.
        eventually("a switch", || switches(|| (0..CALLS).for_each(|_| drop(mutex.lock()))));
    });
}

#[test]
fn unlocking() {
    on_one_patient_p(|| {
        let mutexes = many(Mutex::<()>::default);
        wakes_without_switching(&mutexes, |n| mutexes[n].lock(), |mutex| drop(mutex.lock()), drop);
        let locks = many(RwLock::<()>::default);
        wakes_without_switching(&locks, |n| locks[n].read(), |lock| drop(lock.write()), drop);
        let write = |n: usize| locks[n].write().unwrap();
        wakes_without_switching(&locks, write, |lock| drop(lock.read()), drop);
        wakes_without_switching(
            &locks,
            write,
            |lock| drop(lock.read()),
            |w| drop(RwLockWriteGuard::downgrade(w)),
        );
        let semaphores = many(|| Semaphore::new(1));
        wakes_without_switching(&semaphores, |n| semaphores[n].acquire(), |s| drop(s.acquire()), drop);
    });
}

#[test]
fn notifying_and_cancelling() {
    on_one_patient_p(|| {
        let flags = many(|| (Mutex::new(()), Condvar::new(), AtomicUsize::new(0)));
        let wait = |(mutex, changed, flag): &(Mutex<()>, Condvar, AtomicUsize)| {
            // The notifier cannot take the mutex, which may switch, so a timeout covers the race.
            while flag.load(SeqCst) == 0 {
                drop(changed.wait_timeout(mutex.lock().unwrap(), HOUR / 3600));
            }
        };
        let notify = |n: usize| {
            flags[n].2.store(1, SeqCst);
            flags[n].1.notify_one();
            flags[n].1.notify_all();
        };
        wakes_without_switching(&flags, |n| n, wait, notify);

        let groups = many(WaitGroup::new);
        groups.iter().for_each(|group| group.add(1));
        wakes_without_switching(&groups, |n| &groups[n], WaitGroup::wait, WaitGroup::done);
        let contexts = many(|| Context::background().with_cancel());
        let guard = |n: usize| contexts[n].1.clone().cancel_on_drop();
        wakes_without_switching(&contexts, guard, |(ctx, _)| _ = ctx.with_cancel().0.done().recv(), drop);
    });
}

#[test]
fn closing_and_dropping_channels() {
    on_one_patient_p(|| {
        let channels = many(|| chan::bounded::<()>(0));
        wakes_without_switching(&channels, |n| &channels[n].0, |(_, rx)| _ = rx.recv(), chan::Sender::close);

        let pairs = || many(|| chan::bounded::<()>(0)).into_iter();
        let (senders, receivers): (Vec<_>, Vec<_>) =
            pairs().map(|(tx, rx)| (Cell::new(Some(tx)), rx)).unzip();
        wakes_without_switching(&receivers, |n| senders[n].take(), |rx| _ = rx.recv(), drop);
        let (senders, receivers): (Vec<_>, Vec<_>) =
            pairs().map(|(tx, rx)| (tx, Cell::new(Some(rx)))).unzip();
        wakes_without_switching(&senders, |n| receivers[n].take(), |tx| _ = tx.send(()), drop);

        let (timer, ticker) = (Timer::new(HOUR), Ticker::new(HOUR));
        repeats_without_switching(|| (timer.stop(), timer.reset(HOUR), ticker.stop(), ticker.reset(HOUR)));
        repeats_without_switching(|| (chan::after(HOUR), chan::tick(HOUR), Timer::new(HOUR)));
    });
}

#[test]
fn calls_that_need_no_wait_or_find_what_they_try_for() {
    on_one_patient_p(|| {
        let (mutex, lock, semaphore) = (Mutex::new(()), RwLock::new(()), Semaphore::new(1));
        repeats_without_switching(|| (mutex.try_lock().unwrap(), semaphore.try_acquire().unwrap()));
        repeats_without_switching(|| lock.try_read().unwrap());
        repeats_without_switching(|| lock.try_write().unwrap());
        let _held = (mutex.lock(), lock.write());
        repeats_without_switching(|| format!("{mutex:?} {lock:?} {semaphore:?}"));

        let (tx, rx) = chan::bounded(1);
        repeats_without_switching(|| (tx.try_send(()).unwrap(), rx.try_recv().unwrap()));
        let ((tx, _rx), (orphan, _)) = (mpsc::channel(), mpsc::channel());
        repeats_without_switching(|| (tx.send(()).unwrap(), orphan.send(()).unwrap_err()));

        let (root, _) = Context::background().with_cancel();
        repeats_without_switching(|| (root.with_timeout(HOUR).0.done().clone(), root.err()));
    });
}

#[test]
fn initialised_cells() {
    on_one_patient_p(|| {
        let (once, cell, lazy) = (Once::new(), OnceLock::from(1), LazyLock::new(|| 1));
        once.call_once(|| _ = *lazy);
        repeats_without_switching(|| {
            once.call_once(|| ());
            once.call_once_force(|_| ());
            once.wait();
            once.wait_force();
            (cell.get_or_init(|| 2), cell.wait(), cell.set(2), cell.clone(), *lazy)
        });
    });
}

#[test]
fn spawning_and_goroutine_locals() {
    gmp::goroutine_local! { static COUNT: Cell<usize> = Cell::new(0); }
    on_one_patient_p(|| {
        let (tasks, members) = (WaitGroup::new(), ErrGroup::<()>::new());
        repeats_without_switching(|| (gmp::spawn(|| ()), gmp::go!(|| ()), gmp::Builder::new().spawn(|| ())));
        repeats_without_switching(|| (tasks.go(|| ()), members.go(|| Ok(()))));
        gmp::scope(|s| repeats_without_switching(|| s.spawn(|| ())));
        repeats_without_switching(|| (COUNT.with(|count| count.set(count.get() + 1)), gmp::current().id()));
        assert_eq!(COUNT.with(Cell::get), CALLS);
    });
}

#[test]
fn unparking_and_waking() {
    on_one_patient_p(|| {
        let parked = many(|| gmp::spawn(gmp::park));
        let (wakers, sent_wakers) = chan::unbounded::<Waker>();
        for _ in 0..CALLS {
            let mut wakers = Some(wakers.clone());
            gmp::go!(move || gmp::block_on(std::future::poll_fn(|cx| match wakers.take() {
                Some(wakers) =>
                    wakers.try_send(cx.waker().clone()).map_or(Poll::Ready(()), |()| Poll::Pending),
                None => Poll::Ready(()),
            })));
        }
        let mut wakers = many(|| sent_wakers.recv().unwrap());
        let mut handles = parked.iter();
        repeats_without_switching(|| handles.next().unwrap().goroutine().unpark());
        repeats_without_switching(|| wakers.pop().unwrap().wake());
    });
}
