//! Barriers. glibc's has no call that arrives without waiting, so one that is private to the process is gmp's own,
//! for every caller.

use super::waiting::{self, ALL, key};
use super::{layout, next};
use crate::sys::caller;
use crate::sys::time::Timeout;
use libc::{c_int, c_uint, pthread_barrier_t, pthread_barrierattr_t};
use std::sync::atomic::Ordering::{AcqRel, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

const OURS: u64 = u64::from_le_bytes(*b"gmp.barr");
/// A bit of `inside`.
const DESTROYING: u32 = 1 << 31;

#[repr(C)]
struct Barrier {
    /// Each `count` of them make a round.
    arrivals: AtomicU64,
    count: u32,
    /// How many rounds are complete. It wraps.
    rounds: AtomicU32,
    /// How many callers may still read it. Whoever returns first may destroy it, and must wait for those.
    inside: AtomicU32,
    /// [`OURS`], beyond the bytes that glibc's barrier uses.
    mark: AtomicU64,
}

const _: () = assert!(size_of::<Barrier>() <= size_of::<pthread_barrier_t>());

pub(in crate::sys) unsafe extern "C-unwind" fn init(
    barrier: *mut pthread_barrier_t,
    settings: *const pthread_barrierattr_t,
    count: c_uint,
) -> c_int {
    // SAFETY: invariant 1.
    unsafe {
        let (result, ours) =
            (next::pthread_barrier_init(barrier, settings, count), barrier.cast::<Barrier>());
        if result != 0 {
            return result;
        }
        let mut sharing = libc::PTHREAD_PROCESS_PRIVATE;
        if !settings.is_null() {
            libc::pthread_barrierattr_getpshared(settings, &mut sharing);
        }
        if sharing == libc::PTHREAD_PROCESS_PRIVATE && layout::get().is_some() {
            ours.write(Barrier {
                arrivals: 0.into(),
                count,
                rounds: 0.into(),
                inside: 0.into(),
                mark: OURS.into(),
            });
        } else {
            (&raw mut (*ours).mark).write(0.into());
        }
        0
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn wait(barrier: *mut pthread_barrier_t) -> c_int {
    let (name, ours) = (&"pthread_barrier_wait()", barrier.cast::<Barrier>());
    // SAFETY: invariant 1. It is not destroyed while the caller is counted in `inside`.
    unsafe {
        if (*ours).mark.load(Relaxed) != OURS {
            let glibc = || next::pthread_barrier_wait(barrier);
            return if caller::may_be_parked() { caller::hold(name, glibc) } else { glibc() };
        }
        let Barrier { arrivals, count, rounds, inside, .. } = &*ours;
        inside.fetch_add(1, Relaxed);
        let (arrival, count) = (arrivals.fetch_add(1, AcqRel), u64::from(*count));
        let (round, is_last) = ((arrival / count) as u32, arrival % count == count - 1);
        if is_last {
            rounds.fetch_add(1, Release);
            waiting::wake_with_threads(waiting::begin(name).as_ref(), key(rounds), ALL);
        } else {
            waiting::wait_for_word(name, rounds, Timeout::Never, |complete| {
                complete.wrapping_sub(round) as i32 > 0
            });
        }
        let destroyer = key(inside);
        if inside.fetch_sub(1, Release) == DESTROYING | 1 {
            waiting::wake_with_threads(waiting::begin(name).as_ref(), destroyer, 1);
        }
        if is_last { libc::PTHREAD_BARRIER_SERIAL_THREAD } else { 0 }
    }
}

pub(in crate::sys) unsafe extern "C-unwind" fn destroy(barrier: *mut pthread_barrier_t) -> c_int {
    // SAFETY: invariant 1.
    let Barrier { inside, mark, .. } = unsafe { &*barrier.cast() };
    if mark.load(Relaxed) != OURS {
        // SAFETY: invariant 1.
        return unsafe { next::pthread_barrier_destroy(barrier) };
    }
    inside.fetch_or(DESTROYING, Relaxed);
    waiting::wait_for_word(&"pthread_barrier_destroy()", inside, Timeout::Never, |inside| {
        inside == DESTROYING
    });
    mark.store(0, Relaxed);
    0
}
