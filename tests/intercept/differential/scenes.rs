//! Scenes with several threads, played once by real ones and once by goroutines.

use crate::support::{eventually, kernel_thread, watchdog};
use crate::util::*;
use std::fmt::Debug;
use std::sync::mpsc;

/// Who plays a scene.
#[derive(Clone, Copy, PartialEq)]
pub enum Cast {
    Real,
    Virtual,
}

/// Joins a thread of either kind.
pub type Join<T> = Box<dyn FnOnce() -> T>;

#[track_caller]
pub fn agrees<T: Debug + PartialEq + Send>(scene: impl Fn(Cast) -> T + Sync) -> T {
    let real = watchdog(|| scene(Cast::Real));
    assert_eq!(run(1, || scene(Cast::Virtual)), real, "virtual on the left, and real on the right");
    real
}

impl Cast {
    pub fn spawn<T: Send + 'static>(self, body: impl FnOnce() -> T + Send + 'static) -> Join<T> {
        if self == Self::Real {
            let thread = std::thread::spawn(body);
            Box::new(|| thread.join().unwrap())
        } else {
            let goroutine = gmp::spawn(body);
            Box::new(|| goroutine.join().unwrap())
        }
    }

    /// Returns once `body` waits. A dump must show a goroutine as `state`, such as `read()` or `poll(), holding`.
    #[track_caller]
    pub fn start<T: Send + 'static>(self, state: &str, body: impl FnOnce() -> T + Send + 'static) -> Join<T> {
        let (sender, receiver) = mpsc::channel();
        let join = self.spawn(move || {
            sender.send(kernel_thread()).unwrap();
            body()
        });
        let status = format!("/proc/self/task/{}/stat", receiver.recv().unwrap());
        let shows_state = |heading: &str| {
            heading.contains(&format!("[{state}")) && heading.contains("holding") == state.contains("holding")
        };
        let is_dumped = self == Self::Virtual && is_on();
        eventually(&format!("a thread waits as {state}"), || match is_dumped {
            true => count_in_dump(shows_state) == 1,
            false => std::fs::read_to_string(&status).is_ok_and(|status| status.contains(") S ")),
        });
        join
    }
}
