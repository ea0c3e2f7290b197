//! The functions in which musl, unlike glibc, takes the id in the caller's descriptor for its kernel thread's.
//!
//! The hardest is `__synccall`, through which `setuid` and its relatives have every kernel thread make a system call.
//! gmp's skips blocks on the list, and does not care which block a signalled thread is on. As in musl, no thread
//! runs the program's code between the first of those calls and the last.

use super::super::layout::header_at;
use super::super::linking::{export, linked};
use super::super::thread_id::THREAD_IDS;
use super::super::{system_calls, thread_pointer};
use super::{DESCRIPTOR, Descriptor, Library, kernel_id};
use libc::{c_int, c_void, cpu_set_t};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};
use std::{mem, ptr};

/// The signal that musl keeps for this. Its `sigaction` refuses it, and its `sigfillset` leaves it out.
const SIGSYNCCALL: c_int = 34;

/// What the threads that have been signalled are to do: one of the following, or the id of the one whose turn it is.
static ORDER: AtomicI32 = AtomicI32::new(GO_ON);
const GO_ON: i32 = 0;
const WAIT: i32 = -1;
/// How many threads are in the handler.
static HELD: AtomicI32 = AtomicI32::new(0);
static JOB: AtomicPtr<Job> = AtomicPtr::new(ptr::null_mut());
/// The kernel thread that is checking whether musl calls [`call_in_every_thread`], which then only clears this.
static PROBING: AtomicI32 = AtomicI32::new(0);
static HAS_HANDLER: AtomicBool = AtomicBool::new(false);

struct Job(unsafe extern "C" fn(*mut c_void), *mut c_void);

export!(__synccall = call_in_every_thread);
export!(gettid = own_id);
export!(raise = raise);
export!(abort = abort);
// This shares a file of musl's with the pthread calls, so using musl's would bring those in too.
export!(sched_getaffinity = get_affinity);

impl Library {
    /// The last step of the self-test that comes before the first block.
    pub(in super::super) fn take_over(&self) -> Result<(), &'static str> {
        are_in_place().then_some(()).ok_or("musl's setuid does not reach other threads in the expected way")
    }
}

/// Also makes the linker keep the definitions.
fn are_in_place() -> bool {
    std::hint::black_box(&PROBING).store(own_id(), SeqCst);
    // SAFETY: a call without pointers, which would change nothing.
    unsafe { libc::setresgid(!0, !0, !0) };
    PROBING.swap(0, SeqCst) == 0
}

extern "C" fn own_id() -> c_int {
    // SAFETY: it takes nothing.
    unsafe { libc::syscall(libc::SYS_gettid) as c_int }
}

extern "C" fn raise(signal: c_int) -> c_int {
    system_calls::raise(signal) as c_int
}

extern "C" fn abort() -> ! {
    raise(libc::SIGABRT);
    loop {
        // SAFETY: valid arguments. The signal was handled, blocked or ignored, and must now end the process.
        unsafe {
            libc::signal(libc::SIGABRT, libc::SIG_DFL);
            set_mask(!(1 << (libc::SIGABRT - 1)));
        }
        raise(libc::SIGABRT);
        // The first process of a container is deaf to it.
        if std::process::id() == 1 {
            // SAFETY: it takes a number.
            unsafe { libc::_exit(128 + libc::SIGABRT) };
        }
    }
}

unsafe extern "C" fn get_affinity(id: libc::pid_t, size: usize, set: *mut cpu_set_t) -> c_int {
    // SAFETY: the caller gives a set of that size.
    unsafe { system_calls::get_affinity(id.into(), size, set) as c_int }
}

/// Sets the kernel's mask, with musl's own signals, and returns the old one.
fn set_mask(mask: u64) -> u64 {
    let mut old = 0;
    // SAFETY: two masks of the given size.
    unsafe {
        libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &raw const mask, &raw mut old, 8usize)
    };
    old
}

fn wait_until(word: &AtomicI32, is_done: impl Fn(i32) -> bool) -> i32 {
    loop {
        let value = word.load(SeqCst);
        if is_done(value) {
            return value;
        }
        // SAFETY: a static word, and no timeout.
        unsafe {
            libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT | libc::FUTEX_PRIVATE_FLAG, value, 0usize)
        };
    }
}

fn wake(word: &AtomicI32) {
    // SAFETY: a static word.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG, c_int::MAX) };
}

fn order(what: i32) {
    ORDER.store(what, SeqCst);
    wake(&ORDER);
}

extern "C" fn on_signal(_: c_int) {
    if ORDER.load(SeqCst) == GO_ON {
        return;
    }
    // SAFETY: the caller's own errno. The job lives until the last thread has left this handler.
    unsafe {
        let (errno, id) = (*libc::__errno_location(), own_id());
        HELD.fetch_add(1, SeqCst);
        wake(&HELD);
        while wait_until(&ORDER, |order| order == id || order == GO_ON) == id {
            let job = &*JOB.load(SeqCst);
            job.0(job.1);
            order(WAIT);
        }
        HELD.fetch_sub(1, SeqCst);
        wake(&HELD);
        *libc::__errno_location() = errno;
    }
}

/// Under the list's lock.
unsafe fn install_handler() {
    if !HAS_HANDLER.swap(true, Relaxed) {
        // SAFETY: musl's `sigaction` without its check of the number, and a valid action.
        unsafe {
            unsafe extern "C" {
                fn __libc_sigaction(_: c_int, _: *const libc::sigaction, _: *mut libc::sigaction) -> c_int;
            }
            let mut action: libc::sigaction = mem::zeroed();
            (action.sa_sigaction, action.sa_flags) =
                (on_signal as *const () as usize, libc::SA_RESTART | libc::SA_ONSTACK);
            (&raw mut action.sa_mask).write_bytes(0xff, 1);
            __libc_sigaction(SIGSYNCCALL, &action, ptr::null_mut());
        }
    }
}

/// Calls `function` in each kernel thread in turn, and last in the caller's. If one cannot be signalled, in none.
unsafe extern "C" fn call_in_every_thread(
    function: unsafe extern "C" fn(*mut c_void),
    argument: *mut c_void,
) {
    let id = own_id();
    if PROBING.compare_exchange(id, 0, SeqCst, SeqCst).is_ok() {
        return;
    }
    // SAFETY: musl passes a function with its argument. The list's lock keeps threads from starting and ending, and
    // other callers out. While this waits for it, it must answer the signal of the caller that has it.
    unsafe {
        let base = thread_pointer::get();
        let host = header_at(base).map_or(base, |header| header.host.load(Relaxed));
        let is_after_vfork = kernel_id(thread_pointer::at(host, DESCRIPTOR)) != id;
        let (Some(lock), Some(unlock), false) =
            (linked!("__tl_lock"), linked!("__tl_unlock"), is_after_vfork)
        else {
            return function(argument);
        };
        let [lock, unlock] =
            [lock, unlock].map(|address| mem::transmute::<usize, unsafe extern "C" fn()>(address));
        let mask = set_mask(!(1 << (SIGSYNCCALL - 1)));
        lock();
        set_mask(!0);
        install_handler();
        let own = libc::pthread_self().cast::<Descriptor>();
        let threads = || {
            let others = std::iter::successors(Some((*own).next), |&thread| Some((*thread).next));
            let ids = others.take_while(|&thread| thread != own).map(|thread| kernel_id(thread.cast()));
            ids.filter(|&other| other != id && !THREAD_IDS.contains(&(other as u32)))
        };
        let mut job = Job(function, argument);
        JOB.store(&raw mut job, SeqCst);
        ORDER.store(WAIT, SeqCst);
        let hold = |(held, thread): (i32, c_int)| {
            while libc::syscall(libc::SYS_tkill, thread, SIGSYNCCALL) != 0 {
                if *libc::__errno_location() != libc::EAGAIN {
                    return false;
                }
            }
            wait_until(&HELD, |count| count >= held) > 0
        };
        if (1..).zip(threads()).all(hold) {
            for thread in threads() {
                order(thread);
                wait_until(&ORDER, |order| order == WAIT);
            }
            function(argument);
        }
        order(GO_ON);
        wait_until(&HELD, |count| count == 0);
        unlock();
        set_mask(mask);
    }
}
