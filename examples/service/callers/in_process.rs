//! Callers that need no server.

use crate::crowd::{CALLERS, wait_at_once};
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Barrier, Mutex};
use tracing_subscriber::fmt::MakeWriter;

const CHILDREN: usize = 200;

/// All ask for one key. One computes its value, and moka has the others wait for that.
pub fn moka() {
    let (cache, loaded, loads) = (moka::sync::Cache::new(10), Barrier::new(2), AtomicUsize::new(0));
    let load = || {
        assert_eq!(loads.fetch_add(1, SeqCst), 0, "the value was computed twice");
        loaded.wait();
        "value"
    };
    let call = |_| assert_eq!(cache.get_with("key", load), "value");
    wait_at_once(CALLERS, call, || CALLERS, || _ = loaded.wait());
}

/// Each logs inside a span, while the lock of the subscriber's writer is held.
pub fn tracing() {
    static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    let format = tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
    let subscriber = format.with_writer(|| LOG.make_writer()).finish();
    tracing::subscriber::set_global_default(gmp::compat::Subscriber::new(subscriber)).unwrap();
    let held = LOG.lock().unwrap();
    let call = |number| tracing::info_span!("caller", number).in_scope(|| tracing::info!("{number}"));
    wait_at_once(CALLERS, call, || CALLERS, || drop(held));
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    let expected = (0..CALLERS).map(|number| format!("caller{{number={number}}}: {number}"));
    assert_eq!(log.lines().map(String::from).collect::<BTreeSet<_>>(), expected.collect());
}

/// Each waits for a `cat`, and all of those read one pipe.
pub fn children() {
    let ((reader, writer), running) = (std::io::pipe().unwrap(), AtomicUsize::new(0));
    let call = |_| {
        let mut child = Command::new("cat").stdin(reader.try_clone().unwrap()).spawn().unwrap();
        running.fetch_add(1, SeqCst);
        assert!(child.wait().unwrap().success());
    };
    wait_at_once(CHILDREN, call, || running.load(SeqCst), || drop(writer));
}
