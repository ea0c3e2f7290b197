//! Reading dumps and traces.

use crate::support::eventually;
use gmp::{Builder, JoinHandle};
use serde_json::Value;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

/// Quotes, a line that looks like a dump's own, an escape sequence, and text beyond ASCII.
pub const AWKWARD_NAME: &str = "Zoë \"日本語\" नमस्ते 🦀\\\n\ngoroutine 0 [forged]\u{1b}[2J\0";

#[track_caller]
pub fn named<T: Send + 'static>(name: &str, body: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().name(name.into()).spawn(body).unwrap()
}

/// Holds threads in a loop that never calls gmp, until it is dropped.
#[derive(Default)]
pub struct Leash(Arc<AtomicBool>);

impl Leash {
    pub fn spinner(&self) -> impl FnOnce() + Send + 'static {
        let released = Arc::clone(&self.0);
        move || {
            while !released.load(SeqCst) {
                std::hint::spin_loop();
            }
        }
    }
}

impl Drop for Leash {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// The paragraph of a dump that mentions `text`.
pub fn paragraph<'a>(dump: &'a str, text: &str) -> Option<&'a str> {
    dump.split("\n\n").find(|paragraph| paragraph.contains(text))
}

/// Takes dumps until the group with the goroutine `name` says `state`, and returns that group.
#[track_caller]
pub fn group_once(name: &str, state: &str) -> String {
    let mut found = None;
    eventually(&format!("{name} is in {state}"), || {
        let dump = gmp::dump().to_string();
        found =
            paragraph(&dump, &format!("\"{name}\"")).filter(|group| group.contains(state)).map(String::from);
        found.is_some()
    });
    found.unwrap()
}

/// A path that is removed on drop.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new(name: &str) -> Self {
        Self(std::env::temp_dir().join(format!("gmp-debugging-{}-{name}", std::process::id())))
    }

    pub fn events(&self) -> Vec<Value> {
        serde_json::from_slice(&std::fs::read(&self.0).unwrap()).unwrap()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        _ = std::fs::remove_file(&self.0);
    }
}

/// The events of one phase and name.
pub fn select<'a>(events: &'a [Value], phase: &str, name: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["ph"] == phase && event["name"] == name).collect()
}
