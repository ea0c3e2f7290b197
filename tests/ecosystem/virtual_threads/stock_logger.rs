//! tracing-subscriber without its adapter, in a crowd that is too large for it.

use crate::support::{self, passes_in_child};
use gmp::sync::Barrier;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

const CROWD: usize = 4500;

type Work = Box<dyn FnOnce() -> bool + Send>;
type Spawn = fn(Work) -> gmp::JoinHandle<bool>;

/// Has `count` of what `spawn` starts hold a span at once, and returns how many fail.
fn failures(count: usize, spawn: Spawn) -> usize {
    /// Waits for the others, also in a panic.
    struct Meet(Arc<Barrier>);
    impl Drop for Meet {
        fn drop(&mut self) {
            self.0.wait();
        }
    }
    let barrier = Arc::new(Barrier::new(count));
    let start = |meet: Meet| spawn(Box::new(move || (tracing::info_span!("request"), drop(meet), true).2));
    let all: Vec<_> = (0..count).map(|_| start(Meet(Arc::clone(&barrier)))).collect();
    all.into_iter().map(|one| one.join().unwrap_or(false)).filter(|worked| !worked).count()
}

fn recovers(prepare: fn(), spawn: Spawn) {
    if support::run(1, support::on_real_threads) {
        return support::skip("real threads are beyond gmp's help");
    }
    let output = passes_in_child(&[("RUST_BACKTRACE", "0")], || {
        tracing_subscriber::fmt().init();
        support::run(2, || {
            prepare();
            assert!(failures(CROWD, spawn) >= CROWD - 4096);
            assert_eq!([failures(3000, spawn), failures(3000, spawn)], [0; 2]);
        });
    });
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("gmp::compat::Subscriber").count(), 1);
}

#[test]
fn virtual_threads_recover_under_the_programs_own_hook() {
    recovers(|| std::panic::set_hook(Box::new(|_| ())), |work| gmp::spawn(work));
}

#[test]
fn futures_recover_that_catch_their_own_panics() {
    recovers(
        || (),
        |work| gmp::spawn_future(async { catch_unwind(AssertUnwindSafe(work)).unwrap_or(false) }),
    );
}
