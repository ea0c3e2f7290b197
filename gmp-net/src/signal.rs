//! Unix signals, received from a channel.
//!
//! ```no_run
//! # mod gmp { pub use gmp_net::*; }
//! use gmp::signal::{self, SIGINT, SIGTERM};
//!
//! let stop = signal::notify(&[SIGINT, SIGTERM])?;
//! println!("stopping on signal {}", stop.recv().unwrap());
//! drop(stop); // another Ctrl-C now ends the process
//! # std::io::Result::Ok(())
//! ```

use crate::sys::signal::{self as os, Handlers};
use crate::sys::{PerProcess, unintercepted};
use crate::tuning::SIGNAL_BACKLOG;
use gmp_core::io::Process;
use gmp_core::shim::{Mutex, MutexGuard, lock};
use gmp_sync::chan::{Receiver, Sender};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;

macro_rules! signals {
    ($($name:ident: $doc:literal,)*) => { $(#[doc = $doc] pub const $name: i32 = libc::$name;)* };
}

signals! {
    SIGALRM: "A timer set with `alarm` has run out.",
    SIGCHLD: "A child process has ended or stopped.",
    SIGCONT: "The process goes on after being stopped.",
    SIGHUP: "The terminal has gone; for a daemon, by custom, a request to reload.",
    SIGINT: "Ctrl-C.",
    SIGPIPE: "A write to a pipe that nobody reads.",
    SIGQUIT: "Ctrl-\\.",
    SIGTERM: "A request to end.",
    SIGTSTP: "Ctrl-Z.",
    SIGTTIN: "A background process has read from its terminal.",
    SIGTTOU: "A background process has written to its terminal.",
    SIGUSR1: "Free for the program's own use.",
    SIGUSR2: "Free for the program's own use.",
    SIGWINCH: "The terminal has changed size.",
}

/// These cannot be caught, or are faults that would only repeat when the handler returned.
const UNCATCHABLE: [i32; 6] =
    [libc::SIGKILL, libc::SIGSTOP, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: PerProcess<Mutex<Registry>> = PerProcess::new();
    let new = || Registry {
        handlers: Handlers::new(),
        subscribers: BTreeMap::new(),
        next_id: 0,
        thread_runs: false,
    };
    lock(REGISTRY.get_or_init(|| Mutex::new(new())))
}

struct Registry {
    handlers: Handlers,
    subscribers: BTreeMap<u64, Arc<Subscriber>>,
    next_id: u64,
    thread_runs: bool,
}

struct Subscriber {
    signals: Vec<i32>,
    sender: Sender<i32>,
    /// The signals sent most recently, newest last: at least those still in the channel.
    recent: Mutex<Vec<i32>>,
}

/// Catches `signals` and sends their numbers to the returned channel, until it and its clones are dropped.
///
/// Every channel that asked for a signal gets it. Once the last of them is gone, the signal does what it
/// did before, which for most is to end the process. A handler that was installed earlier is still called.
///
/// Repeats of one signal may merge, as they do in the kernel, but never crowd out a different signal.
///
/// # Errors
///
/// `InvalidInput` if the list is empty, or has a number that is no signal, `SIGKILL`, `SIGSTOP` or a
/// fault such as `SIGSEGV`. Nothing is then caught.
///
/// ```
/// # mod gmp { pub use gmp_net::*; }
/// let reload = gmp::signal::notify(&[gmp::signal::SIGHUP])?;
/// assert!(reload.try_recv().is_err());
/// # std::io::Result::Ok(())
/// ```
pub fn notify(signals: &[i32]) -> io::Result<Receiver<i32>> {
    if signals.is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "no signals to catch"));
    }
    let is_catchable = |signal: &i32| (1..os::LIMIT as i32).contains(signal) && !UNCATCHABLE.contains(signal);
    if let Some(signal) = signals.iter().find(|signal| !is_catchable(signal)) {
        return Err(io::Error::new(ErrorKind::InvalidInput, format!("signal {signal} cannot be caught")));
    }
    let (id, process) = (registry().new_id(), Process::current());
    let on_drop = move || {
        if process.is_current() {
            unintercepted(|| unsubscribe(id));
        }
    };
    let (sender, receiver) =
        gmp_sync::__private::bounded_with_drop_hook(SIGNAL_BACKLOG + signals.len(), on_drop);
    let subscriber = Arc::new(Subscriber { signals: signals.to_vec(), sender, recent: Mutex::default() });
    // On an error, dropping the receiver undoes whatever was done.
    unintercepted(|| registry().subscribe(id, subscriber)).map(|()| receiver)
}

impl Registry {
    fn new_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id
    }

    fn wants(&self, signal: i32) -> bool {
        self.subscribers.values().any(|subscriber| subscriber.signals.contains(&signal))
    }

    fn subscribe(&mut self, id: u64, subscriber: Arc<Subscriber>) -> io::Result<()> {
        let new: Vec<i32> =
            subscriber.signals.iter().copied().filter(|&signal| !self.wants(signal)).collect();
        self.subscribers.insert(id, subscriber);
        for signal in new {
            self.handlers.install(signal).map_err(|error| {
                io::Error::new(error.kind(), format!("signal {signal} cannot be caught: {error}"))
            })?;
        }
        if !self.thread_runs {
            gmp_core::parking::start_thread(std::thread::Builder::new().name("gmp-signal".into()), forward)?;
            self.thread_runs = true;
        }
        Ok(())
    }
}

fn unsubscribe(id: u64) {
    let mut registry = registry();
    let Some(subscriber) = registry.subscribers.remove(&id) else { return };
    for &signal in &subscriber.signals {
        if !registry.wants(signal) {
            registry.handlers.restore(signal);
        }
    }
    if registry.subscribers.is_empty() {
        os::ring();
    }
    // Unlock before the sender goes.
    drop(registry);
}

/// The signal thread. It ends with the last subscriber, so that it cannot mask a deadlock.
fn forward() {
    loop {
        os::wait();
        let mut registry = registry();
        if registry.subscribers.is_empty() {
            registry.thread_runs = false;
            return;
        }
        let pending: Vec<i32> = os::take_pending().collect();
        let subscribers: Vec<_> = registry.subscribers.values().cloned().collect();
        // Sending may call a future's waker, which may drop a receiver.
        drop(registry);
        for signal in pending {
            subscribers.iter().for_each(|subscriber| subscriber.offer(signal));
        }
    }
}

impl Subscriber {
    fn offer(&self, signal: i32) {
        let mut recent = lock(&self.recent);
        let read = recent.len().saturating_sub(self.sender.len());
        recent.drain(..read);
        let is_surplus = recent.len() >= SIGNAL_BACKLOG && recent.contains(&signal);
        if self.signals.contains(&signal) && !is_surplus && self.sender.try_send(signal).is_ok() {
            recent.push(signal);
        }
    }
}
