//! The pthread calls that would hand a virtual thread's id to the kernel, which does not know it.
//!
//! The program defines them, weakly, so that calls from Rust and from C libraries come here first. For a real
//! thread each is the C library's. For a virtual thread each is about its host, except that the stack and the name are
//! its own. One that is not running has no host, and the library then gives `ESRCH`. Where calls are intercepted,
//! signals take the runtime's own route.

use super::layout::{Header, LAYOUT, header_at};
use super::linking::export;
use crate::sys::sending::{ROUTE, Signal};
use libc::{c_char, c_int, pthread_t};
use std::ffi::CStr;
use std::sync::atomic::AtomicBool;
#[cfg(not(target_feature = "crt-static"))]
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// Virtual threads have passed the self-test.
static IN_USE: AtomicBool = AtomicBool::new(false);

/// gmp-intercept locks such mutexes in the name of the kernel thread.
static CAN_INHERIT_PRIORITY: AtomicBool = AtomicBool::new(false);

pub(crate) fn allow_priority_inheritance() {
    CAN_INHERIT_PRIORITY.store(true, Relaxed);
}

/// Also makes the linker keep the definitions.
pub(super) fn enable() {
    std::hint::black_box(pthread_kill as *const ());
    IN_USE.store(true, Relaxed);
}

/// The definition that gmp's hides.
#[cfg(not(target_feature = "crt-static"))]
pub(super) struct Next(pub &'static str, pub AtomicUsize);

#[cfg(not(target_feature = "crt-static"))]
impl Next {
    pub(super) fn address(&self) -> usize {
        if self.1.load(Relaxed) == 0 {
            // SAFETY: the name ends with a zero.
            self.1.store(unsafe { libc::dlsym(libc::RTLD_NEXT, self.0.as_ptr().cast()) } as usize, Relaxed);
        }
        self.1.load(Relaxed)
    }
}

/// A thread as a caller has named it.
struct Target<'a> {
    /// The one that the C library is to be asked about.
    real: pthread_t,
    /// Only a virtual thread has one.
    header: Option<&'a Header>,
}

/// # Safety
/// `thread` is alive, as POSIX demands of the caller.
unsafe fn target<'a>(thread: pthread_t) -> Target<'a> {
    let Some(layout) = LAYOUT.get().filter(|_| thread as usize != 0) else {
        return Target { real: thread, header: None };
    };
    let descriptor = layout.shape.descriptor.start;
    // SAFETY: the caller's promise.
    let header = unsafe { header_at((thread as usize).wrapping_add_signed(-descriptor)) };
    let host = header.map(|header| header.host.load(Relaxed)).filter(|&host| host != 0);
    Target { real: host.map_or(thread, |host| host.wrapping_add_signed(descriptor) as pthread_t), header }
}

/// Makes a call that changes a kernel thread. Another virtual thread's host would keep the change for others.
///
/// # Safety
/// As for [`target`].
unsafe fn change(thread: pthread_t, call: impl FnOnce(pthread_t) -> c_int) -> c_int {
    // SAFETY: the caller's promise.
    unsafe {
        if thread == libc::pthread_self() {
            super::thread_state::keep_thread();
        } else if target(thread).header.is_some() {
            return libc::ENOTSUP;
        }
        call(target(thread).real)
    }
}

/// # Safety
/// As for [`target`].
unsafe fn send(
    thread: pthread_t,
    number: c_int,
    value: Option<usize>,
    in_library: &dyn Fn() -> c_int,
) -> c_int {
    // SAFETY: the caller's promise. Thread-locals lie at the same distance from every descriptor.
    unsafe {
        let distance = (thread as isize).wrapping_sub(libc::pthread_self() as isize);
        match ROUTE.get().filter(|_| target(thread).header.is_some()) {
            Some(route) => route(distance, Signal { number, value }, in_library),
            None => in_library(),
        }
    }
}

/// Defines each function, whose body can call the hidden one by the given name.
#[cfg(not(target_feature = "crt-static"))]
macro_rules! define {
    ($($name:ident($($parameter:ident: $type:ty),*) |$next:ident| $body:expr;)*) => {
        /// `dlsym` takes the loader's lock, which a signal handler or a new thread could not safely wait for.
        const _: () = {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static FIND_AT_START: extern "C" fn() = find;
            extern "C" fn find() {
                $($name::NEXT.address();)*
            }
        };

        $(
            mod $name {
                use super::Next;
                use std::sync::atomic::AtomicUsize;
                pub(super) static NEXT: Next = Next(concat!(stringify!($name), "\0"), AtomicUsize::new(0));
            }

            unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
                let address = $name::NEXT.address();
                if address == 0 {
                    return libc::ENOSYS;
                }
                // SAFETY: it has this signature, and the caller keeps the function's contract.
                unsafe {
                    let $next = std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> c_int>(address);
                    $body
                }
            }

            export!($name = $name);
        )*
    };
}

#[cfg(not(target_feature = "crt-static"))]
pub(super) use define;

/// Defines each function, whose body can call the one of `static_calls` by the given name.
#[cfg(target_feature = "crt-static")]
macro_rules! define {
    ($($name:ident($($parameter:ident: $type:ty),*) |$next:ident| $body:expr;)*) => {$(
        unsafe extern "C" fn $name($($parameter: $type),*) -> c_int {
            let $next = super::static_calls::$name;
            // SAFETY: the caller keeps the function's contract.
            unsafe { $body }
        }

        export!($name = $name);
    )*};
}

// Each of these has a namesake in `static_calls`.
define! {
    pthread_getaffinity_np(thread: pthread_t, size: usize, set: *mut libc::cpu_set_t)
        |next| next(target(thread).real, size, set);
    pthread_setaffinity_np(thread: pthread_t, size: usize, set: *const libc::cpu_set_t)
        |next| change(thread, |real| next(real, size, set));
    pthread_getschedparam(thread: pthread_t, policy: *mut c_int, parameters: *mut libc::sched_param)
        |next| next(target(thread).real, policy, parameters);
    pthread_setschedparam(thread: pthread_t, policy: c_int, parameters: *const libc::sched_param)
        |next| change(thread, |real| next(real, policy, parameters));
    pthread_setschedprio(thread: pthread_t, priority: c_int) |next| change(thread, |real| next(real, priority));
    pthread_getcpuclockid(thread: pthread_t, clock: *mut libc::clockid_t) |next| next(target(thread).real, clock);
    pthread_sigqueue(thread: pthread_t, signal: c_int, value: libc::sigval)
        |next| send(thread, signal, Some(value.sival_ptr.expose_provenance()), &|| next(target(thread).real, signal, value));
    pthread_kill(thread: pthread_t, signal: c_int) |next| send(thread, signal, None, &|| match target(thread) {
        Target { header: Some(_), .. } if signal == 0 => 0,
        _ if thread == libc::pthread_self() => next(thread, signal), // glibc then asks the kernel for the id
        target => next(target.real, signal),
    });

    pthread_setname_np(thread: pthread_t, name: *const c_char) |next| match target(thread).header {
        Some(header) => header.set_name(CStr::from_ptr(name)),
        None => next(thread, name),
    };
    pthread_getname_np(thread: pthread_t, buffer: *mut c_char, len: usize) |next| match target(thread) {
        Target { header: Some(header), .. } if header.name[0].load(Relaxed) != 0 && len >= header.name.len() => {
            buffer.cast::<[u8; 16]>().write(header.name.each_ref().map(|byte| byte.load(Relaxed)));
            0
        }
        _ if thread == libc::pthread_self() => next(thread, buffer, len), // glibc then needs no id
        target => next(target.real, buffer, len),
    };

    // The memory of such a stack would be freed with the virtual thread's thread-locals, while its host still used it.
    sigaltstack(new: *const libc::stack_t, old: *mut libc::stack_t) |next| {
        let installs = new.as_ref().is_some_and(|new| new.ss_flags & libc::SS_DISABLE == 0);
        next(if installs && super::is_on_block() { std::ptr::null() } else { new }, old)
    };

    // The kernel owns the waiting for such a mutex, and takes an owner that it does not know for a dead one.
    pthread_mutexattr_setprotocol(attributes: *mut libc::pthread_mutexattr_t, protocol: c_int) |next| {
        let is_unsafe = IN_USE.load(Relaxed) && !CAN_INHERIT_PRIORITY.load(Relaxed);
        next(attributes, if protocol == libc::PTHREAD_PRIO_INHERIT && is_unsafe { libc::PTHREAD_PRIO_NONE } else { protocol })
    };
}

// A static link keeps the C library's own definitions of these.
#[cfg(not(target_feature = "crt-static"))]
define! {
    pthread_getattr_np(thread: pthread_t, attributes: *mut libc::pthread_attr_t) |next| {
        let target = target(thread);
        let status = next(target.real, attributes);
        if let Some([start, end]) = target.header.map(|header| header.stack.each_ref().map(|at| at.load(Relaxed)))
            && (status, start < end) == (0, true)
        {
            libc::pthread_attr_setstack(attributes, start as *mut _, end - start);
        }
        status
    };
}

// glibc's `pthread_getattr_np` asks for the thread's affinity by this name.
#[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
export!(__pthread_getaffinity_np = pthread_getaffinity_np);

impl Header {
    fn set_name(&self, name: &CStr) -> c_int {
        if name.count_bytes() >= self.name.len() {
            return libc::ERANGE;
        }
        let bytes = name.to_bytes().iter().chain(std::iter::repeat(&0));
        self.name.iter().zip(bytes).for_each(|(kept, &byte)| kept.store(byte, Relaxed));
        0
    }
}
