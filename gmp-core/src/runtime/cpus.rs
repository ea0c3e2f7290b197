//! Keeping the default number of Ps equal to the CPUs that the runtime can use.
//!
//! Nothing announces a change of affinity or quota. So the scavenger counts the CPUs while goroutines run, and
//! `procs` does when it is asked. An idle process is not woken for it.

use crate::clock;
use crate::sched::Scheduler;
use crate::settings;
use crate::shim::lock;
use crate::tuning;
use crate::util::inherited;

impl Scheduler {
    /// Resizes the runtime to its CPUs, if its size is the default and they have not been counted lately.
    pub(crate) fn follow_cpus(&self) {
        if self.settings.procs_are_default
            && self.cpus_counted_at.load() + tuning::COUNT_CPUS_EVERY <= clock::now()
            && inherited::check(self.id).is_ok()
        {
            let _unintercepted = crate::shim::Unintercepted::enter();
            self.count_cpus();
        }
    }

    /// How many Ps there are, for a caller outside the scheduler.
    pub(crate) fn current_procs(&self) -> usize {
        self.follow_cpus();
        self.procs()
    }

    fn count_cpus(&self) {
        self.cpus_counted_at.store(clock::now());
        let is_fixed = lock(&self.procs_are_fixed);
        // The affinity is sysmon's, which new Ms inherit. A program may well pin one thread of its own.
        if !*is_fixed
            && let Some(cpus) = self.idle.sysmon.probe.load().and_then(settings::cpus_of)
            && cpus != self.procs()
        {
            self.cpus.store(cpus);
            self.set_procs(cpus);
        }
    }

    /// Sets the number of Ps, which from now on does not follow the CPUs.
    pub(crate) fn fix_procs(&self, procs: usize) {
        let mut is_fixed = lock(&self.procs_are_fixed);
        *is_fixed = true;
        self.set_procs(procs);
    }
}
