//! Lookups that their callers may give up on.
//!
//! Each holds a thread until the system's resolver returns, so their number is limited. Three rules keep names whose
//! server is silent from taking every turn. Callers share the lookup of one name. One domain gets only a part of the
//! turns. Names that have had an answer have turns of their own.
//!
//! Runtimes share only the turns: one that ends, or whose clock is fake, must not decide another's wait.

use crate::tuning::{KNOWN_NAMES, LOOKUP_SHARING, MAX_DOMAIN_LOOKUPS, MAX_LOOKUPS};
use crate::{clock, sys};
use gmp_core::io::RuntimeId;
use gmp_core::shim::{Mutex, lock};
use gmp_sync::chan::{self, Receiver};
use gmp_sync::sync::{CancelGuard, Context, Semaphore};
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Instant;

struct Resolver {
    new_turns: Semaphore,
    known_turns: Semaphore,
    names: Mutex<Names>,
}

#[derive(Default)]
struct Names {
    lookups: Table<Lookup>,
    domain_turns: Table<Semaphore>,
    /// The names that had an answer, the latest first.
    known: VecDeque<String>,
}

fn resolver() -> &'static Resolver {
    static RESOLVER: sys::PerProcess<Resolver> = sys::PerProcess::new();
    RESOLVER.get_or_init(|| Resolver {
        new_turns: Semaphore::new(MAX_LOOKUPS),
        known_turns: Semaphore::new(KNOWN_NAMES),
        names: Mutex::default(),
    })
}

/// The lookup of one name. Its callers hold it, and so does its goroutine once that has a turn.
pub(super) struct Lookup {
    /// Disconnects at the end.
    pub ended: Receiver<()>,
    began_at: OnceLock<Instant>,
    answer: OnceLock<io::Result<Vec<SocketAddr>>>,
    _ends_the_wait_for_a_turn: CancelGuard,
}

impl Lookup {
    /// The lookup of `host` that is under way, or else a new one.
    #[inline(never)]
    pub(super) fn join(host: &str) -> io::Result<Arc<Self>> {
        let (runtime, host) = (RuntimeId::current(), host.to_ascii_lowercase());
        let ((is_wanted, give_up), (end, ended)) = (Context::background().with_cancel(), chan::bounded(0));
        let lookup = Arc::new(Self {
            ended,
            began_at: OnceLock::new(),
            answer: OnceLock::new(),
            _ends_the_wait_for_a_turn: give_up.cancel_on_drop(),
        });
        let (key, now) = ((runtime, host.clone()), clock::now());
        let other; // dropped after the lock
        let mut names = lock(&resolver().names);
        other = names.lookups.get(&key);
        if let Some(other) = other.as_ref().filter(|other| other.may_be_joined(now)) {
            return Ok(Arc::clone(other));
        }
        names.lookups.insert(key, &lookup);
        let is_known = host == "localhost" || names.known.contains(&host);
        let domain =
            domain_of(&host).filter(|_| !is_known).map(|it| names.turns_of((runtime, it.to_owned())));
        drop(names);

        let wanted = Arc::downgrade(&lookup);
        let run = move || {
            let turns = if is_known { &resolver().known_turns } else { &resolver().new_turns };
            let _domain_turn = domain.as_ref().map(|turns| turns.acquire_context(&is_wanted, 1));
            let (Ok(turn), Some(lookup)) = (turns.acquire_context(&is_wanted, 1), wanted.upgrade()) else {
                return;
            };
            lookup.began_at.get_or_init(clock::now);
            // The turn is released before the next yield point, where a dropped runtime would abandon it.
            gmp_core::blocking(|| (lookup.ask_system(host), drop(turn)));
            drop::<chan::Sender<()>>(end);
        };
        // A plain thread gets another thread, since only a spawn by the user may start the default runtime.
        if gmp_core::in_goroutine() {
            gmp_core::SpawnOptions::default().spawn(run)?;
        } else {
            gmp_core::parking::start_thread(std::thread::Builder::new().name("gmp-lookup".into()), run)?;
        }
        Ok(lookup)
    }

    fn may_be_joined(&self, now: Instant) -> bool {
        self.answer.get().is_none()
            && self.began_at.get().is_none_or(|&began_at| now < began_at + LOOKUP_SHARING)
    }

    fn ask_system(&self, host: String) {
        let answer = sys::call(|| (&*host, 0).to_socket_addrs()).map(Vec::from_iter);
        let mut names = lock(&resolver().names);
        names.known.retain(|name| *name != host);
        if self.answer.get_or_init(|| answer).is_ok() {
            names.known.truncate(KNOWN_NAMES - 1);
            names.known.push_front(host);
        }
    }

    /// The answer of a lookup that has ended.
    pub(super) fn addresses(&self, port: u16) -> io::Result<Vec<SocketAddr>> {
        match self.answer.get() {
            Some(Ok(addresses)) => {
                let mut addresses = addresses.clone();
                addresses.iter_mut().for_each(|address| address.set_port(port));
                Ok(addresses)
            }
            Some(Err(error)) => Err(match error.raw_os_error() {
                Some(code) => io::Error::from_raw_os_error(code),
                None => io::Error::new(error.kind(), error.to_string()),
            }),
            None => Err(io::Error::new(ErrorKind::OutOfMemory, "no stack to look a name up with")),
        }
    }
}

/// What follows the first label, unless that is a top-level domain.
fn domain_of(host: &str) -> Option<&str> {
    host.trim_end_matches('.').split_once('.').map(|(_, domain)| domain).filter(|domain| domain.contains('.'))
}

impl Names {
    fn turns_of(&mut self, domain: Key) -> Arc<Semaphore> {
        self.domain_turns.get(&domain).unwrap_or_else(|| {
            let turns = Arc::new(Semaphore::new(MAX_DOMAIN_LOOKUPS));
            self.domain_turns.insert(domain, &turns);
            turns
        })
    }
}

/// A name, as one runtime knows it.
type Key = (Option<RuntimeId>, String);

/// Finds values for as long as somebody else holds them.
struct Table<T>(HashMap<Key, Weak<T>>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Table<T> {
    fn get(&self, key: &Key) -> Option<Arc<T>> {
        self.0.get(key)?.upgrade()
    }

    /// A full table is swept, and left at most half full.
    fn insert(&mut self, key: Key, value: &Arc<T>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, value| value.strong_count() > 0);
            self.0.reserve(self.0.len());
        }
        self.0.insert(key, Arc::downgrade(value));
    }
}
