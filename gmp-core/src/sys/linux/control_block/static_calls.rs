//! The C library's side of `pthread_calls`, for a static link.
//!
//! There a function that gmp defines does not hide the library's: it keeps that one out of the program. So these do
//! its work, for real threads, whether or not blocks are in use.

use super::library;
use super::system_calls::{get_affinity, raise};
use libc::{c_char, c_int, c_long, cpu_set_t, pthread_t, sched_param};
use std::ffi::CStr;
use std::io::{self, Read, Write};

/// The length of a thread's name, with its zero.
const NAME: usize = 16;

/// Makes a system call about a thread, and returns the error number as pthread calls do. It leaves errno alone.
unsafe fn about(thread: pthread_t, call: impl FnOnce(c_long) -> c_long) -> c_int {
    // SAFETY: the caller's own errno, and a live thread, as POSIX demands.
    unsafe {
        let (errno, id) = (*libc::__errno_location(), library::kernel_id(thread));
        match id > 0 {
            true if call(id.into()) < 0 => libc::__errno_location().replace(errno),
            true => 0,
            false => libc::ESRCH,
        }
    }
}

/// Defines each function. Its caller keeps the contract of the C function, and that covers the calls in its body.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) $body:block)*) => {$(
        pub(super) unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
            // SAFETY: as above.
            unsafe { $body }
        }
    )*};
}

functions! {
    pthread_getaffinity_np(thread: pthread_t, size: usize, set: *mut cpu_set_t) {
        about(thread, |id| get_affinity(id, size, set))
    }
    pthread_setaffinity_np(thread: pthread_t, size: usize, set: *const cpu_set_t) {
        about(thread, |id| libc::syscall(libc::SYS_sched_setaffinity, id, size, set))
    }
    pthread_getschedparam(thread: pthread_t, policy: *mut c_int, parameters: *mut sched_param) {
        about(thread, |id| {
            policy.write(libc::syscall(libc::SYS_sched_getscheduler, id) as c_int);
            libc::syscall(libc::SYS_sched_getparam, id, parameters)
        })
    }
    pthread_setschedparam(thread: pthread_t, policy: c_int, parameters: *const sched_param) {
        about(thread, |id| libc::syscall(libc::SYS_sched_setscheduler, id, policy, parameters))
    }
    pthread_setschedprio(thread: pthread_t, priority: c_int) {
        about(thread, |id| libc::syscall(libc::SYS_sched_setparam, id, &raw const priority))
    }
    pthread_getcpuclockid(thread: pthread_t, clock: *mut libc::clockid_t) {
        /// The kernel's low bits for a thread's own clock of scheduled time.
        const OF_THREAD: libc::clockid_t = 6;
        about(thread, |id| {
            clock.write(!(id as libc::clockid_t) << 3 | OF_THREAD);
            0
        })
    }
    pthread_kill(thread: pthread_t, signal: c_int) {
        // After `vfork` the descriptor's id is the parent's, and a thread that has ended has none.
        match library::kernel_id(thread) {
            _ if thread == libc::pthread_self() => about(thread, |_| raise(signal)),
            0 => 0,
            _ => about(thread, |id| libc::syscall(libc::SYS_tgkill, libc::getpid(), id, signal)),
        }
    }
    pthread_sigqueue(thread: pthread_t, signal: c_int, value: libc::sigval) {
        // The kernel's `siginfo_t`: the signal, an error, the code, padding, the sender and its user, and the value.
        let mut info = [0; 32];
        info[..6].copy_from_slice(&[signal, 0, libc::SI_QUEUE, 0, libc::getpid(), libc::getuid() as c_int]);
        info.as_mut_ptr().add(6).cast::<libc::sigval>().write_unaligned(value);
        about(thread, |id| libc::syscall(libc::SYS_rt_tgsigqueueinfo, libc::getpid(), id, signal, info.as_ptr()))
    }
    pthread_setname_np(thread: pthread_t, name: *const c_char) {
        match CStr::from_ptr(name).to_bytes() {
            bytes if bytes.len() >= NAME => libc::ERANGE,
            _ if thread == libc::pthread_self() => about(thread, |_| libc::prctl(libc::PR_SET_NAME, name).into()),
            bytes => with_name_file(thread, true, |file| file.write_all(bytes)),
        }
    }
    pthread_getname_np(thread: pthread_t, buffer: *mut c_char, len: usize) {
        match len {
            ..NAME => libc::ERANGE,
            _ if thread == libc::pthread_self() => about(thread, |_| libc::prctl(libc::PR_GET_NAME, buffer).into()),
            _ => with_name_file(thread, false, |file| {
                let mut name = [0; NAME];
                let with_newline = file.read(&mut name)?;
                name[with_newline.saturating_sub(1)] = 0;
                buffer.cast::<[u8; NAME]>().write(name);
                Ok(())
            }),
        }
    }
    sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) {
        libc::syscall(libc::SYS_sigaltstack, new, old) as c_int
    }
    pthread_mutexattr_setprotocol(attributes: *mut libc::pthread_mutexattr_t, protocol: c_int) {
        // The attributes are one word of flags. musl has a bit for inheritance, and no other protocol.
        let (shift, most) = match cfg!(target_env = "musl") {
            true => (3, libc::PTHREAD_PRIO_INHERIT),
            false => (28, libc::PTHREAD_PRIO_PROTECT),
        };
        let flags = attributes.cast::<c_int>();
        match protocol {
            _ if (0..=most).contains(&protocol) => {
                *flags = *flags & !((most | 1) << shift) | protocol << shift;
                0
            }
            libc::PTHREAD_PRIO_PROTECT => libc::ENOTSUP,
            _ => libc::EINVAL,
        }
    }
}

unsafe fn with_name_file(
    thread: pthread_t,
    writes: bool,
    access: impl FnOnce(&mut std::fs::File) -> io::Result<()>,
) -> c_int {
    // SAFETY: a live thread, as POSIX demands.
    let path = format!("/proc/self/task/{}/comm", unsafe { library::kernel_id(thread) });
    let file = std::fs::File::options().read(!writes).write(writes).open(path);
    file.and_then(|mut file| access(&mut file))
        .map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0)
}
