//! The frames of a parked goroutine.
//!
//! Unwinding and naming one stack takes far too long to do for 100,000. But two stacks with the same
//! code addresses at the same depths have the same callers, so one of them can stand for both.

use crate::sys;
use crate::task::{Inspection, Runnable};
use std::backtrace::Backtrace;
use std::ops::Range;

/// Where the process's machine code is.
pub(super) struct Code {
    segments: Vec<Range<usize>>,
    hull: Range<usize>,
}

impl Code {
    pub(super) fn locate() -> Self {
        let segments = sys::process::code_segments();
        let start = segments.iter().map(|segment| segment.start).min().unwrap_or(0);
        Self { hull: start..segments.iter().map(|segment| segment.end).max().unwrap_or(0), segments }
    }

    /// Differs between goroutines whose callers differ. Stale words can make it differ for others too.
    pub(super) fn fingerprint(&self, goroutine: &Runnable) -> u64 {
        let (mut hash, mut depth) = (0u64, 0u64);
        goroutine.any_word(|word| {
            depth += 1;
            // A return address on aarch64 may carry a signature in its upper bits.
            let word = if cfg!(target_arch = "aarch64") { word & ((1 << 48) - 1) } else { word };
            if word >= self.hull.start
                && word < self.hull.end
                && self.segments.iter().any(|segment| segment.contains(&word))
            {
                hash = (hash.rotate_left(23) ^ word as u64 ^ depth << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
            false
        });
        hash ^ depth
    }
}

/// Unwinds the goroutine's stack. The slow part, naming the frames, can wait until it is free to run.
pub(super) fn capture(inspection: &mut Inspection) -> Option<Backtrace> {
    let mut backtrace = None;
    inspection.run_inside(&mut || backtrace = Some(Backtrace::force_capture()));
    backtrace
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Frame {
    pub function: String,
    /// File, line and column, if there is debug information.
    pub place: Option<String>,
}

/// The frames from the call into gmp out to the goroutine's closure.
pub(super) fn frames(backtrace: &Backtrace) -> Vec<Frame> {
    trim(parse(&backtrace.to_string()))
}

/// Stable Rust offers a backtrace's frames only as text.
fn parse(text: &str) -> Vec<Frame> {
    let mut frames: Vec<Frame> = Vec::new();
    for line in text.lines().map(str::trim) {
        match (line.strip_prefix("at "), frames.last_mut()) {
            (Some(place), Some(frame)) => frame.place = Some(place.into()),
            _ => {
                let numbered = line.split_once(": ").filter(|(number, _)| number.parse::<usize>().is_ok());
                frames.push(Frame { function: numbered.map_or(line, |(_, name)| name).into(), place: None });
            }
        }
    }
    frames
}

/// The unwinder starts in the dump's own code, and goes on past the goroutine's entry into the stack
/// of whoever takes the dump. A binary without symbols gives nothing to cut at, and nothing to read.
fn trim(mut frames: Vec<Frame>) -> Vec<Frame> {
    let Some(start) = frames.iter().position(|frame| frame.function.contains("runnable::suspend")) else {
        return Vec::new();
    };
    frames.drain(..=start);
    let is_entry = |frame: &Frame| {
        ["task::payload::", "coroutine_func", "stack_init_trampoline"]
            .iter()
            .any(|name| frame.function.contains(name))
    };
    frames.truncate(frames.iter().position(is_entry).unwrap_or(frames.len()));
    let first_own = frames.iter().position(|frame| !frame.is_gmp() && !frame.is_std());
    let call = frames[..first_own.unwrap_or(frames.len())].iter().rposition(Frame::is_gmp);
    let callers = frames.split_off(call.map_or(0, |call| call + 1));
    frames.pop().into_iter().chain(callers.into_iter().filter(|frame| !frame.is_plumbing())).collect()
}

impl Frame {
    /// Whether it belongs to one of these crates. An inlined function may be named without its path.
    fn is_in(&self, crates: &[&str], folders: &[&str]) -> bool {
        let path = self.function.trim_start_matches(['<', '&']);
        crates.iter().any(|name| path.strip_prefix(name).is_some_and(|rest| rest.starts_with("::")))
            || self.place.as_ref().is_some_and(|place| folders.iter().any(|folder| place.contains(folder)))
    }

    fn is_gmp(&self) -> bool {
        self.is_in(&["gmp_core", "gmp_sync", "gmp_net"], &["gmp-core", "gmp-sync", "gmp-net"])
    }

    fn is_std(&self) -> bool {
        self.is_in(&["std", "core", "alloc"], &["/library/std/", "/library/core/", "/library/alloc/"])
    }

    /// Whether all it does is call a closure, catch a panic or change stacks.
    fn is_plumbing(&self) -> bool {
        let crates = ["corosensei", "std::panicking", "std::panic", "core::ops::function", "gmp_core::task"];
        let files = ["/corosensei-", "/src/panic", "/src/ops/function.rs"];
        self.is_in(&crates, &files[..1])
            || self.is_std() && self.is_in(&[], &files[1..])
            || ["__rust_try", "stack_call_trampoline"].contains(&self.function.as_str())
            || self.function.starts_with("<core::panic::")
    }
}
