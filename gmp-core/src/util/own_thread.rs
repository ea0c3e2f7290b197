//! Starting gmp's own threads. Each begins with all signals blocked, and so takes none of the program's.
//!
//! A new thread inherits its creator's affinity, namespaces, credentials and the like. So a goroutine that has changed
//! those leaves the job to the *starter*, a thread that is made before the first such change.

use crate::shim::Unintercepted;
use crate::sys::fork::Process;
use crate::sys::signals::Mask;
use std::cell::Cell;
use std::io;
use std::sync::OnceLock;
use std::sync::mpsc::{self, Sender};
use std::thread::{Builder, JoinHandle};

type Job = Box<dyn FnOnce() + Send>;

/// It is `None` if the system has refused the thread.
static STARTER: OnceLock<(Process, Option<Sender<Job>>)> = OnceLock::new();

thread_local! {
    static HAS_CHANGED: Cell<bool> = const { Cell::new(false) };
}

/// For a caller that is about to change its kernel thread. The first one makes the starter with `spawn`.
pub(crate) fn before_change(spawn: impl FnOnce(Job) -> io::Result<JoinHandle<()>>) {
    let _unintercepted = Unintercepted::enter();
    STARTER.get_or_init(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        (Process::current(), spawn(Box::new(|| jobs.into_iter().for_each(|job| job()))).ok().map(|_| sender))
    });
    HAS_CHANGED.set(true);
}

/// Starts a real thread, even where the caller's other threads are goroutines. It inherits no goroutine's changes.
pub fn start_thread(builder: Builder, body: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let Some((_, starter)) = STARTER.get().filter(|(process, _)| HAS_CHANGED.get() && process.is_current())
    else {
        return start_heir(builder, body);
    };
    let (_unintercepted, (answer, answers)) = (Unintercepted::enter(), mpsc::channel());
    let job = Box::new(move || _ = answer.send(builder.spawn(body)));
    let started =
        starter.as_ref().and_then(|starter| starter.send(job).ok()).and_then(|()| answers.recv().ok());
    started.unwrap_or_else(|| Err(io::Error::other("the system has refused the thread that starts others")))
}

/// Starts a real thread that inherits all but its signal mask from the caller, as a runtime's threads do from whoever builds it.
pub(crate) fn start_heir(
    builder: Builder,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    struct Restore(Mask);
    impl Drop for Restore {
        fn drop(&mut self) {
            self.0.restore();
        }
    }
    let (_unintercepted, _restore) = (Unintercepted::enter(), Restore(Mask::current()));
    Mask::FULL.restore();
    builder.spawn(body)
}
