//! crossbeam-epoch's collector visits every thread that has used it, so the scheduler must stay out of it.

use crate::support::{passes_in_child, run};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

#[test]
fn scheduling_never_runs_the_programs_collector() {
    static IS_COLLECTED: AtomicBool = AtomicBool::new(false);
    passes_in_child(&[], || {
        let guard = crossbeam_epoch::pin();
        guard.defer(|| IS_COLLECTED.store(true, SeqCst));
        guard.flush();
        drop(guard);
        run(4, || {
            while gmp::stats().steals < 1000 && !crate::support::on_real_threads() {
                crate::each(50, |_| gmp::yield_now());
            }
        });
        assert!(!IS_COLLECTED.load(SeqCst));
        (0..1000).for_each(|_| drop(crossbeam_epoch::pin()));
        assert!(IS_COLLECTED.load(SeqCst), "a thread that pins does collect");
    });
}
