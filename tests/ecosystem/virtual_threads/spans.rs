//! `tracing` without the adapter, and what the adapter's tests share with it.

use crate::{each, on_goroutines, support, wait};
use std::io;
use std::sync::{Arc, Mutex};
use tracing_subscriber::fmt::MakeWriter;

/// What a `fmt` layer has written.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<u8>>>);

impl Log {
    /// The lines since the last call, without their padding.
    pub fn take(&self) -> Vec<String> {
        let text = String::from_utf8(std::mem::take(&mut self.0.lock().unwrap())).unwrap();
        text.lines().map(|line| line.trim().to_owned()).collect()
    }

    pub fn take_sorted(&self) -> Vec<String> {
        sorted(self.take())
    }
}

pub fn sorted(lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut lines = Vec::from_iter(lines);
    lines.sort();
    lines
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl MakeWriter<'_> for Log {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        self.clone()
    }
}

/// A `fmt` layer that writes lines such as `INFO request{id=7}: text` to `$log`.
macro_rules! plain_layer {
    ($log:expr) => {
        tracing_subscriber::fmt::layer().without_time().with_target(false).with_writer($log.clone())
    };
}
pub(crate) use plain_layer;

#[test]
fn an_instrumented_handler_that_waits_keeps_its_span() {
    use tracing_subscriber::layer::SubscriberExt;

    #[tracing::instrument]
    fn request(id: usize) {
        wait();
        tracing::info!("answered {id}");
    }
    // The subscriber is global.
    support::passes_in_child(&[], || {
        let log = Log::default();
        tracing::subscriber::set_global_default(tracing_subscriber::registry().with(plain_layer!(log)))
            .unwrap();
        on_goroutines(|| {
            each(100, request);
            assert_eq!(
                log.take_sorted(),
                sorted((0..100).map(|id| format!("INFO request{{id={id}}}: answered {id}")))
            );
        });
    });
}
