//! The limit on threads that compute without a P.
//!
//! A goroutine that computes and never yields can be got off its P only by leaving it its thread. With no limit,
//! 10,000 of them would be 10,000 threads. So sysmon lists the runs that have lost their P that way, and counts
//! those that still compute: one that has since gone to sleep in the kernel is a blocked one like any other.
//!
//! | how many compute | a P that is stuck with another |
//! |---|---|
//! | fewer than the limit | is taken |
//! | just the limit | is taken only if every P is stuck, so that something can run |
//! | more | is taken, and the deferred queue is paused: goroutines at the same resume points wait, and all others run |
//! | the ceiling | is not taken. Only many different kinds of computation get that far |
//!
//! If none of them has ended after [`tuning::COMPUTING_STANDSTILL`], they may be waiting for goroutines that are deferred. The limit
//! is then raised, once.
//!
//! Without `/proc` or a spare descriptor, a thread that waits for a CPU looks like one that is blocked. Such runs
//! are listed too, and count from when they are seen to use the CPU.

use crate::clock::Nanos;
use crate::goroutine::ResumePoint;
use crate::machine::Machine;
use crate::sched::Scheduler;
use crate::tuning;

#[derive(Default)]
pub(super) struct Computing {
    runs: Vec<Run>,
    sampled_at: Nanos,
    /// When there were last no more than the limit, or one of them ended.
    progressed_at: Nanos,
    raised: bool,
}

/// A run of user code that has lost its P.
pub(super) struct Run {
    pub machine: u32,
    pub run: u64,
    pub point: Option<ResumePoint>,
    /// Its thread's CPU time at the last sample.
    pub cpu: Option<Nanos>,
    pub computes: bool,
    /// When it lost its P, or was last seen to compute.
    pub seen_at: Nanos,
}

impl Computing {
    pub(super) fn add(&mut self, run: Run) {
        self.runs.push(run);
    }

    /// Drops the runs that have ended, and looks at the others if that is due.
    pub(super) fn update(&mut self, scheduler: &Scheduler, now: Nanos) {
        let (machine, before) = (|run: &Run| &scheduler.machines[run.machine as usize], self.count());
        self.runs.retain(|run| machine(run).hot.run_id.get() == run.run);
        let some_ended = self.count() < before;
        let limit = base_limit(scheduler.procs());
        if self.runs.len() >= limit && now - self.sampled_at >= tuning::COMPUTING_SAMPLE_EVERY {
            self.sampled_at = now;
            self.runs.iter_mut().for_each(|run| run.sample(machine(run), now));
            self.runs.retain(|run| now - run.seen_at < tuning::COMPUTING_MEMORY);
        }
        let is_over = self.count() > limit;
        if some_ended || !is_over {
            self.progressed_at = now;
        }
        self.raised = is_over && (self.raised || now - self.progressed_at >= tuning::COMPUTING_STANDSTILL);
    }

    /// Whether one more run may lose its P.
    pub(super) fn has_room(&self, procs: usize, all_are_stuck: impl FnOnce() -> bool) -> bool {
        let (count, ceiling) = (self.count(), base_limit(procs) + procs + 2 * tuning::COMPUTING_RAISE);
        count < ceiling && (count != self.limit(procs) || all_are_stuck())
    }

    pub(super) fn is_over_limit(&self, procs: usize) -> bool {
        self.count() > self.limit(procs)
    }

    /// Where those that compute began.
    pub(super) fn points(&self) -> impl Iterator<Item = ResumePoint> {
        self.runs.iter().filter(|run| run.computes).filter_map(|run| run.point)
    }

    fn count(&self) -> usize {
        self.runs.iter().filter(|run| run.computes).count()
    }

    fn limit(&self, procs: usize) -> usize {
        base_limit(procs) + if self.raised { tuning::COMPUTING_RAISE } else { 0 }
    }
}

fn base_limit(procs: usize) -> usize {
    (tuning::COMPUTING_PER_PROC * procs).max(tuning::COMPUTING_MIN_LIMIT)
}

impl Run {
    fn sample(&mut self, machine: &Machine, now: Nanos) {
        let Some(probe) = machine.probe.load() else { return };
        let cpu = probe.cpu_time();
        let used =
            std::mem::replace(&mut self.cpu, cpu).zip(cpu).map(|(before, cpu)| cpu.saturating_sub(before));
        if used == Some(0) && !self.computes {
            return;
        }
        let verdict = match probe.is_asleep() {
            Some(asleep) => Some(!asleep),
            None => used.is_none_or(|used| used >= tuning::COMPUTING_MIN_CPU).then_some(true),
        };
        self.computes = verdict.unwrap_or(self.computes);
        if verdict == Some(true) {
            self.seen_at = now;
        }
    }
}
