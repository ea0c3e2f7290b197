//! The frames of a parked goroutine.
//!
//! Unwinding and naming one stack takes far too long to do for 100,000. But two stacks with the same
//! code addresses at the same depths have the same callers, so one of them can stand for both.

use super::data::Frame;
use crate::goroutine::{Inspection, Runnable};
use crate::sys;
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

/// The name of a function that has no symbol.
pub(super) const UNKNOWN: &str = "<unknown>";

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

/// The unwinder starts in the dump's own code, and ends beyond the goroutine's closure.
/// A binary without symbols gives nothing to cut at, and nothing to read.
fn trim(mut frames: Vec<Frame>) -> Vec<Frame> {
    let is_callback = |frame: &Frame| frame.is_gmp() && frame.function.ends_with("run_callback");
    let Some(callback) = frames.iter().position(is_callback) else { return Vec::new() };
    from_call_into_gmp(up_to_closure(frames.split_off(callback + 1), 0))
}

/// Like [`trim`], for the frames of a thread, which start where it is.
pub(super) fn trim_sampled(frames: Vec<Frame>, waits_on_gmp: bool) -> Vec<Frame> {
    if frames.last().is_none_or(|outermost| outermost.function == UNKNOWN)
        && !frames.iter().any(Frame::is_gmp)
    {
        return Vec::new();
    }
    // The innermost frame says where the thread is. A closure may have been inlined into the shim that calls it.
    let mut frames = up_to_closure(frames, 1);
    match frames.iter().position(Frame::is_gmp).filter(|_| waits_on_gmp) {
        Some(innermost) => from_call_into_gmp(frames.split_off(innermost)),
        None => frames,
    }
}

/// The innermost `kept` frames stay even if they are plumbing.
fn up_to_closure(mut frames: Vec<Frame>, kept: usize) -> Vec<Frame> {
    frames.truncate(frames.iter().position(Frame::is_entry).unwrap_or(frames.len()));
    let outer = frames.split_off(kept.min(frames.len()));
    frames.extend(outer.into_iter().filter(|frame| !frame.is_plumbing()));
    frames
}

fn from_call_into_gmp(mut frames: Vec<Frame>) -> Vec<Frame> {
    let first_own = frames.iter().position(|frame| !frame.is_gmp() && !frame.is_std());
    let call = frames[..first_own.unwrap_or(frames.len())].iter().rposition(Frame::is_gmp);
    let call = call.unwrap_or(0);
    // Without a path, a method of the `gmp` crate is known only by having the name of the one that it wraps.
    let is_wrapped = frames.get(call + 1).is_some_and(|caller| caller.stem() == frames[call].stem());
    frames.split_off(call + usize::from(is_wrapped))
}

/// Depending on the debug information, a frame has a path in its name, a file, or both.
impl Frame {
    fn is_under(&self, modules: &[&str]) -> bool {
        let path = self.function.trim_start_matches(['<', '&']);
        modules.iter().any(|module| path.strip_prefix(module).is_some_and(|rest| rest.starts_with("::")))
    }

    /// The function's name, without its generic arguments.
    fn stem(&self) -> &str {
        self.function
            .split_once('<')
            .filter(|(stem, _)| !stem.is_empty())
            .map_or(&self.function, |(stem, _)| stem)
    }

    fn is_in(&self, files: &[&str]) -> bool {
        self.place.as_ref().is_some_and(|place| files.iter().any(|file| place.contains(file)))
    }

    fn is_gmp(&self) -> bool {
        let in_package = |name: &&str| {
            self.is_in(&[&format!("{name}/src/"), &format!("{name}-{}/src/", env!("CARGO_PKG_VERSION"))])
        };
        // A path is believed over a file, since a caller's closure may have been written by gmp's macro.
        let has_path = self.function.split('<').next().is_some_and(|start| start.contains("::"));
        self.is_under(&["gmp", "gmp_core", "gmp_sync", "gmp_net"])
            || !has_path
                && self.is_in(&["gmp-"])
                && ["gmp-core", "gmp-sync", "gmp-net"].iter().any(in_package)
    }

    fn is_std(&self) -> bool {
        self.is_under(&["std", "core", "alloc"])
            || self.is_in(&["/library/std/src/", "/library/core/src/", "/library/alloc/src/"])
    }

    fn is_entry(&self) -> bool {
        self.is_under(&["gmp_core::goroutine::payload", "gmp_core::goroutine::lifecycle"])
            || self.is_in(&["src/goroutine/payload.rs", "src/goroutine/lifecycle.rs"]) && self.is_gmp()
    }

    /// Whether all it does is call a closure, catch a panic or change stacks.
    fn is_plumbing(&self) -> bool {
        self.is_under(&[
            "gmp_core::stack::coroutine",
            "gmp_core::sys::stacks",
            "corosensei",
            "std::panicking",
            "std::panic",
            "core::panic",
            "core::ops::function",
        ]) || self.is_in(&["/std/src/panic", "/core/src/panic", "/core/src/ops/function.rs"])
            || self.is_in(&["src/stack/coroutine.rs", "src/sys/stacks.rs"]) && self.is_gmp()
            || self.is_in(&["/corosensei-"])
            || self.function.contains("stack_call_trampoline")
            || self.function == "__rust_try"
    }
}
