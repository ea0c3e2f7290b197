//! What the scenes are made of: threads of either kind, masks, and a handler that keeps notes.

use crate::support::{eventually, kernel_thread};
use libc::{c_int, c_void, pthread_t, siginfo_t, sigset_t};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicU64, AtomicUsize};
use std::sync::mpsc;
use std::time::Duration;

/// Tells a child process who plays its scene.
pub const CAST: &str = "GMP_TEST_CAST";
pub const MS: Duration = Duration::from_millis(1);

pub fn has_goroutines() -> bool {
    std::env::var(CAST).unwrap() != "threads"
}

/// A thread or a goroutine, which lives until it is joined.
pub struct Actor<T> {
    pub id: pthread_t,
    kernel_thread: u64,
    result: mpsc::Receiver<T>,
    join: Box<dyn FnOnce()>,
}

pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Actor<T> {
    let ((tell, told), (report, result), (release, released)) =
        (mpsc::channel(), mpsc::channel(), mpsc::channel::<()>());
    let life = move || {
        tell.send((own_id(), kernel_thread())).unwrap();
        report.send(body()).unwrap();
        _ = released.recv();
    };
    let join: Box<dyn FnOnce()> = if ["main", "runtime"].contains(&&*std::env::var(CAST).unwrap()) {
        let goroutine = gmp::spawn(life);
        Box::new(|| (drop(release), goroutine.join().unwrap()).1)
    } else {
        let thread = std::thread::spawn(life);
        Box::new(|| (drop(release), thread.join().unwrap()).1)
    };
    let (id, kernel_thread) = told.recv().unwrap();
    Actor { id, kernel_thread, result, join }
}

impl<T> Actor<T> {
    /// Returns once it waits. A goroutine must be the only one that a dump shows as `state`.
    pub fn until_waiting(&self, state: &str) -> &Self {
        let status = format!("/proc/self/task/{}/stat", self.kernel_thread);
        eventually(&format!("it waits as {state}"), || {
            if has_goroutines() && !crate::support::on_real_threads() {
                let shows = |line: &str| {
                    line.contains(&format!("[{state}"))
                        && line.contains("holding") == state.contains("holding")
                };
                gmp::dump().to_string().lines().any(shows)
            } else {
                std::fs::read_to_string(&status).unwrap().contains(") S ")
            }
        });
        self
    }

    pub fn kill(&self, signal: c_int) {
        // SAFETY: it lives until it is joined.
        assert_eq!(unsafe { libc::pthread_kill(self.id, signal) }, 0);
    }

    /// Sends the signal, and returns once its handler has run as this actor.
    pub fn interrupt(&self, signal: c_int) {
        let before = HANDLED.load(SeqCst);
        self.kill(signal);
        eventually("the handler has run", || HANDLED.load(SeqCst) > before);
        assert_eq!(HANDLED_AS.load(SeqCst), self.id, "the handler has run as another");
    }

    pub fn join(self) -> T {
        let result = self.result.recv().unwrap();
        (self.join)();
        result
    }
}

pub fn own_id() -> pthread_t {
    // SAFETY: it takes nothing.
    unsafe { libc::pthread_self() }
}

/// Gives a goroutine the chance to be followed by others on its thread, and to go on elsewhere.
pub fn wander() {
    (0..5).for_each(|_| std::thread::sleep(MS));
}

pub fn set_of(signals: &[c_int]) -> sigset_t {
    // SAFETY: all zeros is an empty set.
    unsafe {
        let mut set = std::mem::zeroed();
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn list_of(fill: impl FnOnce(*mut sigset_t) -> c_int) -> Vec<c_int> {
    let mut set = set_of(&[]);
    assert_eq!(fill(&mut set), 0);
    // SAFETY: it is a live set.
    (1..=64).filter(|&signal| unsafe { libc::sigismember(&set, signal) } == 1).collect()
}

pub fn change_mask(how: c_int, signals: &[c_int]) {
    // SAFETY: it is a live set.
    assert_eq!(unsafe { libc::pthread_sigmask(how, &set_of(signals), std::ptr::null_mut()) }, 0);
}

pub fn block(signals: &[c_int]) {
    change_mask(libc::SIG_BLOCK, signals);
}

pub fn blocked() -> Vec<c_int> {
    // SAFETY: it writes that set.
    list_of(|set| unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), set) })
}

pub fn pending() -> Vec<c_int> {
    // SAFETY: it writes that set.
    list_of(|set| unsafe { libc::sigpending(set) })
}

/// The signal, and its value.
pub fn wait_for(signals: &[c_int]) -> (c_int, usize) {
    // SAFETY: it reads the set, and writes the `siginfo_t`.
    unsafe {
        let mut info: siginfo_t = std::mem::zeroed();
        (libc::sigwaitinfo(&set_of(signals), &mut info), info.si_value().sival_ptr.addr())
    }
}

pub fn kill_process(signal: c_int) {
    // SAFETY: it takes no pointer.
    assert_eq!(unsafe { libc::kill(libc::getpid(), signal) }, 0);
}

pub static HANDLED: AtomicUsize = AtomicUsize::new(0);
pub static HANDLED_AS: AtomicU64 = AtomicU64::new(0);
/// The latest signal's `si_code`.
pub static CODE: AtomicI32 = AtomicI32::new(0);

thread_local! {
    /// How many handlers have run as the caller.
    pub static OWN_HANDLED: AtomicUsize = const { AtomicUsize::new(0) };
}

pub fn handle(signal: c_int, flags: c_int) {
    extern "C" fn note(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel has filled it in.
        CODE.store(unsafe { (*info).si_code }, SeqCst);
        HANDLED_AS.store(own_id(), SeqCst);
        OWN_HANDLED.with(|count| count.fetch_add(1, SeqCst));
        HANDLED.fetch_add(1, SeqCst);
    }
    // SAFETY: all zeros is a `sigaction`, and the handler has the form that its flag gives.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (note as *const () as usize, flags | libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

/// A call's result, or its `errno`.
pub fn outcome<T>(result: T) -> Result<usize, i32>
where
    usize: TryFrom<T>,
{
    usize::try_from(result).map_err(|_| std::io::Error::last_os_error().raw_os_error().unwrap())
}
