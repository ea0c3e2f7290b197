//! Private futexes, shared by goroutines, which park in a `futex_queue`, and threads, which sleep in the kernel.
//!
//! A wake-up goes to both, each up to its full count. It must not be spent on a goroutine alone: the word may be the
//! lock of the program's allocator, on which the Ms that would run that goroutine are asleep.
//!
//! Queueing a goroutine to run takes gmp's locks and may allocate. Only an intercepted [`Call`] is known to hold
//! none of those and not to be a signal handler. Every other waker leaves that to the *relay*, one thread for the
//! process.

use super::call::Call;
use super::futex_queue::{Backlog, Claimed, Queue};
use crate::parking::{Undo, UndoHook, Wait};
use crate::sched::test_state::RELAYED;
use crate::shim::Ordering::{Relaxed, SeqCst};
use crate::shim::{AtomicBool, Mutex, fence, lock};
use crate::util::observer;
use std::io;
use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::Instant;

pub use super::futex_queue::Key;

/// What dumps show for such a wait.
pub static REASON: &str = "futex()";

const BUCKET_BITS: u32 = if cfg!(loom) { 1 } else { 14 };

#[repr(align(32))]
struct Bucket {
    queue: Queue,
    /// Whether a thread has ever waited in the kernel on one of these words. Counting would slow every such wait.
    has_had_threads: AtomicBool,
}

static BUCKETS: [Bucket; 1 << BUCKET_BITS] =
    [const { Bucket { queue: Queue::new(), has_had_threads: AtomicBool::new(false) } }; 1 << BUCKET_BITS];
static BACKLOG: Backlog = Backlog::new();
static RELAY: OnceLock<Thread> = OnceLock::new();

#[inline]
fn bucket(address: usize) -> &'static Bucket {
    &BUCKETS[((address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize]
}

/// The relay also calls `more` each time that it is woken.
pub(super) fn start_relay(more: fn()) -> io::Result<()> {
    static STARTING: Mutex<()> = Mutex::new(());
    let _turn = lock(&STARTING);
    if RELAY.get().is_none() {
        // To the deadlock report it only watches: what it is given has been claimed, and so counts as running.
        let relay = observer::spawn("gmp-futex", move || {
            loop {
                thread::park();
                RELAYED.complete(|| (BACKLOG.flush(), more()).0);
            }
        })?;
        _ = RELAY.set(relay.thread().clone());
    }
    Ok(())
}

fn relay(claimed: Claimed) {
    if !claimed.is_empty() {
        BACKLOG.push(claimed);
        wake_relay();
    }
}

/// `unpark` is an atomic swap and a futex wake, which a signal handler may do.
pub(super) fn wake_relay() {
    RELAYED.add();
    RELAY.get().into_iter().for_each(Thread::unpark);
}

/// A lock on a futex wakes one waiter, and the next only once that one has had the lock. If each of them waited behind
/// a P's whole queue, the last would wait for as many queues. So the scheduler is told to keep such a waiter in `next`.
#[inline(always)]
fn park(call: &Call, wait: Wait, undo: &UndoHook<impl Undo>, deadline: Option<Instant>) -> Option<u32> {
    let leads_a_line = &wait.ticket().0.slot.leads_a_line;
    leads_a_line.store(true, Relaxed);
    let token = call.heeding_signals(|| wait.park_or(undo, call.name, deadline));
    leads_a_line.store(false, Relaxed);
    token
}

/// Parks if `is_unchanged`, and returns whether a wake-up came before `deadline`; else returns `None`.
///
/// If the goroutine's runtime is dropped between the wake-up and its next run, `wake_another` is called.
pub fn wait(
    call: &Call,
    key: Key,
    is_unchanged: impl FnOnce() -> bool,
    deadline: Option<Instant>,
    wake_another: impl Fn() + Sync,
) -> Option<bool> {
    let (undo, deadline) = (UndoHook::new(|_| wake_another()), deadline.map(|it| call.in_the_future(it)));
    let park = |wait| park(call, wait, &undo, deadline);
    bucket(key.address).queue.wait(key, is_unchanged, park, relay)
}

/// Like [`wait`], for a condition variable: the caller joins the queue whatever the word is, calls `unlock`, which may
/// wake others but not wait, and parks.
pub fn wait_after(
    call: &Call,
    key: Key,
    unlock: impl FnOnce(),
    deadline: Option<Instant>,
    wake_another: impl Fn() + Sync,
) -> bool {
    let (undo, deadline) = (UndoHook::new(|_| wake_another()), deadline.map(|it| call.in_the_future(it)));
    let park = |wait| {
        unlock();
        park(call, wait, &undo, deadline)
    };
    bucket(key.address).queue.wait(key, || true, park, relay) == Some(true)
}

/// For a caller that is about to wait in the kernel, so that wakers do not pass it over for goroutines.
///
/// The kernel has a fence before it reads the word, which pairs with the one in [`wake`].
#[inline]
pub fn before_kernel_wait(address: usize) {
    let has_had_threads = &bucket(address).has_had_threads;
    if !has_had_threads.load(Relaxed) {
        has_had_threads.store(true, Relaxed);
    }
}

/// Whether a goroutine may be parked on this word. A "no" holds only if the caller has changed the word and then
/// passed a fence, as it does in the kernel's own wake-up.
#[inline]
pub fn may_have_goroutines(address: usize) -> bool {
    bucket(address).queue.has_waiters()
}

/// Wakes up to `most` goroutines, and returns how many. If the kernel's waiters must be woken too, it first calls
/// `wake_threads`: one of those may hold a lock that queueing a goroutine takes.
///
/// Without a `call` it is async-signal-safe.
#[inline(never)]
pub fn wake(call: Option<&Call>, key: Key, most: usize, wake_threads: &mut dyn FnMut()) -> usize {
    let _keeps_its_thread = crate::shim::Unintercepted::enter(); // others spin for the queue's lock
    let bucket = bucket(key.address);
    let (count, claimed) = bucket.queue.claim(key, most);
    fence(SeqCst);
    if count < most || bucket.has_had_threads.load(Relaxed) {
        wake_threads();
    }
    match call {
        // The caller may be an allocator that is unlocking. To that, its M is another thread.
        Some(_) if !claimed.is_empty() => crate::sched::on_host(|| drop(claimed)),
        _ => relay(claimed),
    }
    count
}
