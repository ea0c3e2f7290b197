//! Telling sysmon that the calling goroutine may block its thread.

use super::context::{self, Context};
use super::processor::Local;
use crate::clock::NEVER;
use crate::shim::Unintercepted;

/// Runs `call` as a plain thread would, and lets sysmon know that it may block. That may cost the caller its P, so a
/// checkpoint should come before any more of the program's own code.
#[inline]
pub(crate) fn announced<T>(call: impl FnOnce() -> T) -> T {
    struct Announcement(&'static Context);
    impl Drop for Announcement {
        fn drop(&mut self) {
            self.0.machine(&Unintercepted::enter()).inspect(|machine| machine.hot.announcements.add(1));
        }
    }
    fn announce(context: &'static Context) -> Option<Announcement> {
        let scheduler = context.scheduler()?;
        context.machine(&Unintercepted::enter())?.hot.announcements.add(1);
        // With an idle P, only this P's timers would have to wait, and a goroutine that a future has handed over to.
        let is_needed = |local: &mut Local| local.shared.timers.earliest() != NEVER || local.has_work();
        if scheduler.idle.counts.idle() == 0 || context.with_processor(|local| local.is_some_and(is_needed)) {
            let _unintercepted = Unintercepted::enter();
            scheduler.idle.sysmon.wake_if_backed_off();
        }
        Some(Announcement(context))
    }
    let context = context::current();
    if context.goroutine().is_none() || context.is_announced() {
        return call();
    }
    context.announced(|| {
        let _announcement = announce(context);
        call()
    })
}
