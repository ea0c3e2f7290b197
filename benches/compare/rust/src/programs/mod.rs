//! The sizes and the data of the workloads that are shaped like whole programs.

use std::time::Duration;

pub const SUBSCRIBERS: usize = 1000;
pub const MESSAGES: usize = 4000;

pub const WORKERS: usize = 500;
pub const STEPS: usize = 1000;

pub const PAGES: usize = 50_000;
pub const FETCHERS: usize = 64;
pub const PAGE_SIZE: usize = 2048;

pub const MEMBERS: usize = 50;
pub const ROUNDS: usize = 40;

pub const KEYS: usize = 4096;
pub const READERS: usize = 256;
pub const LOOKUPS: usize = 4000;
pub const FILL_TIME: Duration = Duration::from_millis(1);
pub const LIFETIME: Duration = Duration::from_millis(50);

pub const PRODUCERS: usize = 500;
pub const RECORDS: usize = 1000;
pub const BATCH: usize = 128;
pub const LINGER: Duration = Duration::from_millis(1);

/// A page begins with the numbers of the four that it links to. All can be reached from page 0.
pub fn page(number: u32) -> Vec<u8> {
    let mut page: Vec<_> =
        (1..=4).flat_map(|link| ((number * 3 + link) % PAGES as u32).to_le_bytes()).collect();
    page.resize(PAGE_SIZE, 0);
    page
}

pub fn links(page: &[u8]) -> [u32; 4] {
    std::array::from_fn(|link| u32::from_le_bytes(page[link * 4..][..4].try_into().unwrap()))
}
