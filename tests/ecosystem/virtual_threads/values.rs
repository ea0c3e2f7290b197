//! Values that come from a thread-local, held across a wait.

use crate::{each, on_goroutines, wait};
use gmp::sync::Barrier;
use rand::Rng;
use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

#[test]
fn a_thread_rng_that_is_held_never_repeats_an_id() {
    on_goroutines(|| {
        let ids = each(200, |_| {
            let mut rng = rand::rng();
            gmp::sleep(Duration::from_millis(1));
            (0..200).map(|_| rng.random::<u128>()).collect::<Vec<_>>()
        });
        assert_eq!(ids.iter().flatten().collect::<HashSet<_>>().len(), 200 * 200);
    });
}

#[test]
fn fastrand_keeps_the_sequence_that_was_seeded() {
    on_goroutines(|| {
        each(16, |index| {
            let mut twin = fastrand::Rng::with_seed(index as u64);
            fastrand::seed(index as u64);
            for _ in 0..20 {
                gmp::yield_now();
                assert_eq!(fastrand::u64(..), twin.u64(..));
            }
        });
    });
}

#[test]
fn an_rc_from_a_thread_local_is_counted_by_one_goroutine() {
    thread_local!(static SHARED: Rc<u8> = Rc::new(0));
    on_goroutines(|| {
        each(16, |_| {
            let held = SHARED.with(Rc::clone);
            for _ in 0..50 {
                let clones: Vec<_> = (0..100).map(|_| Rc::clone(&held)).collect();
                wait();
                drop(clones);
                assert_eq!(Rc::strong_count(&held), 2);
            }
        });
    });
}

#[test]
fn scoped_tls_lends_each_its_own_value_pinned_or_not() {
    scoped_tls::scoped_thread_local!(static REQUEST: String);
    let handle = |index: usize| {
        REQUEST.set(&index.to_string(), || {
            for _ in 0..20 {
                wait();
                REQUEST.with(|request| assert_eq!(*request, index.to_string()));
            }
        });
        assert!(!REQUEST.is_set());
    };
    on_goroutines(|| {
        each(16, |index| gmp::pinned(|| handle(index)));
        each(16, handle);
    });
}

#[test]
fn the_thread_local_crate_gives_each_its_own_entry() {
    on_goroutines(|| {
        let (counters, all_alive) = (thread_local::ThreadLocal::<Cell<u32>>::new(), Barrier::new(100));
        each(100, |_| {
            let counter = counters.get_or_default();
            for _ in 0..10 {
                counter.set((counter.get(), wait()).0 + 1);
            }
            all_alive.wait();
        });
        assert_eq!(counters.into_iter().map(Cell::into_inner).collect::<Vec<_>>(), [10; 100]);
    });
}

/// Counts its drop in its own element of an array.
struct Version(usize, Arc<[AtomicUsize; VERSIONS]>);

const VERSIONS: usize = 16 * 20 + 1;

impl Version {
    fn drops(&self) -> usize {
        self.1[self.0].load(SeqCst)
    }
}

impl Drop for Version {
    fn drop(&mut self) {
        self.1[self.0].fetch_add(1, SeqCst);
    }
}

#[test]
fn an_arc_swap_guard_keeps_its_value_alive() {
    on_goroutines(|| {
        let drops = Arc::new([const { AtomicUsize::new(0) }; VERSIONS]);
        let current = arc_swap::ArcSwap::from_pointee(Version(VERSIONS - 1, Arc::clone(&drops)));
        each(16, |index| {
            for round in 0..20 {
                let guard = current.load();
                current.store(Arc::new(Version(index * 20 + round, Arc::clone(&drops))));
                wait();
                assert_eq!(guard.drops(), 0);
            }
        });
        drop(current);
        assert!(drops.iter().all(|count| count.load(SeqCst) == 1));
    });
}

#[test]
fn a_crossbeam_epoch_guard_protects_what_it_has_read_and_only_its_holder_is_pinned() {
    use crossbeam_epoch::{Atomic, Owned, is_pinned, pin};
    on_goroutines(|| {
        let drops = Arc::new([const { AtomicUsize::new(0) }; VERSIONS]);
        let current = Atomic::new(Version(VERSIONS - 1, Arc::clone(&drops)));
        each(16, |index| {
            for round in 0..20 {
                assert!(!is_pinned());
                let guard = pin();
                let old =
                    current.swap(Owned::new(Version(index * 20 + round, drops.clone())), SeqCst, &guard);
                // SAFETY: the swap has made it unreachable, and the guard keeps it alive.
                let old = unsafe { (old.deref(), guard.defer_destroy(old)).0 };
                guard.flush();
                wait();
                assert!(is_pinned() && old.drops() == 0);
            }
        });
        // SAFETY: nobody else is left.
        drop(unsafe { current.into_owned() });
        crate::support::eventually("every version is destroyed, once", || {
            (0..100).for_each(|_| pin().flush());
            drops.iter().all(|count| count.load(SeqCst) == 1)
        });
    });
}
