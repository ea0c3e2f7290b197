//! sysmon taking a P against its M entering the runtime.

use super::*;
use crate::protocol::lease::Lease;

/// The M uses its P three times, with user code between. Every use must come before sysmon's.
#[test]
fn sysmon_against_an_m_that_enters_and_leaves() {
    Model::bounded(4).check(|| {
        let (lease, processor) = (keep(Lease::default()), shared::<Witness>());
        // SAFETY: only this thread enters.
        let enter = || unsafe { lease.enter() }.expect("it is outside");
        let work = |held: &Option<&Witness>| held.map(|processor| processor.add(1)).is_some();
        let mut held = enter();
        *held = Some(processor);
        let sysmon = spawn(move || {
            let taken = (0..2).find_map(|_| lease.revoke(|| true).ok().flatten());
            taken.map(Witness::get)
        });
        let uses = [work(&held), held.outside(|| work(&enter())), work(&held)];
        drop(held);
        let seen = sysmon.join().unwrap();
        let count = uses.iter().filter(|&&used| used).count() as u32;
        assert_eq!(seen.unwrap_or(3), count);
        assert_eq!(seen.is_none(), enter().is_some(), "exactly one side has the P");
    });
}
