//! A census as text.

use super::census::{self, Group, Member, State};
use super::data::{self, CycleStep, Frame, GoroutineInfo, Identity, LockWait};
use crate::clock::{MILLI, Nanos};
use crate::goroutine::Priority;
use crate::sched::{Scheduler, registry};
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::Duration;

/// A group lists this many entries in place. A longer list goes to the end of the dump.
const IN_PLACE: usize = 32;
/// How many frames are shown from each end of a deep stack.
const FRAMES_PER_END: usize = 32;
/// How many of the locks that a group waits for are shown.
const LOCKS_PER_GROUP: usize = 8;
const LINE_WIDTH: usize = 110;

/// What every live goroutine of one runtime was doing.
///
/// Its `Display` gives each goroutine's id, name, spawn site and state, what it waits for and for how
/// long, who holds the lock that it wants, the thread that it is pinned to, and its backtrace. Cycles of
/// locks come first. Goroutines that are alike form one group, and larger groups come earlier. The text is for
/// people, and may change; programs use [`goroutines`](Self::goroutines) and [`lock_cycles`](Self::lock_cycles).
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
#[must_use = "a dump shows nothing until it is printed"]
pub struct Dump {
    groups: Vec<Group>,
    cycles: Vec<Vec<CycleStep>>,
}

impl Dump {
    pub(crate) fn of(scheduler: Option<&Scheduler>) -> Self {
        let (groups, cycles) = scheduler.map(census::take).unwrap_or_default();
        Self { groups, cycles }
    }

    /// Every goroutine, in the order of the text. See [`GoroutineInfo`].
    pub fn goroutines(&self) -> impl Iterator<Item = GoroutineInfo> {
        self.groups.iter().flat_map(|group| group.members.iter().map(move |member| info(group, member)))
    }

    /// The deadlocks among `gmp::sync` locks that hold up any of these goroutines. See [`CycleStep`].
    pub fn lock_cycles(&self) -> &[Vec<CycleStep>] {
        &self.cycles
    }

    fn len(&self) -> usize {
        self.groups.iter().map(|group| group.members.len()).sum()
    }
}

fn info(group: &Group, member: &Member) -> GoroutineInfo {
    let (state, reason) = match group.traits.state {
        State::Unstarted | State::Runnable => (data::State::Runnable, None),
        State::Running { .. } => (data::State::Running, None),
        State::InCall { call, .. } => (data::State::Blocked, call.copied()),
        State::Parked { reason, .. } => (data::State::Parked, Some(*reason)),
        State::Blocked { reason, .. } => (data::State::Blocked, Some(*reason)),
    };
    let name = member.name.as_deref().map(String::from);
    GoroutineInfo {
        identity: Identity { id: member.id, name, spawn_site: group.traits.site, has_ended: false },
        state,
        reason,
        waited: member.waited.map(Duration::from_nanos),
        priority: group.traits.priority,
        thread: member.machine,
        backtrace: group.frames.clone(),
        lock: member.lock.as_deref().cloned(),
    }
}

/// The plain threads that wait on gmp, and a dump of every runtime.
pub(super) fn whole_process() -> String {
    let mut text = String::new();
    for (thread, reason) in census::waiting_threads() {
        let name =
            thread.name.as_deref().map_or_else(|| thread.id.to_string(), |name| Quoted(name).to_string());
        _ = writeln!(text, "thread {name} [{reason}, {}]", Span(thread.waited.unwrap_or(0)));
        _ = thread.lock.map(|lock| writeln!(text, "    waits for {lock}"));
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
        self.cycles.iter().try_for_each(|cycle| write_cycle(f, cycle))?;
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
            if let Some(machine) = group.traits.pinned_to {
                writeln!(f, "    pinned to thread gmp-m{machine}")?;
            }
            write_locks(f, &group.members)?;
            write_frames(f, &group.frames)?;
        }
        for (index, entries) in long_lists.iter().enumerate() {
            writeln!(f, "\nlist {}:", index + 1)?;
            write_wrapped(f, entries)?;
        }
        Ok(())
    }
}

fn write_cycle(f: &mut fmt::Formatter<'_>, cycle: &[CycleStep]) -> fmt::Result {
    writeln!(f, "\nlock cycle (a deadlock):")?;
    for (step, next) in cycle.iter().zip(cycle.iter().cycle().skip(1)) {
        let CycleStep { waiter, reason, lock } = step;
        writeln!(f, "    {waiter} waits in {reason} for lock {lock:#x}, held by {}", next.waiter)?;
    }
    Ok(())
}

/// The locks that the most members wait for.
fn write_locks(f: &mut fmt::Formatter<'_>, members: &[Member]) -> fmt::Result {
    let mut by_address = BTreeMap::new();
    for (id, lock) in members.iter().filter_map(|member| Some((member.id, member.lock.as_deref()?))) {
        by_address.entry(lock.address).or_insert((id, lock, 0)).2 += 1;
    }
    let mut locks: Vec<_> = by_address.into_values().collect();
    locks.sort_unstable_by_key(|&(first, _, waiters)| (std::cmp::Reverse(waiters), first));
    for &(first, lock, waiters) in locks.iter().take(LOCKS_PER_GROUP) {
        match waiters {
            1 if members.len() == 1 => write!(f, "    waits")?,
            1 => write!(f, "    {first} waits")?,
            _ if waiters == members.len() => write!(f, "    all wait")?,
            _ => write!(f, "    {first} and {} wait", Count(waiters - 1, "other"))?,
        }
        writeln!(f, " for {lock}")?;
    }
    match locks.len().saturating_sub(LOCKS_PER_GROUP) {
        0 => Ok(()),
        more => writeln!(f, "    ... and for {}", Count(more, "other lock")),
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

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_ended {
            return write!(f, "{}, which has ended without unlocking", self.id);
        }
        write!(f, "{} {}", if self.spawn_site.is_some() { "goroutine" } else { "thread" }, self.id)?;
        self.name.as_ref().map_or(Ok(()), |name| write!(f, " {}", Quoted(name)))
    }
}

impl fmt::Display for LockWait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unknown = (self.readers as usize).saturating_sub(self.holders.len());
        let mut holders: Vec<_> = self.holders.iter().map(Identity::to_string).collect();
        holders.extend((unknown > 0).then(|| Count(unknown, "unknown reader").to_string()));
        write!(f, "lock {:#x}, ", self.address)?;
        match self.readers {
            _ if holders.is_empty() => f.write_str("which is changing hands"),
            0 => write!(f, "held by {}", holders.join(", ")),
            _ => write!(f, "held for reading by {}", holders.join(", ")),
        }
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
