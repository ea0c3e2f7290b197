//! `syscall`, through which std, parking_lot and C++ reach futexes. Any other system call is made as it is.

use super::time::{self, Timeout};
use super::{arch, caller, errno, forks, link};
use gmp_core::intercept::Call;
use gmp_core::intercept::futex::{self, Key};
use libc::{c_int, c_long, timespec};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const ALL_BITS: u32 = u32::MAX;

/// The arguments of `futex`.
#[derive(Clone, Copy)]
struct Futex([c_long; 6]);

pub(super) unsafe extern "C-unwind" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: invariant 1. C callers pass an `int`, whose upper half the kernel ignores.
    let result = unsafe {
        match c_long::from(number as c_int) {
            libc::SYS_futex => Futex(arguments).run(),
            known => {
                gmp_core::intercept::threads::before_system_call(known, &arguments);
                if forks_unseen(known) {
                    forks::expect_unseen();
                }
                super::changes::system_call(known, arguments, || arch::syscall(number, arguments))
            }
        }
    };
    if (-4095..0).contains(&result) { fail(-result as c_int) } else { result }
}

fn forks_unseen(number: c_long) -> bool {
    #[cfg(target_arch = "x86_64")]
    if number == libc::SYS_fork {
        return true;
    }
    matches!(number, libc::SYS_clone | libc::SYS_clone3)
}

#[cold]
fn fail(error: c_int) -> c_long {
    errno::set(error);
    -1
}

impl Futex {
    fn address(self) -> usize {
        self.0[0] as usize
    }

    fn has(self, flag: c_int) -> bool {
        self.0[1] as c_int & flag != 0
    }

    fn command(self) -> c_int {
        self.0[1] as c_int & libc::FUTEX_CMD_MASK
    }

    fn key(self) -> Key {
        let has_bits = matches!(self.command(), libc::FUTEX_WAIT_BITSET | libc::FUTEX_WAKE_BITSET);
        Key { address: self.address(), bits: if has_bits { self.0[5] as u32 } else { ALL_BITS } }
    }

    /// The count in the argument at `index`. The kernel takes less than one as one.
    fn count(self, index: usize) -> usize {
        (self.0[index] as c_int).max(1) as usize
    }

    /// An error is its negated number.
    #[inline]
    unsafe fn run(self) -> c_long {
        // SAFETY: invariant 1.
        let kernel = || unsafe { arch::syscall(libc::SYS_futex, self.0) };
        let is_private = self.has(libc::FUTEX_PRIVATE_FLAG);
        match self.command() {
            libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET => {
                let kernel = || {
                    futex::before_kernel_wait(self.address());
                    kernel()
                };
                // SAFETY: invariant 1.
                if caller::may_be_parked() { unsafe { self.wait(kernel) } } else { kernel() }
            }
            libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET if is_private => {
                let has_goroutines = || futex::may_have_goroutines(self.address());
                match (!has_goroutines()).then(kernel) {
                    Some(in_kernel) if !has_goroutines() => in_kernel,
                    in_kernel => self.wake_both(in_kernel, kernel),
                }
            }
            libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE | libc::FUTEX_WAKE_OP if is_private => {
                self.finish_double(kernel())
            }
            _ => kernel(),
        }
    }

    /// `in_kernel` is what `kernel` has returned, if it has been called already.
    #[inline(never)]
    fn wake_both(self, mut in_kernel: Option<c_long>, kernel: impl Fn() -> c_long) -> c_long {
        let woken = wake(self.key(), self.count(2), &mut || _ = in_kernel.get_or_insert_with(&kernel));
        let in_kernel = in_kernel.unwrap_or(0);
        if in_kernel < 0 { in_kernel } else { (in_kernel + woken as c_long).min(self.count(2) as c_long) }
    }

    /// For an operation on two words, which the kernel has done. Goroutines that it would move are woken instead.
    #[cold]
    fn finish_double(self, in_kernel: c_long) -> c_long {
        let wake_up_to = |address, most| match in_kernel >= 0 && futex::may_have_goroutines(address) {
            true => wake(Key { address, bits: ALL_BITS }, most, &mut || ()) as c_long,
            false => 0,
        };
        in_kernel
            + match self.command() {
                libc::FUTEX_WAKE_OP => {
                    wake_up_to(self.address(), self.count(2)) + wake_up_to(self.0[4] as usize, self.count(3))
                }
                _ => wake_up_to(self.address(), self.0[2] as u32 as usize + self.0[3] as u32 as usize),
            }
    }

    #[inline(never)]
    unsafe fn wait(self, kernel: impl FnOnce() -> c_long) -> c_long {
        let Some(call) = caller::begin(&futex::REASON) else { return kernel() };
        // SAFETY: invariant 1.
        errno::preserve(|| unsafe {
            match self.timeout().filter(|_| self.can_park()) {
                Some(timeout) => self.park(&call, timeout),
                None => call.hold(kernel),
            }
        })
    }

    /// Another process may wake a futex that is not private. Bad arguments are the kernel's to refuse.
    fn can_park(self) -> bool {
        let is_clock_allowed =
            !self.has(libc::FUTEX_CLOCK_REALTIME) || self.command() == libc::FUTEX_WAIT_BITSET;
        let is_word = self.address() != 0 && self.address().is_multiple_of(4);
        self.has(libc::FUTEX_PRIVATE_FLAG) && is_clock_allowed && is_word && self.key().bits != 0
    }

    unsafe fn timeout(self) -> Option<Timeout> {
        // SAFETY: invariant 1.
        let Some(time) = (unsafe { (self.0[3] as *const timespec).as_ref() }) else {
            return Some(Timeout::Never);
        };
        let clock =
            if self.has(libc::FUTEX_CLOCK_REALTIME) { libc::CLOCK_REALTIME } else { libc::CLOCK_MONOTONIC };
        let time = time::duration(time)?;
        Some(if self.command() == libc::FUTEX_WAIT { Timeout::After(time) } else { Timeout::At(clock, time) })
    }

    unsafe fn park(self, call: &Call, timeout: Timeout) -> c_long {
        let key = self.key();
        // SAFETY: invariant 1, and it is aligned.
        let word = unsafe { AtomicU32::from_ptr(key.address as *mut u32) };
        let wake_another = || {
            let operation = libc::FUTEX_WAKE_BITSET | libc::FUTEX_PRIVATE_FLAG;
            // SAFETY: a wake-up does not touch the word.
            unsafe { Self([self.0[0], operation.into(), 1, 0, 0, key.bits.into()]).run() };
        };
        let is_unchanged = || word.load(Relaxed) == self.0[2] as u32;
        call.end_by(timeout.ended_by());
        let wait = || futex::wait(call, key, is_unchanged, timeout.deadline(), wake_another);
        match call.wait_for_lock(|| link::is_static(key.address), is_unchanged, wait) {
            Some(true) => 0,
            Some(false) if call.is_interrupted() => (-libc::EINTR).into(),
            Some(false) => (-libc::ETIMEDOUT).into(),
            None => (-libc::EAGAIN).into(),
        }
    }
}

/// As [`futex::wake`], for any caller.
#[inline(never)]
fn wake(key: Key, most: usize, wake_threads: &mut dyn FnMut()) -> usize {
    let call = caller::may_be_parked().then(|| caller::begin(&futex::REASON)).flatten();
    wake_in(call.as_ref(), key, most, wake_threads)
}

/// Like [`wake`], for a caller that has begun its call, if it can have one.
pub(super) fn wake_in(call: Option<&Call>, key: Key, most: usize, wake_threads: &mut dyn FnMut()) -> usize {
    // A forked child has a copy of the queues, but not the goroutines. One of `vfork` shares both.
    if !gmp_core::intercept::is_running() {
        wake_threads();
        return 0;
    }
    errno::preserve(|| futex::wake(call, key, most, wake_threads))
}
