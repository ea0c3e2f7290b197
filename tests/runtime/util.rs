//! Small tools that the tests of this binary share.

use crate::support::{self, passes_in_child, process_status};
pub use crate::support::{kernel_thread as thread_id, open_descriptors};
use gmp::{JoinHandle, Runtime};
use std::any::Any;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::process::Output;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

pub const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
pub const MS: Duration = Duration::from_millis(1);
pub const HOUR: Duration = Duration::from_secs(3600);

/// The environments that give each kind of stack guard.
pub const GUARD_KINDS: [&[(&str, &str)]; 2] = [&[], &[("GMP_DEBUG", "guards=mprotect")]];

/// A shared switch that the runtime knows nothing about.
#[derive(Clone, Default)]
pub struct Flag(Arc<AtomicBool>);

impl Flag {
    pub fn raise(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Computes until the flag is raised, and reaches no yield point.
    pub fn spin(&self) {
        while !self.is_raised() {
            std::hint::spin_loop();
        }
    }

    /// Calls `step` until the flag is raised.
    pub fn repeat(&self, mut step: impl FnMut()) {
        while !self.is_raised() {
            step();
        }
    }
}

/// A shared count.
#[derive(Clone, Default)]
pub struct Count(Arc<AtomicUsize>);

impl Count {
    /// Adds one, and returns the count before that.
    pub fn bump(&self) -> usize {
        self.0.fetch_add(1, SeqCst)
    }

    pub fn get(&self) -> usize {
        self.0.load(SeqCst)
    }

    #[track_caller]
    pub fn reaches(&self, target: usize) {
        let _tell = OnDrop(|| {
            if self.get() < target {
                eprintln!("the count is at {}", self.get());
            }
        });
        support::eventually(&format!("a count of {target}"), || self.get() >= target);
    }

    /// Adds one, and spins until `target`. That lets the kernel run other threads, but is no yield point.
    pub fn meet(&self, target: usize) {
        self.bump();
        for spins in (0u64..).take_while(|_| self.get() < target) {
            if spins < 1000 { std::hint::spin_loop() } else { std::thread::yield_now() }
        }
    }

    /// A value that adds one when it is dropped.
    pub fn on_drop(&self) -> impl Send + Sync + use<> {
        let count = self.clone();
        OnDrop(move || _ = count.bump())
    }
}

/// Calls a closure when it is dropped.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Blocks its callers' threads in the kernel, without telling the runtime, until it is opened.
#[derive(Clone, Default)]
pub struct Gate(Arc<std::sync::OnceLock<()>>);

impl Gate {
    pub fn block(&self) {
        self.0.wait();
    }

    pub fn open(&self) {
        _ = self.0.set(());
    }
}

/// Spawns `count` goroutines, each with its own clone of `body`.
pub fn spawn_many<T: Send + 'static>(
    runtime: &Runtime,
    count: usize,
    body: impl FnOnce() -> T + Clone + Send + 'static,
) -> Vec<JoinHandle<T>> {
    (0..count).map(|_| runtime.spawn(body.clone())).collect()
}

pub fn join_all<T>(handles: impl IntoIterator<Item = JoinHandle<T>>) -> Vec<T> {
    handles.into_iter().map(|handle| handle.join().unwrap()).collect()
}

pub fn unpark_all<T>(handles: &[JoinHandle<T>]) {
    handles.iter().for_each(|handle| handle.goroutine().unpark());
}

/// Waits until nothing runs or is ready to.
#[track_caller]
pub fn settle(runtime: &Runtime) {
    support::eventually("an idle runtime", || {
        let stats = runtime.stats();
        stats.queued == 0 && stats.idle_procs == runtime.procs() as u64
    });
}

/// A runtime whose time slice is too long for preemption to help anybody.
pub fn unpreempted(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).time_slice(HOUR).build().unwrap()
}

/// Like [`unpreempted`], and with no spare thread for a hand-off to use: sysmon can help nobody.
pub fn unaided(procs: usize) -> Runtime {
    Runtime::builder().procs(procs).max_threads(procs).time_slice(HOUR).build().unwrap()
}

/// Runs `body` under the watchdog without chaos or frequent signals, for orders and counts that those may change.
pub fn without_chaos(body: impl FnOnce()) {
    if std::env::var("GMP_DEBUG").is_ok_and(|flags| flags.contains("chaos") || flags.contains("preempt")) {
        passes_in_child(&[("GMP_DEBUG", "")], body);
    } else {
        support::watchdog(body);
    }
}

/// `full` in release builds, and a tenth of it where code is slow.
pub fn scaled(full: usize) -> usize {
    if cfg!(debug_assertions) || is_emulated() { full / 10 } else { full }
}

pub fn is_emulated() -> bool {
    std::env::var_os("GMP_TEST_RUNNER").is_some()
}

pub fn cpus() -> usize {
    std::thread::available_parallelism().unwrap().get()
}

/// Calls `bottom` below at least `bytes` of touched stack.
pub fn descend<T>(bytes: usize, bottom: impl FnOnce() -> T) -> T {
    #[inline(never)]
    fn step(floor: usize, bottom: &mut dyn FnMut()) {
        let mut frame = [0x5a_u8; 1024];
        if black_box(&mut frame).as_ptr().addr() > floor {
            step(floor, bottom)
        } else {
            bottom()
        }
        assert!(black_box(&frame)[0] == 0x5a && frame[1023] == 0x5a, "a live frame has changed");
    }
    let (mut bottom, mut result) = (Some(bottom), None);
    let floor = (&raw const result).addr().saturating_sub(bytes);
    step(floor, &mut || result = bottom.take().map(|bottom| bottom()));
    result.unwrap()
}

/// Computes for `duration`, and reaches no yield point.
pub fn compute(duration: Duration) {
    let start = std::time::Instant::now();
    while start.elapsed() < duration {}
}

/// Sets the soft limit on a resource, to the hard one at most.
pub fn set_limit(resource: impl TryInto<u8>, soft: usize) {
    let resource = resource.try_into().ok().unwrap();
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls are given a valid `rlimit`.
    unsafe {
        assert_eq!(libc::getrlimit(resource.into(), &mut limit), 0);
        limit.rlim_cur = limit.rlim_max.min(soft as libc::rlim_t);
        assert_eq!(libc::setrlimit(resource.into(), &limit), 0);
    }
}

pub fn resident_bytes() -> usize {
    process_status("VmRSS") * KIB
}

/// The text of a panic's payload.
pub fn message(payload: Box<dyn Any + Send>) -> String {
    payload
        .downcast::<String>()
        .map_or_else(|other| other.downcast::<&str>().unwrap().to_string(), |text| *text)
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

#[track_caller]
pub fn assert_killed_by(output: &Output, signal: i32) {
    let status = output.status;
    let killed = status.signal() == Some(signal) || status.code() == Some(128 + signal);
    assert!(killed, "expected signal {signal}, got {status}: {}", stderr(output));
}
