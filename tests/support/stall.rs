//! Holding a woken goroutine back, so that a test can act between its wake-up and its next run.

use crate::support::eventually;
use gmp::Runtime;
use std::sync::mpsc;
use std::time::Duration;

/// A runtime whose goroutines all share one thread, so they run only while that is free.
pub struct OneThread(pub Runtime);

impl OneThread {
    pub fn new() -> Self {
        let builder = Runtime::builder().procs(1).max_threads(1).time_slice(Duration::from_secs(3600));
        Self(builder.build().unwrap())
    }

    /// Spawns `body`, and returns once `count` goroutines are parked for `reason`.
    pub fn park<T: Send + 'static>(
        &self,
        count: usize,
        reason: &str,
        body: impl FnOnce() -> T + Send + 'static,
    ) -> gmp::JoinHandle<T> {
        let handle = self.0.spawn(body);
        self.await_parked(count, reason);
        handle
    }

    pub fn await_parked(&self, count: usize, reason: &str) {
        // A dump heads each group with `goroutine 7 [reason` or `3 goroutines [reason`.
        let members = |line: &str| {
            let (who, state) = line.split_once(" [").filter(|(who, _)| who.contains("goroutine"))?;
            state
                .starts_with(reason)
                .then(|| who.strip_suffix(" goroutines").map_or(1, |n| n.parse().unwrap()))
        };
        let dump = || self.0.run(|| gmp::dump().to_string());
        eventually(reason, || dump().lines().filter_map(members).sum::<usize>() == count);
    }

    /// Blocks the thread until the result is dropped.
    pub fn stall(&self) -> mpsc::Sender<()> {
        let ((started, has_started), (resume, resumed)) = (mpsc::channel(), mpsc::channel());
        self.0.spawn(move || {
            started.send(()).unwrap();
            _ = resumed.recv();
        });
        has_started.recv().unwrap();
        resume
    }

    /// Drops the runtime after `wake`, and before any of its goroutines can run again.
    pub fn abandon_after(self, wake: impl FnOnce()) {
        let _stalled = self.stall();
        wake();
        drop(self);
    }
}
