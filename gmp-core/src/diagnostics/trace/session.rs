//! One trace: its runtimes, its file, and the thread that carries events from the one to the other.
//!
//! The writer holds `Session::output` while it writes, which can take any time. So goroutines never
//! wait for that lock: runtimes come in through `arrivals`, and `finish` waits for the thread.

use super::file::TraceFile;
use super::timeline::Timeline;
use crate::clock::{self, NEVER, Nanos};
use crate::sched::recorder::Event;
use crate::sched::{Scheduler, registry};
use crate::shim::lock;
use crate::sys;
use crate::sys::fork::{self, Process};
use crate::util::observer;
use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

/// The pause between two writes, and so about how much a killed process loses.
const WRITE_EVERY: Duration = Duration::from_millis(5);

/// Every session, for the end of the process, and the process that they belong to.
static SESSIONS: Mutex<Vec<Weak<Session>>> = Mutex::new(Vec::new());
static PROCESS: AtomicU32 = AtomicU32::new(0);
/// The trace that was started before the default runtime.
static AWAITING_DEFAULT: Mutex<Weak<Session>> = Mutex::new(Weak::new());

pub(crate) struct Session {
    arrivals: Mutex<Vec<Arc<Scheduler>>>,
    output: Mutex<Output>,
    closing: AtomicBool,
    writer: Mutex<Option<JoinHandle<()>>>,
    lost: AtomicU64,
    /// Why it never got the runtime that it was waiting for.
    refusal: Mutex<Option<io::Error>>,
    /// Nobody will call `finish`, so an error has to be printed.
    unattended: bool,
    /// A forked child has no writer, and must not write.
    made_in: Process,
}

struct Output {
    /// `None` once the trace has ended or failed.
    file: Option<TraceFile>,
    error: Option<io::Error>,
    origin: Nanos,
    sources: Vec<Source>,
}

struct Source {
    scheduler: Arc<Scheduler>,
    timeline: Timeline,
    /// With their buffers. Between two passes, those that another buffer may yet have earlier ones than.
    events: Vec<(Nanos, u32, Event)>,
}

/// Adds a runtime to the one trace that `GMP_DEBUG` asks for, which lasts as long as the process.
pub(crate) fn join_process_trace(path: &Path, scheduler: &Arc<Scheduler>) -> io::Result<()> {
    static TRACE: Mutex<Option<Arc<Session>>> = Mutex::new(None);
    if fork::is_child() {
        return Ok(()); // the file is the parent's
    }
    let mut trace = lock(&TRACE);
    let session = match &*trace {
        Some(session) => session,
        None => trace.insert(Session::start(path, true)?),
    };
    session.attach(scheduler);
    Ok(())
}

/// Starts a trace of the runtime that `target` gives. If there is none, it is for the default runtime.
pub(crate) fn start_for(path: &Path, target: fn() -> Option<&'static Scheduler>) -> io::Result<Arc<Session>> {
    let taken = || io::Error::new(io::ErrorKind::AlreadyExists, "the runtime is being traced already");
    let is_open =
        |awaiting: &Weak<Session>| awaiting.upgrade().is_some_and(|early| !early.closing.load(SeqCst));
    target().map_or(Ok(()), |scheduler| crate::util::inherited::check(scheduler.id))?;
    // Before the file is made, since it may be the very one that the other trace writes.
    if target().map_or_else(|| is_open(&lock(&AWAITING_DEFAULT)), Scheduler::is_traced) {
        return Err(taken());
    }
    let session = Session::start(path, false)?;
    let mut awaiting = lock(&AWAITING_DEFAULT);
    match target() {
        Some(scheduler) if session.attach(&scheduler.share()) => {}
        None if !is_open(&awaiting) => *awaiting = Arc::downgrade(&session),
        _ => {
            drop(awaiting);
            return session.finish().and(Err(taken()));
        }
    }
    Ok(session)
}

/// Lets `publish` make `scheduler` the default runtime, once a trace that waits for that has it.
pub(crate) fn before_default<T>(scheduler: &Arc<Scheduler>, publish: impl FnOnce() -> T) -> T {
    let mut awaiting = lock(&AWAITING_DEFAULT);
    if let Some(session) = std::mem::take(&mut *awaiting).upgrade()
        && !session.attach(scheduler)
    {
        let why = "GMP_DEBUG traces the default runtime already";
        *lock(&session.refusal) = Some(io::Error::new(io::ErrorKind::AlreadyExists, why));
    }
    publish()
}

impl Session {
    fn start(path: &Path, unattended: bool) -> io::Result<Arc<Self>> {
        let file = TraceFile::create(path).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot create {}: {error}", path.display()))
        })?;
        let output = Output { file: Some(file), error: None, origin: clock::now(), sources: Vec::new() };
        let (arrivals, closing, writer, lost, refusal) = Default::default();
        let session = Arc::new(Self {
            arrivals,
            output: output.into(),
            closing,
            writer,
            lost,
            refusal,
            unattended,
            made_in: Process::current(),
        });
        let shared = Arc::clone(&session);
        *lock(&session.writer) = Some(observer::spawn("gmp-trace", move || {
            while shared.write(shared.closing.load(SeqCst)) {
                thread::park_timeout(WRITE_EVERY);
            }
        })?);
        let mut sessions = lock(&SESSIONS);
        if PROCESS.swap(std::process::id(), Relaxed) == 0 {
            sys::process::at_exit(close_all);
        }
        sessions.retain(|session| session.strong_count() > 0);
        sessions.push(Arc::downgrade(&session));
        Ok(session)
    }

    /// Has the runtime's events go to this trace from now on. False if they go to another already.
    fn attach(&self, scheduler: &Arc<Scheduler>) -> bool {
        let mut arrivals = lock(&self.arrivals);
        let free = self.closing.load(SeqCst) || scheduler.start_recording();
        if free && !self.closing.load(SeqCst) {
            arrivals.push(Arc::clone(scheduler));
        }
        free
    }

    /// How many events have found their buffer full.
    pub(crate) fn lost(&self) -> u64 {
        self.lost.load(Relaxed)
    }

    /// Ends the trace, and blocks the thread until the file is complete.
    pub(crate) fn finish(&self) -> io::Result<()> {
        if !self.made_in.is_current() {
            return Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "the trace was started before a fork, by the parent",
            ));
        }
        self.close();
        let writer = lock(&self.writer).take();
        if let Some(writer) = writer {
            writer.thread().unpark();
            writer.join().map_err(|_| io::Error::other("the trace's writer has panicked"))?;
        }
        lock(&self.output).error.take().or(lock(&self.refusal).take()).map_or(Ok(()), Err)
    }

    /// Under the lock, so that `attach` either sees it or has its runtime seen by the last pass.
    fn close(&self) -> Vec<Arc<Scheduler>> {
        let arrivals = lock(&self.arrivals);
        self.closing.store(true, SeqCst);
        arrivals.clone()
    }

    /// One pass. Returns whether there are to be more.
    fn write(&self, last: bool) -> bool {
        let Output { file: open, error, origin, sources } = &mut *lock(&self.output);
        let Some(file) = open else { return false };
        let arrivals = std::mem::take(&mut *lock(&self.arrivals));
        sources.extend(arrivals.into_iter().map(|scheduler| {
            let timeline = Timeline::new(scheduler.id, scheduler.procs(), *origin, file);
            Source { scheduler, timeline, events: Vec::new() }
        }));
        sources.retain_mut(|source| {
            let ends = last || registry::with(source.scheduler.id, |scheduler| scheduler.is_none());
            self.lost.fetch_add(source.drain(ends, file), Relaxed);
            !ends
        });
        let now = clock::now();
        let written = file
            .flush(last, |file| sources.iter().for_each(|source| source.timeline.draw_unfinished(now, file)));
        if let Err(failure) = written {
            let failure = io::Error::new(failure.kind(), format!("cannot write the trace: {failure}"));
            if self.unattended {
                _ = writeln!(io::stderr(), "gmp: {failure}");
            }
            let traced = sources.drain(..).map(|source| source.scheduler).chain(self.close());
            traced.for_each(|scheduler| scheduler.stop_recording());
            *error = Some(failure);
        }
        open.take_if(|_| last || error.is_some()).is_none()
    }
}

impl Source {
    /// Moves the runtime's events to the file. Returns how many it has lost.
    fn drain(&mut self, ends: bool, file: &mut TraceFile) -> u64 {
        let now = clock::now();
        for (machine, buffer) in self.scheduler.event_buffers() {
            self.events.extend(buffer.take().into_iter().map(|(time, event)| (time, machine, event)));
        }
        if ends {
            self.scheduler.stop_recording();
        }
        self.events.sort_by_key(|&(time, ..)| time);
        let complete = self.events.partition_point(|&(time, ..)| time < if ends { NEVER } else { now });
        let (mut lost, mut latest) = (0, now);
        for (time, machine, event) in self.events.drain(..complete) {
            lost += if let Event::Lost(count) = event { count } else { 0 };
            latest = latest.max(time);
            self.timeline.add(time, machine, event, file);
        }
        if ends {
            self.timeline.draw_unfinished(latest, file);
        }
        lost
    }
}

/// Completes every trace as the process exits. A forked child has no writers, and must not write.
extern "C" fn close_all() {
    if PROCESS.load(Relaxed) == std::process::id() {
        let sessions: Vec<_> = lock(&SESSIONS).iter().filter_map(Weak::upgrade).collect();
        sessions.iter().for_each(|session| _ = session.finish());
    }
}
