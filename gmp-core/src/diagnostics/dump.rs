//! A census as text.

use super::backtrace::Frame;
use super::census::{self, Binding, Group, Member, State, Tie};
use crate::clock::{MILLI, Nanos};
use crate::goroutine::Priority;
use crate::sched::{Scheduler, registry};
use std::collections::BTreeMap;
use std::fmt::{self, Write};

/// A group lists this many entries in place. A longer list goes to the end of the dump.
const IN_PLACE: usize = 32;
/// How many frames are shown from each end of a deep stack.
const FRAMES_PER_END: usize = 32;
const LINE_WIDTH: usize = 110;

/// What every live goroutine of one runtime was doing.
///
/// Its `Display` gives each goroutine's id, name, spawn site and state, what it waits for and for how
/// long, why it is bound to a thread if it is, and its backtrace if it is parked. Goroutines that are
/// alike form one group, and the largest group comes first. The text is for people, and may change.
///
/// ```
/// let runtime = gmp::Runtime::builder().build()?;
/// let dump = runtime.run(|| {
///     gmp::Builder::new().name("night watch".into()).spawn(gmp::park).unwrap();
///     gmp::dump()
/// });
/// assert!(dump.to_string().contains("night watch"));
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Dump {
    groups: Vec<Group>,
}

impl Dump {
    pub(crate) fn of(scheduler: Option<&Scheduler>) -> Self {
        Self { groups: scheduler.map(census::take).unwrap_or_default() }
    }

    fn len(&self) -> usize {
        self.groups.iter().map(|group| group.members.len()).sum()
    }
}

/// The plain threads that wait on gmp, and a dump of every runtime.
pub(super) fn whole_process() -> String {
    let mut text = String::new();
    for (thread, reason) in census::waiting_threads() {
        let name =
            thread.name.as_deref().map_or_else(|| thread.id.to_string(), |name| Quoted(name).to_string());
        _ = writeln!(text, "thread {name} [{reason}, {}]", Span(thread.waited.unwrap_or(0)));
    }
    let mut schedulers = registry::all();
    schedulers.sort_unstable_by_key(|scheduler| scheduler.id);
    for scheduler in schedulers {
        _ = write!(text, "\nruntime {}: {}", scheduler.id, Dump::of(Some(&scheduler)));
    }
    text
}

impl fmt::Debug for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dump").field("goroutines", &self.len()).finish_non_exhaustive()
    }
}

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{} in {}", Count(self.len(), "goroutine"), Count(self.groups.len(), "group"))?;
        let mut long_lists = Vec::new();
        for group in &self.groups {
            let entries = entries(&group.members);
            write_heading(f, group, &entries)?;
            if entries.len() > IN_PLACE {
                writeln!(
                    f,
                    "    {}, ... (all are in list {} below)",
                    entries[..3].join(", "),
                    long_lists.len() + 1
                )?;
                long_lists.push(entries);
            } else if group.members.len() > 1 {
                write_wrapped(f, &entries)?;
            }
            if let Some(binding) = group.traits.binding {
                writeln!(f, "    {binding}")?;
            }
            write_frames(f, &group.frames)?;
        }
        for (index, entries) in long_lists.iter().enumerate() {
            writeln!(f, "\nlist {}:", index + 1)?;
            write_wrapped(f, entries)?;
        }
        Ok(())
    }
}

fn write_heading(f: &mut fmt::Formatter<'_>, group: &Group, entries: &[String]) -> fmt::Result {
    match group.members.len() {
        1 => write!(f, "\ngoroutine {} [{}", entries[0], group.traits.state)?,
        count => write!(f, "\n{count} goroutines [{}", group.traits.state)?,
    }
    let waits = || group.members.iter().filter_map(|member| member.waited);
    if let Some((least, most)) = waits().min().zip(waits().max()) {
        match (Span(least).to_string(), Span(most).to_string()) {
            (least, most) if least == most => write!(f, ", {most}")?,
            (least, most) => write!(f, ", {least} to {most}")?,
        }
    }
    if group.traits.priority != Priority::Normal {
        write!(f, ", priority {:?}", group.traits.priority)?;
    }
    match group.traits.site {
        Some(site) => writeln!(f, "] spawned at {site}"),
        None => writeln!(f, "]"),
    }
}

/// The members as list entries. In a large group, evenly spaced ids with one name make one entry.
fn entries(members: &[Member]) -> Vec<String> {
    let mut alike: BTreeMap<_, Vec<u64>> = BTreeMap::new();
    for member in members {
        alike.entry((member.name.as_deref(), member.machine)).or_default().push(member.id);
    }
    let mut entries = Vec::new();
    for ((name, machine), ids) in alike {
        let mut rest = &ids[..];
        while let [first, others @ ..] = rest {
            let step = others.first().map_or(1, |second| second - first);
            let even = 1 + rest.windows(2).take_while(|pair| pair[1] - pair[0] == step).count();
            let taken = if members.len() > IN_PLACE && even > 3 { even } else { 1 };
            let mut entry = match (taken, step) {
                (1, _) => first.to_string(),
                (_, 1) => format!("{first}-{}", rest[taken - 1]),
                _ => format!("{first}-{} by {step}", rest[taken - 1]),
            };
            _ = name.map(|name| write!(entry, " {}", Quoted(name)));
            _ = machine.map(|machine| write!(entry, " on gmp-m{machine}"));
            entries.push((*first, entry));
            rest = &rest[taken..];
        }
    }
    entries.sort_unstable_by_key(|&(first, _)| first);
    entries.into_iter().map(|(_, entry)| entry).collect()
}

fn write_wrapped(f: &mut fmt::Formatter<'_>, entries: &[String]) -> fmt::Result {
    let mut width = 0;
    for entry in entries {
        let separator = match width {
            0 => "    ",
            _ if width + entry.len() > LINE_WIDTH => ",\n    ",
            _ => ", ",
        };
        width = entry.len() + if separator == ", " { width + 2 } else { 4 };
        write!(f, "{separator}{entry}")?;
    }
    writeln!(f)
}

/// Recursion is folded, and the middle of a stack that is still too deep is left out.
fn write_frames(f: &mut fmt::Formatter<'_>, frames: &[Frame]) -> fmt::Result {
    let runs: Vec<_> = frames.chunk_by(|inner, outer| inner == outer).collect();
    let middle = FRAMES_PER_END..runs.len().saturating_sub(FRAMES_PER_END);
    for (index, run) in runs.iter().enumerate() {
        if !middle.contains(&index) {
            write!(f, "      {}", run[0].function)?;
            run[0].place.as_ref().map_or(Ok(()), |place| write!(f, " at {place}"))?;
            if run.len() > 1 { writeln!(f, " ({} times)", run.len()) } else { writeln!(f) }?;
        } else if index == middle.start {
            writeln!(
                f,
                "      ... {}",
                Count(runs[middle.clone()].iter().map(|run| run.len()).sum(), "frame")
            )?;
        }
    }
    Ok(())
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = |timed| if timed { " with a deadline" } else { "" };
        match *self {
            Self::Unstarted => f.write_str("runnable, not started"),
            Self::Runnable => f.write_str("runnable"),
            Self::Running { processor: Some(processor) } => write!(f, "running on P{processor}"),
            Self::Running { processor: None } => f.write_str("running without a P"),
            Self::InCall { call: Some(call), .. } => write!(f, "{call}, holding its thread"),
            Self::InCall { announced: true, .. } => f.write_str("in blocking()"),
            Self::InCall { announced: false, .. } => f.write_str("blocked in a system call"),
            Self::Parked { reason, timed } => write!(f, "{reason}{}", limit(timed && *reason != "sleep")),
            Self::Blocked { reason, timed } => write!(f, "{reason}{}, holding its thread", limit(timed)),
        }
    }
}

impl fmt::Display for Binding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.tie {
            Tie::Pinned => "it is pinned",
            Tie::MigrationOff => "migrate(false)",
            Tie::ThreadLocal => "it may hold the address of a thread-local",
        };
        write!(f, "bound to thread gmp-m{} ({why})", self.machine)?;
        self.occupant.map_or(Ok(()), |occupant| write!(f, ", which goroutine {occupant} occupies"))
    }
}

/// A name in quotes. Only what could end the quotes or the line, or steer a terminal, is escaped.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for c in self.0.chars() {
            match c.is_control() || matches!(c, '"' | '\\' | '\u{2028}'..='\u{202e}') {
                true => write!(f, "{}", c.escape_default())?,
                false => f.write_char(c)?,
            }
        }
        f.write_char('"')
    }
}

struct Span(Nanos);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 / MILLI {
            ms @ ..1000 => write!(f, "{ms} ms"),
            ms @ ..120_000 => write!(f, "{}.{} s", ms / 1000, ms % 1000 / 100),
            ms @ ..7_200_000 => write!(f, "{} min", ms / 60_000),
            ms => write!(f, "{} h", ms / 3_600_000),
        }
    }
}

struct Count(usize, &'static str);

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}{}", self.0, self.1, if self.0 == 1 { "" } else { "s" })
    }
}
