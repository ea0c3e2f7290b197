//! The calls that change the calling kernel thread, which a goroutine must then keep to itself.
//!
//! The program defines libc's functions for them, weakly, whether or not it intercepts other calls. `setuid` and its
//! relatives are not among them, since libc has every thread make those.

use super::linking::export;
#[cfg(not(target_feature = "crt-static"))]
use super::pthread_calls::{Next, define};
use libc::{c_int, c_long, c_uint, c_ulong, c_void, pid_t};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Gives the calling goroutine its kernel thread for good.
static KEEP: OnceLock<fn()> = OnceLock::new();
/// The process that has a runtime. The child of a raw `clone` still looks like a goroutine in every other way.
static PROCESS: AtomicU32 = AtomicU32::new(0);

/// The options of `prctl` that set something for the thread: its death signal, name, capabilities, seccomp filter,
/// timer slack and processor modes.
const THREAD_OPTIONS: [c_int; 19] = [1, 6, 8, 15, 22, 24, 26, 28, 29, 33, 38, 50, 53, 54, 55, 57, 59, 60, 63];

/// Also makes the linker keep the definitions.
#[inline(never)]
pub(crate) fn watch_thread_state(keep: fn()) {
    std::hint::black_box(unshare as *const ());
    PROCESS.store(std::process::id(), Relaxed);
    _ = KEEP.set(keep);
}

pub(super) fn keep_thread() {
    KEEP.get()
        .filter(|_| PROCESS.load(Relaxed) == std::process::id())
        .inspect(|keep| crate::sys::keeping_errno(keep));
}

/// Has the caller keep its thread if this system call would change it.
pub(crate) fn before_system_call(number: c_long, arguments: &[c_long]) {
    const IOPRIO_WHO_PROCESS: c_int = 1;
    const KEYCTL_JOIN_SESSION_KEYRING: c_int = 1;
    let argument = |index: usize| arguments[index] as c_int;
    let is_caller = |index| {
        // SAFETY: it takes nothing.
        argument(index) == 0 || c_long::from(argument(index)) == unsafe { libc::syscall(libc::SYS_gettid) }
    };
    let changes = match number {
        libc::SYS_sched_setaffinity
        | libc::SYS_sched_setscheduler
        | libc::SYS_sched_setparam
        | libc::SYS_sched_setattr => is_caller(0),
        libc::SYS_setpriority => argument(0) == libc::PRIO_PROCESS as c_int && is_caller(1),
        libc::SYS_ioprio_set => argument(0) == IOPRIO_WHO_PROCESS && is_caller(1),
        libc::SYS_unshare => argument(0) != 0,
        // -1 only asks.
        libc::SYS_setfsuid | libc::SYS_setfsgid | libc::SYS_personality => argument(0) != -1,
        libc::SYS_prctl if argument(0) == libc::PR_CAP_AMBIENT => argument(1) != libc::PR_CAP_AMBIENT_IS_SET,
        libc::SYS_prctl => THREAD_OPTIONS.contains(&argument(0)),
        libc::SYS_seccomp => argument(0) as c_uint <= libc::SECCOMP_SET_MODE_FILTER,
        libc::SYS_keyctl => argument(0) == KEYCTL_JOIN_SESSION_KEYRING,
        libc::SYS_setns | libc::SYS_capset | libc::SYS_landlock_restrict_self | libc::SYS_set_mempolicy => {
            true
        }
        libc::SYS_setuid | libc::SYS_setreuid | libc::SYS_setresuid => true,
        libc::SYS_setgid | libc::SYS_setregid | libc::SYS_setresgid | libc::SYS_setgroups => true,
        _ => false,
    };
    if changes {
        keep_thread();
    }
}

/// Defines functions that are nothing but the given system call.
macro_rules! system_calls {
    ($($name:ident($($parameter:ident: $type:ty),*) = $number:ident;)*) => {
        #[cfg(not(target_feature = "crt-static"))]
        define! {$(
            $name($($parameter: $type),*) |next| {
                before_system_call(libc::$number, &[$($parameter as c_long),*]);
                next($($parameter),*)
            };
        )*}

        $(
            #[cfg(target_feature = "crt-static")]
            unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
                before_system_call(libc::$number, &[$($parameter as c_long),*]);
                // SAFETY: the caller keeps the function's contract.
                unsafe { libc::syscall(libc::$number, $($parameter as c_long),*) as c_int }
            }
            #[cfg(target_feature = "crt-static")]
            export!($name = $name);
        )*
    };
}

system_calls! {
    sched_setaffinity(thread: pid_t, size: usize, set: *const c_void) = SYS_sched_setaffinity;
    setpriority(which: c_int, who: c_uint, value: c_int) = SYS_setpriority;
    unshare(flags: c_int) = SYS_unshare;
    setns(namespace: c_int, kind: c_int) = SYS_setns;
    setfsuid(user: c_uint) = SYS_setfsuid;
    setfsgid(group: c_uint) = SYS_setfsgid;
    personality(persona: c_ulong) = SYS_personality;
    prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) = SYS_prctl;
    capset(header: *mut c_void, sets: *const c_void) = SYS_capset;
}

// musl refuses these, and its `nice` calls `setpriority`.
#[cfg(target_env = "gnu")]
system_calls! {
    sched_setscheduler(thread: pid_t, policy: c_int, parameters: *const c_void) = SYS_sched_setscheduler;
    sched_setparam(thread: pid_t, parameters: *const c_void) = SYS_sched_setparam;
}

// glibc has it from 2.41 on.
export!(sched_setattr = sched_setattr);

unsafe extern "C" fn sched_setattr(thread: pid_t, settings: *mut c_void, flags: c_uint) -> c_int {
    before_system_call(libc::SYS_sched_setattr, &[thread.into()]);
    // SAFETY: the caller keeps the function's contract.
    unsafe { libc::syscall(libc::SYS_sched_setattr, thread, settings, flags) as c_int }
}

#[cfg(target_env = "gnu")]
export!(nice = nice);

#[cfg(target_env = "gnu")]
unsafe extern "C" fn nice(change: c_int) -> c_int {
    // SAFETY: calls without pointers, and the caller's own errno. Asking for its own value cannot fail.
    unsafe {
        let value = || libc::getpriority(libc::PRIO_PROCESS, 0);
        if change == 0 || setpriority(libc::PRIO_PROCESS as c_int, 0, value().saturating_add(change)) == 0 {
            return value();
        }
        *libc::__errno_location() = libc::EPERM;
        -1
    }
}
