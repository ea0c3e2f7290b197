//! Backtraces of other threads, taken without their noticing.
//!
//! A signal would end a `poll`, a sleep or a timed read with `EINTR`, and cut a large `write` short, whatever
//! `SA_RESTART` says. So a thread that is in a system call gets none.
//!
//! | the thread | its registers come from | its stack |
//! |---|---|---|
//! | sleeps in the kernel | `/proc/self/task/ID/syscall` | is read in place, and must not have run meanwhile |
//! | runs | a [signal](interrupt) that comes only as it returns to user code | is copied by the handler |
//!
//! Either way the caller [unwinds](unwind), so the thread takes no lock and a bad frame cannot crash anything.

mod interrupt;
mod modules;
mod unwind;

pub(crate) use interrupt::{Locate, is_handler};

use interrupt::{Interrupts, SampleRequest};
use std::fs::{self, File};
use std::time::{Duration, Instant};
use unwind::{Memory, Registers, Unwinder};

/// How long to wait for threads that are runnable but get no CPU.
const WAIT_LIMIT: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(1);

/// A thread whose backtrace is wanted, for as long as it runs one goroutine.
pub(crate) struct Target<'a> {
    pub thread: i32,
    pub goroutine: u64,
    pub is_there: &'a dyn Fn() -> bool,
}

/// An address within each call, innermost first, or why that cannot be had.
type Calls = Result<Vec<usize>, &'static str>;

/// The calls of each target. One that has left its thread has none.
pub(crate) fn backtraces(targets: &[Target<'_>], locate: Locate) -> Vec<Calls> {
    let (process, start) = (File::open("/proc/self/mem").ok(), Instant::now());
    let mut reader = StackReader { process, unwinder: Unwinder::new(), interrupts: None, locate };
    let mut found = vec![Err("its thread did not answer in time"); targets.len()];
    let mut pending: Vec<_> =
        targets.iter().zip(&mut found).map(|(target, calls)| (target, calls, None)).collect();
    loop {
        pending.retain_mut(|(target, calls, request)| {
            reader.poll(target, request).map(|read| **calls = read).is_none()
        });
        if pending.is_empty() || start.elapsed() > WAIT_LIMIT {
            drop(pending);
            return found;
        }
        std::thread::sleep(POLL_EVERY);
    }
}

struct StackReader {
    /// The process's memory.
    process: Option<File>,
    unwinder: Unwinder,
    /// Begun when a thread is first found running.
    interrupts: Option<Result<Interrupts, &'static str>>,
    locate: Locate,
}

impl StackReader {
    /// `None` if it must be asked again.
    fn poll(&mut self, target: &Target<'_>, request: &mut Option<SampleRequest>) -> Option<Calls> {
        let process = self.process.as_ref();
        if let Some(sample) = request.as_mut().and_then(SampleRequest::take) {
            if sample.goroutine == target.goroutine {
                let memory = Memory::new(process, sample.start, sample.words);
                return Some(Ok(self.unwinder.unwind(sample.registers, memory)));
            }
            *request = None;
        }
        if !(target.is_there)() {
            return Some(Ok(Vec::new()));
        }
        if let Some(before) = Asleep::observe(target.thread) {
            let calls = self.unwinder.unwind(before.registers, Memory::new(process, 0, Vec::new()));
            return ((target.is_there)() && Asleep::observe(target.thread) == Some(before))
                .then_some(Ok(calls));
        }
        let interrupts = match self.interrupts.get_or_insert_with(|| Interrupts::begin(self.locate)) {
            Ok(interrupts) => interrupts,
            Err(why) => return Some(Err(why)),
        };
        match request {
            None if interrupts.is_blocked_by(target.thread) => return Some(Err("its thread blocks signals")),
            None => match interrupts.request(target.thread) {
                Ok(made) => *request = made,
                Err(_) => return Some(Err("the system refused a timer")),
            },
            // Without `/proc`, a thread that sleeps shows only by its clock standing still.
            Some(request) if process.is_none() && request.seems_asleep() => {
                return Some(Err("/proc is missing, or closed to a process that has changed its privileges"));
            }
            Some(_) => {}
        }
        None
    }
}

/// A thread that sleeps in the kernel.
#[derive(PartialEq)]
struct Asleep {
    registers: Registers,
    cpu_time: Option<Duration>,
}

impl Asleep {
    /// The file holds `running`, or else ends with the stack pointer and the program counter.
    fn observe(thread: i32) -> Option<Self> {
        let cpu_time = interrupt::cpu_time(thread);
        let text = fs::read_to_string(format!("/proc/self/task/{thread}/syscall")).ok()?;
        let mut numbers = text
            .split_whitespace()
            .rev()
            .map(|word| usize::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        let (pc, sp) = (numbers.next()??, numbers.next()??);
        Some(Self { registers: Registers { pc, sp, fp: None, lr: None }, cpu_time })
    }
}

/// Calls `visit` with the name and the source location of each function at `address`, inlined ones first.
pub(crate) fn resolve(address: usize, mut visit: impl FnMut(String, Option<String>)) {
    let here = std::env::current_dir().unwrap_or_default();
    // `resolve` expects a return address, and looks at the byte before it.
    backtrace::resolve(std::ptr::without_provenance_mut(address + 1), |symbol| {
        let place = symbol.filename().zip(symbol.lineno()).map(|(file, line)| {
            let file =
                file.strip_prefix(&here).map_or(file.into(), |rest| std::path::Path::new(".").join(rest));
            let column = symbol.colno().map(|column| format!(":{column}")).unwrap_or_default();
            format!("{}:{line}{column}", file.display())
        });
        if let Some(name) = symbol.name() {
            visit(format!("{name:#}"), place);
        }
    });
}
