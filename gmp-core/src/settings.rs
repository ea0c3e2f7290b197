//! A runtime's settings, and how they are read from the environment.

use crate::clock::{self, Nanos};
use crate::sys::{self, ThreadProbe};
use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub(crate) const DEFAULT_STACK: usize = 8 << 20;
const MIN_STACK: usize = crate::stack::SIZE_UNIT;
const MAX_STACK: usize = 1 << 30;
const _: () = assert!(MAX_STACK / MIN_STACK <= u16::MAX as usize, "slots count units in 16 bits");
const MAX_PROCS: usize = 4096;

/// What a runtime does when a goroutine panics.
///
/// ```
/// let runtime = gmp::Runtime::builder().on_panic(gmp::OnPanic::Report).build()?;
/// assert!(runtime.spawn(|| panic!("only this goroutine ends")).join().is_err());
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OnPanic {
    /// Print the goroutine's id, name and spawn site. Its `join` gives `Err`.
    #[default]
    Report,
    /// Print the same, and end the process, as Go does.
    Abort,
}

/// A runtime's settings as they are asked for. `gmp::RuntimeBuilder` fills them in, and documents them.
#[derive(Clone, Debug)]
#[expect(missing_docs)]
pub struct Config {
    pub procs: Option<usize>,
    pub stack_size: Option<usize>,
    pub max_threads: usize,
    pub time_slice: Duration,

    pub virtual_threads: Option<bool>,
    pub intercept: Option<bool>,
    pub intercept_threads: Option<bool>,
    pub on_panic: OnPanic,
    pub test: Option<TestRun>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            procs: None,
            stack_size: None,
            max_threads: 10_000,
            time_slice: Duration::from_millis(10),

            virtual_threads: None,
            intercept: None,
            intercept_threads: None,
            on_panic: OnPanic::Report,
            test: None,
        }
    }
}

impl Config {
    pub(crate) fn check(self) -> io::Result<Settings> {
        if self.max_threads == 0 {
            return Err(invalid("max_threads", "0", "a whole number from 1 up"));
        }
        if self.time_slice.is_zero() {
            return Err(invalid("time_slice", "0", "any duration above zero"));
        }
        Ok(Settings {
            procs_are_default: self.procs.is_none() && variable("GMP_PROCS")?.is_none(),
            procs: self.procs.map_or_else(default_procs, procs)?,
            stack_size: self.stack_size.map_or_else(default_stack_size, stack_size)?,
            max_threads: self.max_threads,
            time_slice: clock::span(self.time_slice),

            virtual_threads: self.virtual_threads.map_or_else(default_virtual_threads, Ok)?,
            intercept: self.intercept.map_or_else(|| switch("GMP_INTERCEPT", true), Ok)?,
            intercept_threads: self
                .intercept_threads
                .map_or_else(|| switch("GMP_INTERCEPT_THREADS", false), Ok)?,
            on_panic: self.on_panic,
            test: self.test,
            debug: DebugFlags::from_env().map(|flags| DebugFlags {
                // A runtime with so long a slice has asked for no preemption.
                preempt: flags.preempt.filter(|_| self.time_slice <= Duration::from_secs(1)),
                ..flags
            })?,
        })
    }
}

/// The checked settings of one runtime.
pub(crate) struct Settings {
    pub procs: usize,
    /// Neither the code nor the environment has set them.
    pub procs_are_default: bool,
    pub stack_size: usize,
    pub max_threads: usize,
    pub time_slice: Nanos,

    pub virtual_threads: bool,
    pub intercept: bool,
    pub intercept_threads: bool,
    pub on_panic: OnPanic,
    pub test: Option<TestRun>,
    pub debug: DebugFlags,
}

/// What sets the runtime of a `#[gmp::test]` apart.
#[derive(Clone, Copy, Debug)]
pub struct TestRun {
    pub(crate) fake_time: bool,
    /// Of its schedule, if that is seeded.
    pub(crate) seed: Option<u64>,
}

/// The contents of `GMP_DEBUG`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct DebugFlags {
    pub schedtrace: Option<Duration>,
    pub trace: Option<PathBuf>,
    pub chaos: Option<u64>,
    /// How often every M is signalled, whatever it runs.
    pub preempt: Option<Nanos>,
    pub mprotect_guards: bool,
    pub trust_seccomp: bool,
    pub sigquit_dump: bool,
    pub real_threads: bool,
}

impl DebugFlags {
    pub(crate) fn from_env() -> io::Result<Self> {
        Self::parse(&variable("GMP_DEBUG")?.unwrap_or_default())
    }

    fn parse(text: &str) -> io::Result<Self> {
        let mut flags = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let bad = || {
                let accepted = "a comma-separated list of schedtrace=MS (1 or more), trace=FILE, \
                                chaos=SEED (a whole number), preempt=MICROSECONDS (20 to 1000000), \
                                guards=mprotect, seccomp=trust, sigquit=dump \
                                and real_threads";
                invalid("GMP_DEBUG", item, accepted)
            };
            match item.split_once('=').unwrap_or((item, "")) {
                _ if item == "real_threads" => flags.real_threads = true,
                ("schedtrace", ms) => {
                    let ms = ms.parse().ok().filter(|&ms| ms > 0).ok_or_else(bad)?;
                    flags.schedtrace = Some(Duration::from_millis(ms));
                }
                ("trace", file) if !file.is_empty() => flags.trace = Some(file.into()),
                ("chaos", seed) => flags.chaos = Some(seed.parse().map_err(|_| bad())?),
                ("preempt", micros) => {
                    let micros: Nanos = micros
                        .parse()
                        .ok()
                        .filter(|micros| (20..=1_000_000).contains(micros))
                        .ok_or_else(bad)?;
                    flags.preempt = Some(micros * clock::MICRO);
                }
                ("guards", "mprotect") => flags.mprotect_guards = true,
                ("seccomp", "trust") => flags.trust_seccomp = true,
                ("sigquit", "dump") => flags.sigquit_dump = true,
                _ => return Err(bad()),
            }
        }
        Ok(flags)
    }
}

/// `GMP_PROCS`, or else the CPUs that affinity and the cgroup quota allow.
pub(crate) fn default_procs() -> io::Result<usize> {
    match variable("GMP_PROCS")? {
        Some(text) => check_procs("GMP_PROCS", text.trim().parse().ok(), &text),
        None => Ok(cpus().min(MAX_PROCS)),
    }
}

/// `GMP_STACK_SIZE`, or else the size of a main thread's stack.
pub(crate) fn default_stack_size() -> io::Result<usize> {
    match variable("GMP_STACK_SIZE")? {
        Some(text) => check_stack_size("GMP_STACK_SIZE", parse_size(&text), &text),
        None => Ok(DEFAULT_STACK),
    }
}

/// `GMP_VIRTUAL_THREADS`, or else yes.
pub(crate) fn default_virtual_threads() -> io::Result<bool> {
    switch("GMP_VIRTUAL_THREADS", true)
}

fn switch(name: &str, default: bool) -> io::Result<bool> {
    match variable(name)?.as_deref().map(str::trim) {
        None => Ok(default),
        Some("1" | "true") => Ok(true),
        Some("0" | "false") => Ok(false),
        Some(text) => Err(invalid(name, text, "1 or true, and 0 or false")),
    }
}

/// How many CPUs the calling thread can use.
pub(crate) fn cpus() -> usize {
    let usual = || std::thread::available_parallelism().map_or(1, usize::from);
    if cfg!(loom) { usual() } else { cpus_of(ThreadProbe::current()).unwrap_or_else(usual) }
}

/// The CPUs that a thread's affinity and the cgroup's quota allow, if that can be read just now.
pub(crate) fn cpus_of(thread: ThreadProbe) -> Option<usize> {
    Some(thread.allowed_cpus()?.min(sys::cpu_quota().ok()?.unwrap_or(usize::MAX)).min(MAX_PROCS))
}

pub(crate) fn procs(count: usize) -> io::Result<usize> {
    check_procs("procs", Some(count), &count.to_string())
}

pub(crate) fn stack_size(bytes: usize) -> io::Result<usize> {
    match bytes {
        ..=MAX_STACK => Ok(round_stack_size(bytes)),
        _ => check_stack_size("stack_size", None, &bytes.to_string()),
    }
}

fn check_procs(setting: &str, count: Option<usize>, given: &str) -> io::Result<usize> {
    let count = count.filter(|count| (1..=MAX_PROCS).contains(count));
    count.ok_or_else(|| invalid(setting, given, &format!("a whole number from 1 to {MAX_PROCS}")))
}

fn check_stack_size(setting: &str, bytes: Option<usize>, given: &str) -> io::Result<usize> {
    let bytes = bytes.filter(|&bytes| bytes <= MAX_STACK).map(round_stack_size);
    bytes.ok_or_else(|| invalid(setting, given, "a size of at most 1 GiB, such as 65536, 64K or 8MiB"))
}

/// Whole multiples of the minimum are whole pages on every platform, and keep the pools few.
fn round_stack_size(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(MIN_STACK)
}

fn parse_size(text: &str) -> Option<usize> {
    let text = text.trim();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start().to_ascii_lowercase().as_str() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(1 << shift)
}

/// An environment variable. An empty one counts as unset.
pub(crate) fn variable(name: &str) -> io::Result<Option<String>> {
    let value = std::env::var_os(name).filter(|value| !value.is_empty());
    value
        .map(|raw| raw.into_string().map_err(|raw| invalid(name, &raw.to_string_lossy(), "UTF-8 text")))
        .transpose()
}

pub(crate) fn invalid(setting: &str, given: &str, accepted: &str) -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidInput,
        format!("{setting} cannot be {given:?}: it accepts {accepted}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units() {
        for (text, bytes) in [("65536", 65536), ("64K", 65536), (" 8 MiB ", 8 << 20), ("1g", 1 << 30)] {
            assert_eq!(parse_size(text), Some(bytes), "{text}");
        }
        for text in ["", "K", "-1", "1.5M", "8 parsecs", "99999999999999999999", "99999999999G"] {
            assert_eq!(parse_size(text), None, "{text}");
        }
    }

    #[test]
    fn debug_flags_are_a_list() {
        let flags = DebugFlags::parse("chaos=7, trace=a=b.json,,guards=mprotect").unwrap();
        let trace = Some("a=b.json".into());
        assert_eq!(flags, DebugFlags { chaos: Some(7), trace, mprotect_guards: true, ..Default::default() });
        for text in ["chaos", "chaos=x", "schedtrace=0", "trace=", "guards=none", "gctrace=1"] {
            let message = DebugFlags::parse(text).unwrap_err().to_string();
            assert!(message.contains("GMP_DEBUG") && message.contains(text), "{message}");
        }
    }
}
