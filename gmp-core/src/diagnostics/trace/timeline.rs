//! One runtime's events as Chrome's trace events: a track per P, a slice per run, arrows and marks.

use super::file::{Escaped, TraceFile};
use crate::clock::{MICRO, Nanos};
use crate::sched::recorder::{Event, Label, Stop};
use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Track {
    Processor(u32),
    /// Not the P's own track: Perfetto would start a run's later arrows at a mark inside it.
    Sysmon,
    Poller,
    Outside,
    /// Where a run goes on after its P has been taken.
    Machine(u32),
}

/// A run that has not ended.
struct Run {
    goroutine: Label,
    track: Track,
    since: Nanos,
    /// How long it had been ready.
    queued: Option<Nanos>,
}

/// A goroutine that waits for a P.
struct Ready {
    since: Nanos,
    /// Where its arrow starts, and what that is called. One that has yielded has none.
    cause: Option<(Track, &'static str)>,
}

pub(super) struct Timeline {
    runtime: u32,
    /// The trace's time zero.
    origin: Nanos,
    /// By M.
    runs: HashMap<u32, Run>,
    /// The M that each P ran on last.
    owners: HashMap<u32, u32>,
    ready: HashMap<u64, Ready>,
    tracks: HashSet<Track>,
    arrows: u64,
}

impl Timeline {
    pub(super) fn new(runtime: u32, procs: usize, origin: Nanos, file: &mut TraceFile) -> Self {
        let (runs, owners, ready, tracks) = Default::default();
        let mut timeline = Self { runtime, origin, runs, owners, ready, tracks, arrows: 0 };
        let name = format!(r#""name":"process_name","args":{{"name":"gmp runtime {runtime}"}}"#);
        file.event(format_args!(r#""ph":"M","pid":{runtime},"tid":0,{name}"#));
        (0..procs as u32).for_each(|index| timeline.declare(Track::Processor(index), file));
        timeline
    }

    /// Takes the next event in order of time, from the buffer of `machine`.
    pub(super) fn add(&mut self, time: Nanos, machine: u32, event: Event, file: &mut TraceFile) {
        match event {
            Event::Run { goroutine, processor } => self.begin_run(time, machine, goroutine, processor, file),
            Event::Stop(stop) => {
                let end = match stop {
                    Stop::Yield => "yield",
                    Stop::Overrun => "told to yield",
                    Stop::Wait(reason) => reason,
                    Stop::Exit => "exit",
                };
                if let (Some(run), Stop::Yield | Stop::Overrun) =
                    (self.end_run(time, machine, end, file), stop)
                {
                    self.ready.insert(run.goroutine.id, Ready { since: time, cause: None });
                }
            }
            Event::Ready { goroutine, spawned, polled } => {
                let waker = self.runs.get(&machine).map_or(Track::Outside, |run| run.track);
                let cause =
                    (if polled { Track::Poller } else { waker }, if spawned { "spawn" } else { "wake" });
                // A goroutine that is only moved between queues is reported again.
                if let Entry::Vacant(entry) = self.ready.entry(goroutine) {
                    entry.insert(Ready { since: time, cause: Some(cause) });
                }
            }
            Event::Steal { thief, victim } => {
                self.mark(
                    time,
                    Track::Processor(thief),
                    "steal",
                    format_args!(r#""from":"P{victim}""#),
                    file,
                );
            }
            Event::Preempt { processor, goroutine } => {
                let args = format!(r#""on":"P{processor}","goroutine":{goroutine}"#);
                self.mark(time, Track::Sysmon, "preempt", format_args!("{args}"), file);
            }
            Event::Handoff { processor, machine, needed } => {
                self.hand_off(time, processor, machine, needed, file)
            }
            Event::Lost(count) => {
                self.end_run(time, machine, "unknown: events were lost", file);
                self.ready.clear();
                self.mark(time, Track::Outside, "lost events", format_args!(r#""count":{count}"#), file);
            }
        }
    }

    /// Draws the runs that have not ended, as far as `time`.
    pub(super) fn draw_unfinished(&self, time: Nanos, file: &mut TraceFile) {
        self.runs.iter().for_each(|(&machine, run)| self.slice(run, time, machine, "still running", file));
    }

    fn begin_run(
        &mut self,
        time: Nanos,
        machine: u32,
        goroutine: Label,
        on: Option<u32>,
        file: &mut TraceFile,
    ) {
        let track = on.map_or(Track::Machine(machine), Track::Processor);
        self.declare(track, file);
        // Slices on a track must not overlap, even if the event that ended the last one is missing.
        if let Some(owner) = on.and_then(|processor| self.owners.insert(processor, machine))
            && self.runs.get(&owner).is_some_and(|run| run.track == track)
        {
            self.end_run(time, owner, "unknown", file);
        }
        let ready = self.ready.remove(&goroutine.id);
        if let Some(Ready { since, cause: Some(cause) }) = ready {
            self.arrow(cause, since, track, time, file);
        }
        let queued = ready.map(|ready| time - ready.since);
        self.runs.insert(machine, Run { goroutine, track, since: time, queued });
    }

    fn end_run(&mut self, time: Nanos, machine: u32, end: &str, file: &mut TraceFile) -> Option<Run> {
        self.runs.remove(&machine).inspect(|run| self.slice(run, time, machine, end, file))
    }

    fn hand_off(&mut self, time: Nanos, processor: u32, machine: u32, needed: bool, file: &mut TraceFile) {
        let track = Track::Processor(processor);
        self.mark(
            time,
            Track::Sysmon,
            "handoff",
            format_args!(r#""on":"P{processor}","from":"gmp-m{machine}","work_waited":{needed}"#),
            file,
        );
        if self.runs.get(&machine).is_some_and(|run| run.track == track)
            && let Some(run) = self.end_run(time, machine, "handoff", file)
        {
            self.declare(Track::Machine(machine), file);
            self.runs
                .insert(machine, Run { track: Track::Machine(machine), since: time, queued: None, ..run });
        }
    }

    fn slice(&self, run: &Run, until: Nanos, machine: u32, end: &str, file: &mut TraceFile) {
        file.event(format_args!(
            r#""ph":"X",{},"dur":{},"cat":"run","name":"{}","args":{{{},"thread":"gmp-m{machine}","end":"{}"}}"#,
            self.at(run.track, run.since),
            Micros(until.saturating_sub(run.since)),
            Title(&run.goroutine),
            Details(run),
            Escaped(end),
        ));
    }

    fn arrow(&mut self, cause: (Track, &str), sent: Nanos, target: Track, ran: Nanos, file: &mut TraceFile) {
        let (source, name) = cause;
        self.declare(source, file);
        self.arrows += 1;
        let (from, to, id) = (self.at(source, sent), self.at(target, ran), (self.runtime, self.arrows));
        // An arrow has to start in a slice.
        if matches!(source, Track::Poller | Track::Outside) {
            file.event(format_args!(r#""ph":"X",{from},"dur":0.001,"cat":"cause","name":"{name}""#));
        }
        // Ids are shared by all runtimes in the file, and a reader may keep them as doubles.
        let id = u64::from(id.0 % (1 << 17)) << 36 | id.1;
        file.event(format_args!(r#""ph":"s",{from},"cat":"flow","name":"{name}","id":{id}"#));
        file.event(format_args!(r#""ph":"f",{to},"cat":"flow","name":"{name}","id":{id},"bp":"e""#));
    }

    fn mark(
        &mut self,
        time: Nanos,
        track: Track,
        name: &str,
        args: fmt::Arguments<'_>,
        file: &mut TraceFile,
    ) {
        self.declare(track, file);
        let at = self.at(track, time);
        file.event(format_args!(r#""ph":"i",{at},"s":"t","cat":"sched","name":"{name}","args":{{{args}}}"#));
    }

    /// Names a track, the first time it is used.
    fn declare(&mut self, track: Track, file: &mut TraceFile) {
        if self.tracks.insert(track) {
            let name = match track {
                Track::Processor(index) => format!("P{index}"),
                Track::Sysmon => "sysmon".into(),
                Track::Poller => "timers and I/O".into(),
                Track::Outside => "other threads".into(),
                Track::Machine(index) => format!("gmp-m{index} without a P"),
            };
            let (pid, tid) = (self.runtime, track.number());
            let head = format!(r#""ph":"M","pid":{pid},"tid":{tid}"#);
            file.event(format_args!(r#"{head},"name":"thread_name","args":{{"name":"{name}"}}"#));
            file.event(format_args!(r#"{head},"name":"thread_sort_index","args":{{"sort_index":{tid}}}"#));
        }
    }

    fn at(&self, track: Track, time: Nanos) -> Position {
        Position(self.runtime, track, Micros(time.saturating_sub(self.origin)))
    }
}

impl Track {
    /// Perfetto takes thread 0 for the idle task, and one numbered like its process for a main thread.
    fn number(self) -> u32 {
        match self {
            Self::Processor(index) => 1000 + index,
            Self::Sysmon => 9997,
            Self::Poller => 9998,
            Self::Outside => 9999,
            Self::Machine(index) => 10_000 + index,
        }
    }
}

struct Position(u32, Track, Micros);

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, r#""pid":{},"tid":{},"ts":{}"#, self.0, self.1.number(), self.2)
    }
}

struct Micros(Nanos);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / MICRO, self.0 % MICRO)
    }
}

/// A goroutine's name, or else its spawn site. Viewers colour and add up slices by this.
struct Title<'a>(&'a Label);

impl fmt::Display for Title<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.0.name, self.0.site) {
            (Some(name), _) => Escaped(name).fmt(f),
            (None, Some(site)) => write!(f, "{}:{}", Escaped(site.file()), site.line()),
            (None, None) => Ok(()),
        }
    }
}

struct Details<'a>(&'a Run);

impl fmt::Display for Details<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Run { goroutine, queued, .. } = self.0;
        write!(f, r#""goroutine":{}"#, goroutine.id)?;
        if let (Some(_), Some(site)) = (&goroutine.name, goroutine.site) {
            write!(f, r#","site":"{}:{}""#, Escaped(site.file()), site.line())?;
        }
        queued.map_or(Ok(()), |queued| write!(f, r#","queued_us":{}"#, Micros(queued)))
    }
}
