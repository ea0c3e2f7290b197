//! What the channel tests share.

use crate::support::eventually;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// Waits until exactly `count` goroutines of the caller's runtime are parked for `reason`.
#[track_caller]
pub fn parked(count: usize, reason: &str) {
    // A dump heads each group with `goroutine 7 [reason` or `3 goroutines [reason`.
    let members = |line: &str| {
        let (who, state) = line.split_once(" [").filter(|(who, _)| who.contains("goroutine"))?;
        state.starts_with(reason).then(|| who.strip_suffix(" goroutines").map_or(1, |n| n.parse().unwrap()))
    };
    eventually(reason, || gmp::dump().to_string().lines().filter_map(members).sum::<usize>() == count);
}

/// Counts, for each number, how often a value with it has been made and dropped.
#[derive(Clone)]
pub struct Ledger(Arc<[[AtomicU32; 2]]>);

pub struct Numbered {
    pub number: usize,
    ledger: Ledger,
}

impl Ledger {
    pub fn new(size: usize) -> Self {
        Self((0..size).map(|_| Default::default()).collect())
    }

    pub fn make(&self, number: usize) -> Numbered {
        self.0[number][0].fetch_add(1, SeqCst);
        Numbered { number, ledger: self.clone() }
    }

    /// The numbers of which a value exists.
    pub fn alive(&self) -> Vec<usize> {
        let alive = |&number: &usize| {
            let [made, dropped] = self.0[number].each_ref().map(|count| count.load(SeqCst));
            assert!(
                made <= 1 && dropped <= made,
                "{number} was made {made} times and dropped {dropped} times"
            );
            made > dropped
        };
        (0..self.0.len()).filter(alive).collect()
    }
}

impl Drop for Numbered {
    fn drop(&mut self) {
        self.ledger.0[self.number][1].fetch_add(1, SeqCst);
    }
}
