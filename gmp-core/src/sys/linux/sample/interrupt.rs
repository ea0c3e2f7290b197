//! Copying the registers and the stack of a thread that runs.
//!
//! A signal that is sent may find its thread just entering a system call. This one comes from a timer on the
//! thread's own CPU clock. Such a timer expires only while the thread runs, and since Linux 5.11 its signal is raised
//! only on the way back to user code, so no call is interrupted. Before that, `SA_RESTART` covers most calls.
//!
//! The signal is the highest real-time one that has no handler when it is first needed.
//!
//! Invariant: a cell's contents belong to whoever last changed its `state`, until it changes that again.
//!
//! ```text
//!  FREE ─ request ─▶ a serial number ─ the handler ─▶ FILLING ─▶ FILLED ─ take, or drop ─▶ FREE
//!                          └─ drop ─▶ FREE
//! ```
//!
//! A signal carries its request's serial number, so one that comes late matches nothing.

#![expect(clippy::disallowed_methods, reason = "a dump runs inside `blocking`, where no call is intercepted")]

use super::unwind::Registers;
use crate::sys::{arch, check, os::seccomp};
use libc::{c_int, c_void, siginfo_t};
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{io, mem, ptr};

/// Called by the handler with the stack pointer. Gives the id of the thread's goroutine, and the end of that stack.
pub(crate) type Locate = fn(usize) -> Option<(u64, usize)>;

const FREE: usize = 0;
const FILLING: usize = 1;
const FILLED: usize = 2;
const FIRST_SERIAL: usize = 3;

const WORD: usize = size_of::<usize>();
/// Frames further out are read in place.
const COPIED_WORDS: usize = (256 << 10) / WORD;
/// An epilogue's unwind information may still name registers that it has popped.
const RED_ZONE: usize = 128;
const SMALLEST_PAGE: usize = 4096;

#[derive(Default)]
pub(super) struct StackSample {
    /// 0 if the thread was on no goroutine's stack.
    pub goroutine: u64,
    pub registers: Registers,
    /// The address of the first word.
    pub start: usize,
    pub words: Vec<usize>,
}

struct SampleCell {
    state: AtomicUsize,
    sample: UnsafeCell<Option<StackSample>>,
}

// SAFETY: the invariant keeps the sample to one thread at a time.
unsafe impl Sync for SampleCell {}

static CELLS: [SampleCell; 64] =
    [const { SampleCell { state: AtomicUsize::new(FREE), sample: UnsafeCell::new(None) } }; 64];
static LOCATE: OnceLock<Locate> = OnceLock::new();
static LAST_SERIAL: Mutex<usize> = Mutex::new(FIRST_SERIAL);

/// The right to make requests.
pub(super) struct Interrupts {
    last_serial: MutexGuard<'static, usize>,
    signal: c_int,
}

impl Interrupts {
    /// The error says why there can be none.
    pub(super) fn begin(locate: Locate) -> Result<Self, &'static str> {
        LOCATE.get_or_init(|| locate);
        if !seccomp::allows_common_calls() {
            return Err("a system-call filter might punish the timer that this needs");
        }
        let last_serial = LAST_SERIAL.lock().unwrap_or_else(PoisonError::into_inner);
        let signal = (libc::SIGRTMIN()..=libc::SIGRTMAX()).rev().find(|&signal| adopt(signal));
        Ok(Self { last_serial, signal: signal.ok_or("every real-time signal is in use")? })
    }

    /// Whether `thread` blocks the signal. It would then stay pending, and end a later `ppoll` or `sigwait`.
    pub(super) fn is_blocked_by(&self, thread: i32) -> bool {
        crate::sys::os::probe::blocks_signal(thread, self.signal)
    }

    /// `None` while every cell is in use.
    pub(super) fn request(&mut self, thread: i32) -> io::Result<Option<SampleRequest>> {
        let mut serials = (*self.last_serial + 1..).take(CELLS.len());
        let Some(serial) = serials.find(|&serial| cell(serial).state.load(Acquire) == FREE) else {
            return Ok(None);
        };
        *self.last_serial = serial;
        let mut request =
            SampleRequest { serial, timer: None, thread, made: (Instant::now(), cpu_time(thread)) };
        let sample = StackSample { words: Vec::with_capacity(COPIED_WORDS), ..StackSample::default() };
        // SAFETY: only the holder of the lock takes a free cell. All-zero is valid for the two C structures, and the
        // calls get pointers to live values.
        unsafe {
            *cell(serial).sample.get() = Some(sample);
            cell(serial).state.store(serial, Release);
            let (mut event, mut timer): (libc::sigevent, _) = (mem::zeroed(), ptr::null_mut());
            (event.sigev_notify, event.sigev_notify_thread_id) = (libc::SIGEV_THREAD_ID, thread);
            (event.sigev_signo, event.sigev_value.sival_ptr) =
                (self.signal, ptr::without_provenance_mut(serial));
            check(libc::timer_create(cpu_clock(thread), &mut event, &mut timer))?;
            request.timer = Some(timer);
            // A timer that has already expired as it is set would send its signal at once, from this thread.
            let mut delay: libc::itimerspec = mem::zeroed();
            delay.it_value.tv_nsec = 100_000;
            check(libc::timer_settime(timer, 0, &delay, ptr::null_mut()))?;
        }
        Ok(Some(request))
    }
}

fn cell(serial: usize) -> &'static SampleCell {
    &CELLS[serial % CELLS.len()]
}

/// Whether `address` is that of the signal's handler.
pub(crate) fn is_handler(address: usize) -> bool {
    address == on_signal as *const () as usize
}

/// Whether `signal` is handled by [`on_signal`], which it is made to be if it has no handler.
fn adopt(signal: c_int) -> bool {
    let ours = on_signal as *const () as usize;
    // SAFETY: all-zero is a valid `sigaction`, and `on_signal` has the signature that SA_SIGINFO asks for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        if libc::sigaction(signal, ptr::null(), &mut action) != 0 || action.sa_sigaction != libc::SIG_DFL {
            return action.sa_sigaction == ours;
        }
        (action.sa_sigaction, action.sa_flags) =
            (ours, libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART);
        libc::sigaction(signal, &action, ptr::null_mut()) == 0
    }
}

/// It makes no call into the system or the allocator.
extern "C" fn on_signal(_: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes a valid `info` and `context`.
    let (serial, context) =
        unsafe { ((*info).si_value().sival_ptr.addr(), &(*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    if serial < FIRST_SERIAL
        || cell(serial).state.compare_exchange(serial, FILLING, Acquire, Relaxed).is_err()
    {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    let (pc, sp, fp, lr) = {
        let [pc, sp, fp] =
            [libc::REG_RIP, libc::REG_RSP, libc::REG_RBP].map(|name| context.gregs[name as usize] as usize);
        (pc, sp, Some(fp), None)
    };
    #[cfg(target_arch = "aarch64")]
    let (pc, sp, fp, lr) = (
        context.pc as usize,
        context.sp as usize,
        Some(context.regs[29] as usize),
        Some(context.regs[30] as usize),
    );
    // SAFETY: the cell is ours by the invariant.
    if let Some(sample) = unsafe { &mut *cell(serial).sample.get() }
        && let Some((goroutine, end)) = LOCATE.get().and_then(|locate| locate(sp))
    {
        let start = (sp - RED_ZONE).max(sp & !(SMALLEST_PAGE - 1)) & !(WORD - 1);
        (sample.goroutine, sample.start, sample.registers) = (goroutine, start, Registers { pc, sp, fp, lr });
        // SAFETY: these are words of the stack that this thread was on. They fit in the vector's capacity.
        (start..end)
            .step_by(WORD)
            .take(COPIED_WORDS)
            .for_each(|at| sample.words.push(unsafe { arch::peek(at) }));
    }
    cell(serial).state.store(FILLED, Release);
}

/// One thread's timer and cell. Dropping it withdraws the request.
pub(super) struct SampleRequest {
    serial: usize,
    timer: Option<libc::timer_t>,
    thread: i32,
    /// When it was made, and the thread's CPU time then.
    made: (Instant, Option<Duration>),
}

impl SampleRequest {
    /// The sample, once the handler has run.
    pub(super) fn take(&mut self) -> Option<StackSample> {
        let cell = cell(self.serial);
        // SAFETY: a filled cell is its request's, by the invariant.
        (cell.state.load(Acquire) == FILLED).then(|| unsafe { (*cell.sample.get()).take() })?
    }

    /// Whether the thread has not run for a good while since the request.
    pub(super) fn seems_asleep(&self) -> bool {
        self.made.0.elapsed() > Duration::from_millis(100) && cpu_time(self.thread) == self.made.1
    }
}

impl Drop for SampleRequest {
    fn drop(&mut self) {
        // SAFETY: the timer is this request's.
        self.timer.map(|timer| unsafe { libc::timer_delete(timer) });
        let cell = cell(self.serial);
        while cell.state.compare_exchange(self.serial, FILLED, Acquire, Acquire) == Err(FILLING) {
            std::thread::yield_now();
        }
        drop(self.take());
        cell.state.store(FREE, Release);
    }
}

/// The kernel's name for a thread's CPU clock, as `pthread_getcpuclockid` computes it.
fn cpu_clock(thread: i32) -> libc::clockid_t {
    const SCHEDULED_TIME_OF_A_THREAD: i32 = 6;
    !thread << 3 | SCHEDULED_TIME_OF_A_THREAD
}

pub(super) fn cpu_time(thread: i32) -> Option<Duration> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: a valid out-pointer.
    check(unsafe { libc::clock_gettime(cpu_clock(thread), &mut time) }).ok()?;
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
