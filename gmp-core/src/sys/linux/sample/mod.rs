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

pub(crate) use interrupt::Locate;

use interrupt::{Interrupts, SampleRequest};
use std::fs::{self, File};
use std::time::{Duration, Instant};
use unwind::{Memory, Registers, Unwinder};

/// How long to wait for threads that are runnable but get no CPU, or that block all signals.
const WAIT_LIMIT: Duration = Duration::from_secs(1);
const POLL_EVERY: Duration = Duration::from_millis(1);

/// A thread whose backtrace is wanted, for as long as it runs one goroutine.
pub(crate) struct Target<'a> {
    pub thread: i32,
    pub goroutine: u64,
    pub is_there: &'a dyn Fn() -> bool,
}

/// For each target, an address within each of its calls, innermost first. Empty where that cannot be had.
pub(crate) fn backtraces(targets: &[Target<'_>], locate: Locate) -> Vec<Vec<usize>> {
    let (process, start) = (File::open("/proc/self/mem").ok(), Instant::now());
    let (mut unwinder, mut interrupts) = (Unwinder::new(), None);
    let mut found = vec![Vec::new(); targets.len()];
    let mut pending: Vec<(usize, Option<SampleRequest>)> =
        (0..targets.len()).map(|index| (index, None)).collect();
    loop {
        pending.retain_mut(|(index, request)| {
            let (target, frames) = (&targets[*index], &mut found[*index]);
            if let Some(sample) = request.as_mut().and_then(SampleRequest::take) {
                if sample.goroutine == target.goroutine {
                    let memory = Memory::new(process.as_ref(), sample.start, sample.words);
                    *frames = unwinder.unwind(sample.registers, memory);
                    return false;
                }
                *request = None;
            }
            if !(target.is_there)() {
                return false;
            }
            if let Some(before) = Asleep::observe(target.thread) {
                let unwound = unwinder.unwind(before.registers, Memory::new(process.as_ref(), 0, Vec::new()));
                let is_valid = (target.is_there)() && Asleep::observe(target.thread) == Some(before);
                *frames = if is_valid { unwound } else { Vec::new() };
                return !is_valid;
            }
            let Some(interrupts) = interrupts.get_or_insert_with(|| Interrupts::begin(locate)) else {
                return false;
            };
            if request.is_none() {
                let Ok(made) = interrupts.request(target.thread) else { return false };
                *request = made;
            }
            // Without `/proc`, a thread that sleeps shows only by its clock standing still.
            request.as_ref().is_none_or(|request| process.is_some() || !request.seems_asleep())
        });
        if pending.is_empty() || start.elapsed() > WAIT_LIMIT {
            return found;
        }
        std::thread::sleep(POLL_EVERY);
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
