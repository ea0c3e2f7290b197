//! Every function that is intercepted. `link::entry_points` explains the four groups.
//!
//! The names that begin with `__` are those that C built with `_FORTIFY_SOURCE` calls.
#![allow(non_snake_case, reason = "the names are libc's")]

use super::errno::{Outcome, check};
use super::link::{self, Entry, entry_points};
use super::pthread::{self, barrier, c11, condvar, mutex, rwlock, semaphore, threads};
use super::time::{self, Timeout};
use super::{caller, children, file, forks, futex, in_test, loader, multiplex, signals, socket, splice};
use super::{changes, kinds};
use libc::{
    c_char, c_int, c_uint, c_void, epoll_event, fd_set, iovec, mmsghdr, msghdr, nfds_t, off_t, pid_t,
};
use libc::{pollfd, sighandler_t, sigset_t, sockaddr, socklen_t, timespec};
use std::ptr::{null, null_mut};
use std::time::Duration;

/// An argument that is only passed on.
type Pointer = *mut c_void;

/// Runs before `main`, once for each use of the macro.
extern "C" fn start() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        next::look_up_all();
        forks::start();
        super::cancellation::start();
        let exported = link::check_exported();
        let has_thread_ids = exported.is_ok() && super::thread_id::discover();
        pthread::start(has_thread_ids);
        super::loader_lock::start(has_thread_ids);
        gmp_core::intercept::install(exported);
    });
}

/// Ends the process, as glibc does, if a buffer is smaller than its caller says.
fn fortified(length: usize, room: usize, call: impl FnOnce() -> Outcome) -> Outcome {
    unsafe extern "C" {
        safe fn __chk_fail() -> !;
    }
    if length > room { __chk_fail() } else { call() }
}

entry_points! {
    parks {
        fn read(fd: c_int, buffer: Pointer, length: usize) -> isize = |call| file::read(call, fd, buffer, length);
        fn __read_chk(fd: c_int, buffer: Pointer, length: usize, room: usize) -> isize =
            |call| fortified(length, room, || file::read(call, fd, buffer, length));
        fn readv(fd: c_int, list: *const iovec, count: c_int) -> isize = |call| file::readv(call, fd, list, count);
        fn writev(fd: c_int, list: *const iovec, count: c_int) -> isize = |call| file::writev(call, fd, list, count);
        fn preadv2(fd: c_int, list: *const iovec, count: c_int, at: off_t, flags: c_int) -> isize =
            |call| match (at, flags) {
                (-1, 0) => file::readv(call, fd, list, count),
                _ => call.hold(|| check(next::preadv2(fd, list, count, at, flags))),
            };
        fn pwritev2(fd: c_int, list: *const iovec, count: c_int, at: off_t, flags: c_int) -> isize =
            |call| match (at, flags) {
                (-1, 0) => file::writev(call, fd, list, count),
                _ => call.hold(|| check(next::pwritev2(fd, list, count, at, flags))),
            };
        fn open(path: Pointer, flags: c_int, mode: c_uint) -> c_int =
            |call| kinds::open(call, path, || next::open(path, flags, mode));
        fn open64(path: Pointer, flags: c_int, mode: c_uint) -> c_int =
            |call| kinds::open(call, path, || next::open64(path, flags, mode));
        fn openat(folder: c_int, path: Pointer, flags: c_int, mode: c_uint) -> c_int =
            |call| kinds::open(call, path, || next::openat(folder, path, flags, mode));
        fn openat64(folder: c_int, path: Pointer, flags: c_int, mode: c_uint) -> c_int =
            |call| kinds::open(call, path, || next::openat64(folder, path, flags, mode));
        fn eventfd_read(fd: c_int, value: Pointer) -> c_int = |call| file::read(call, fd, value, 8).map(|_| 0);
        fn eventfd_write(fd: c_int, value: u64) -> c_int =
            |call| file::write(call, fd, (&raw const value).cast(), 8).map(|_| 0);

        fn recv(fd: c_int, buffer: Pointer, length: usize, flags: c_int) -> isize =
            |call| socket::recvfrom(call, (fd, flags), (buffer, length), (null_mut(), null_mut()));
        fn __recv_chk(fd: c_int, buffer: Pointer, length: usize, room: usize, flags: c_int) -> isize = |call| {
            fortified(length, room, || socket::recvfrom(call, (fd, flags), (buffer, length), (null_mut(), null_mut())))
        };
        fn recvfrom(fd: c_int, buffer: Pointer, length: usize, flags: c_int, from: *mut sockaddr, size: *mut socklen_t)
            -> isize = |call| socket::recvfrom(call, (fd, flags), (buffer, length), (from, size));
        fn __recvfrom_chk(
            fd: c_int, buffer: Pointer, length: usize, room: usize, flags: c_int, from: *mut sockaddr,
            size: *mut socklen_t
        ) -> isize =
            |call| fortified(length, room, || socket::recvfrom(call, (fd, flags), (buffer, length), (from, size)));
        fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize =
            |call| socket::recvmsg(call, fd, message, flags);
        fn recvmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int, timeout: *mut timespec) -> c_int =
            |call| socket::recvmmsg(call, (fd, flags), (messages, count), timeout);
        fn send(fd: c_int, buffer: Pointer, length: usize, flags: c_int) -> isize =
            |call| socket::sendto(call, (fd, flags), (buffer, length), (null(), 0));
        fn sendto(fd: c_int, buffer: Pointer, length: usize, flags: c_int, to: *const sockaddr, size: socklen_t)
            -> isize = |call| socket::sendto(call, (fd, flags), (buffer, length), (to, size));
        fn sendmsg(fd: c_int, message: *const msghdr, flags: c_int) -> isize =
            |call| socket::sendmsg(call, fd, message, flags);
        fn sendmmsg(fd: c_int, messages: *mut mmsghdr, count: c_uint, flags: c_int) -> c_int =
            |call| socket::sendmmsg(call, fd, messages, count, flags);
        fn accept(fd: c_int, from: *mut sockaddr, size: *mut socklen_t) -> c_int =
            |call| socket::accept4(call, fd, from, size, 0);
        fn accept4(fd: c_int, from: *mut sockaddr, size: *mut socklen_t, flags: c_int) -> c_int =
            |call| socket::accept4(call, fd, from, size, flags);
        fn connect(fd: c_int, to: *const sockaddr, size: socklen_t) -> c_int = |call| socket::connect(call, fd, to, size);

        fn sendfile(to: c_int, from: c_int, at: *mut off_t, count: usize) -> isize = |call| {
            splice::sendfile(call, (to, from, count), |to, from, count| check(next::sendfile(to, from, at, count)))
        };
        fn splice(from: c_int, from_at: Pointer, to: c_int, to_at: Pointer, count: usize, flags: c_uint) -> isize =
            |call| splice::splice(call, (from, to, count, flags), |from, to, count| {
                check(next::splice(from, from_at, to, to_at, count, flags))
            });
        fn tee(from: c_int, to: c_int, count: usize, flags: c_uint) -> isize = |call| {
            splice::splice(call, (from, to, count, flags), |from, to, count| check(next::tee(from, to, count, flags)))
        };

        fn poll(entries: *mut pollfd, count: nfds_t, millis: c_int) -> c_int =
            |call| multiplex::poll(call, entries, count, Timeout::from_millis(millis));
        fn __poll_chk(entries: *mut pollfd, count: nfds_t, millis: c_int, room: usize) -> c_int = |call| {
            let poll = || multiplex::poll(call, entries, count, Timeout::from_millis(millis));
            fortified(count as usize, room / size_of::<pollfd>(), poll)
        };
        fn ppoll(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t) -> c_int =
            |call| multiplex::ppoll(call, (entries, count), timeout, mask);
        fn __ppoll_chk(entries: *mut pollfd, count: nfds_t, timeout: *const timespec, mask: *const sigset_t, room: usize)
            -> c_int = |call| {
            let ppoll = || multiplex::ppoll(call, (entries, count), timeout, mask);
            fortified(count as usize, room / size_of::<pollfd>(), ppoll)
        };
        fn select(count: c_int, read: *mut fd_set, write: *mut fd_set, urgent: *mut fd_set, timeout: *mut libc::timeval)
            -> c_int = |call| multiplex::select(call, count, [read, write, urgent], timeout);
        fn pselect(
            count: c_int, read: *mut fd_set, write: *mut fd_set, urgent: *mut fd_set, timeout: *const timespec,
            mask: *const sigset_t
        ) -> c_int = |call| multiplex::pselect(call, (count, [read, write, urgent]), timeout, mask);
        fn epoll_wait(fd: c_int, events: *mut epoll_event, most: c_int, millis: c_int) -> c_int =
            |call| multiplex::epoll_wait(call, fd, events, most, Timeout::from_millis(millis));
        fn epoll_pwait(fd: c_int, events: *mut epoll_event, most: c_int, millis: c_int, mask: *const sigset_t) -> c_int =
            |call| match mask.is_null() {
                true => multiplex::epoll_wait(call, fd, events, most, Timeout::from_millis(millis)),
                false => call.hold(|| check(next::epoll_pwait(fd, events, most, millis, mask))),
            };
        fn epoll_pwait2(fd: c_int, events: *mut epoll_event, most: c_int, timeout: *const timespec, mask: *const sigset_t)
            -> c_int = |call| match Timeout::from_pointer(timeout).filter(|_| mask.is_null()) {
                Some(timeout) => multiplex::epoll_wait(call, fd, events, most, timeout),
                None => call.hold(|| check(next::epoll_pwait2(fd, events, most, timeout, mask))),
            };

        fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int = |call| time::nanosleep(call, time, left);
        fn clock_nanosleep(clock: libc::clockid_t, flags: c_int, time: *const timespec, left: *mut timespec) -> c_int =
            |call| time::clock_nanosleep(call, clock, flags, time, left);
        fn usleep(micros: c_uint) -> c_int = |call| time::sleep(call, Duration::from_micros(micros.into())).map_err(|_| libc::EINTR);
        fn sleep(seconds: c_uint) -> c_uint = |call| {
            time::sleep(call, Duration::from_secs(seconds.into())).or_else(|left| Ok(left.as_secs() as usize))
        };
        fn sched_yield() -> c_int = |call| time::sleep(call, Duration::ZERO).or(Ok(0));

        fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t =
            |call| children::wait4(call, pid, status, options, null_mut());
        fn wait4(pid: pid_t, status: *mut c_int, options: c_int, usage: *mut libc::rusage) -> pid_t =
            |call| children::wait4(call, pid, status, options, usage);
        fn waitid(kind: libc::idtype_t, id: libc::id_t, info: *mut libc::siginfo_t, options: c_int) -> c_int =
            |call| children::waitid(call, kind, id, info, options);
    }

    holds {
        fn __open_2(path: Pointer, flags: c_int) -> c_int;
        fn __open64_2(path: Pointer, flags: c_int) -> c_int;
        fn __openat_2(folder: c_int, path: Pointer, flags: c_int) -> c_int;
        fn __openat64_2(folder: c_int, path: Pointer, flags: c_int) -> c_int;
        fn pread(fd: c_int, buffer: Pointer, length: usize, at: off_t) -> isize;
        fn pread64(fd: c_int, buffer: Pointer, length: usize, at: off_t) -> isize;
        fn __pread_chk(fd: c_int, buffer: Pointer, length: usize, at: off_t, room: usize) -> isize;
        fn __pread64_chk(fd: c_int, buffer: Pointer, length: usize, at: off_t, room: usize) -> isize;
        fn pwrite(fd: c_int, buffer: Pointer, length: usize, at: off_t) -> isize;
        fn pwrite64(fd: c_int, buffer: Pointer, length: usize, at: off_t) -> isize;
        fn preadv(fd: c_int, list: Pointer, count: c_int, at: off_t) -> isize;
        fn preadv64(fd: c_int, list: Pointer, count: c_int, at: off_t) -> isize;
        fn pwritev(fd: c_int, list: Pointer, count: c_int, at: off_t) -> isize;
        fn pwritev64(fd: c_int, list: Pointer, count: c_int, at: off_t) -> isize;
        fn copy_file_range(from: c_int, from_at: Pointer, to: c_int, to_at: Pointer, count: usize, flags: c_uint) -> isize;
        fn fsync(fd: c_int) -> c_int;
        fn fdatasync(fd: c_int) -> c_int;
        fn syncfs(fd: c_int) -> c_int;
        fn msync(start: Pointer, length: usize, flags: c_int) -> c_int;
        fn flock(fd: c_int, operation: c_int) -> c_int;
        fn lockf(fd: c_int, operation: c_int, length: off_t) -> c_int;
        fn ftruncate(fd: c_int, length: off_t) -> c_int;
        fn ftruncate64(fd: c_int, length: off_t) -> c_int;
        fn fallocate(fd: c_int, mode: c_int, at: off_t, length: off_t) -> c_int;
        fn fallocate64(fd: c_int, mode: c_int, at: off_t, length: off_t) -> c_int;
        fn statx(folder: c_int, path: Pointer, flags: c_int, mask: c_uint, status: Pointer) -> c_int;
        fn opendir(path: Pointer) -> Pointer;
        fn mkdir(path: Pointer, mode: c_uint) -> c_int;
        fn rmdir(path: Pointer) -> c_int;
        fn rename(from: Pointer, to: Pointer) -> c_int;
        fn unlink(path: Pointer) -> c_int;
        fn unlinkat(folder: c_int, path: Pointer, flags: c_int) -> c_int;

        fn getaddrinfo(host: Pointer, service: Pointer, hints: Pointer, found: Pointer) -> c_int;
        fn getnameinfo(
            address: Pointer, size: socklen_t, host: Pointer, host_size: socklen_t, service: Pointer,
            service_size: socklen_t, flags: c_int
        ) -> c_int;
        fn gethostbyname(host: Pointer) -> Pointer;
        fn gethostbyname_r(host: Pointer, entry: Pointer, buffer: Pointer, size: usize, found: Pointer, error: Pointer)
            -> c_int;

        fn wait(status: Pointer) -> pid_t;
        fn system(command: *const c_char) -> c_int;
        fn dlclose(library: Pointer) -> c_int;
        fn pause() -> c_int;
        fn sigwait(signals: Pointer, signal: Pointer) -> c_int;
        fn sigwaitinfo(signals: Pointer, info: Pointer) -> c_int;
        fn sigtimedwait(signals: Pointer, info: Pointer, timeout: Pointer) -> c_int;
        fn sigsuspend(mask: Pointer) -> c_int;
    }

    wraps {
        fn write(fd: c_int, buffer: Pointer, length: usize) -> isize = {
            let parks = || caller::run(&"write()", |call| file::write(call, fd, buffer, length));
            let taken_over = in_test::capture(fd, buffer, length).or_else(|| caller::may_be_parked().then(parks)?);
            taken_over.unwrap_or_else(|| next::write(fd, buffer, length))
        };
        fn preadv64v2(fd: c_int, list: *const iovec, count: c_int, at: off_t, flags: c_int) -> isize =
            preadv2(fd, list, count, at, flags);
        fn pwritev64v2(fd: c_int, list: *const iovec, count: c_int, at: off_t, flags: c_int) -> isize =
            pwritev2(fd, list, count, at, flags);
        fn sendfile64(to: c_int, from: c_int, at: *mut off_t, count: usize) -> isize = sendfile(to, from, at, count);

        fn close(fd: c_int) -> c_int = {
            changes::before_close(fd);
            next::close(fd)
        };
        fn close_range(first: c_uint, last: c_uint, flags: c_uint) -> c_int = {
            changes::before_close_range(first, last, flags);
            next::close_range(first, last, flags)
        };
        fn closefrom(first: c_int) -> () = {
            changes::before_close_range(first.max(0) as c_uint, c_uint::MAX, 0);
            next::closefrom(first)
        };
        fn fclose(stream: *mut libc::FILE) -> c_int = {
            changes::before_close_stream(stream);
            next::fclose(stream)
        };
        fn pclose(stream: *mut libc::FILE) -> c_int = {
            changes::before_close_stream(stream);
            next::pclose(stream)
        };
        fn freopen(path: Pointer, mode: Pointer, stream: *mut libc::FILE) -> Pointer = {
            changes::before_close_stream(stream);
            next::freopen(path, mode, stream)
        };
        fn freopen64(path: Pointer, mode: Pointer, stream: *mut libc::FILE) -> Pointer = freopen(path, mode, stream);
        fn dup2(from: c_int, onto: c_int) -> c_int = {
            changes::before_close(onto);
            next::dup2(from, onto)
        };
        fn dup3(from: c_int, onto: c_int, flags: c_int) -> c_int = {
            changes::before_close(onto);
            next::dup3(from, onto, flags)
        };
        fn setsockopt(fd: c_int, level: c_int, name: c_int, value: Pointer, size: socklen_t) -> c_int = {
            kinds::note_option(level, name);
            next::setsockopt(fd, level, name, value, size)
        };
        fn epoll_ctl(set: c_int, operation: c_int, fd: c_int, event: Pointer) -> c_int =
            changes::epoll_ctl(operation, fd, || next::epoll_ctl(set, operation, fd, event));
        fn _Fork() -> pid_t = {
            forks::expect_unseen();
            next::_Fork()
        };

        fn sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int =
            signals::sigaction(number, new, old, |new| next::sigaction(number, new, old));
        fn signal(number: c_int, handler: sighandler_t) -> sighandler_t =
            signals::signal(number, handler, |handler| next::signal(number, handler));
        fn bsd_signal(number: c_int, handler: sighandler_t) -> sighandler_t = signal(number, handler);
        fn __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t =
            signals::signal(number, handler, |handler| next::__sysv_signal(number, handler));
        fn sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t = __sysv_signal(number, handler);
        fn sigset(number: c_int, handler: sighandler_t) -> sighandler_t =
            caller::with_mask(true, || signals::signal(number, handler, |handler| next::sigset(number, handler)));

        fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int =
            caller::with_mask(!new.is_null(), || next::pthread_sigmask(how, new, old));
        fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int =
            caller::with_mask(!new.is_null(), || next::sigprocmask(how, new, old));
        fn sighold(number: c_int) -> c_int = caller::with_mask(true, || next::sighold(number));
        fn sigrelse(number: c_int) -> c_int = caller::with_mask(true, || next::sigrelse(number));
        fn sigblock(mask: c_int) -> c_int = caller::with_mask(true, || next::sigblock(mask));
        fn sigsetmask(mask: c_int) -> c_int = caller::with_mask(true, || next::sigsetmask(mask));
        fn raise(number: c_int) -> c_int = caller::with_mask(true, || next::raise(number));
        fn siglongjmp(place: Pointer, value: c_int) -> () = {
            signals::before_jump();
            next::siglongjmp(place, value)
        };
        fn longjmp(place: Pointer, value: c_int) -> () = siglongjmp(place, value);
        fn _longjmp(place: Pointer, value: c_int) -> () = siglongjmp(place, value);
        fn __longjmp_chk(place: Pointer, value: c_int) -> () = {
            signals::before_jump();
            next::__longjmp_chk(place, value)
        };
    }

    jumps {
        syscall = futex::syscall;
        dlopen = loader::dlopen;
        vfork = forks::vfork;
        clone = forks::clone;

        pthread_mutex_lock = mutex::lock;
        pthread_mutex_trylock = mutex::trylock;
        pthread_mutex_timedlock = mutex::timedlock;
        pthread_mutex_clocklock = mutex::clocklock;
        pthread_mutex_unlock = mutex::unlock;
        pthread_mutex_consistent = pthread::kernel_mutex::consistent;
        __pthread_mutex_lock = mutex::lock;
        __pthread_mutex_trylock = mutex::trylock;
        __pthread_mutex_unlock = mutex::unlock;
        pthread_cond_wait = condvar::wait;
        pthread_cond_timedwait = condvar::timedwait;
        pthread_cond_clockwait = condvar::clockwait;
        pthread_cond_signal = condvar::signal;
        pthread_cond_broadcast = condvar::broadcast;
        pthread_rwlock_rdlock = rwlock::rdlock;
        pthread_rwlock_timedrdlock = rwlock::timedrdlock;
        pthread_rwlock_clockrdlock = rwlock::clockrdlock;
        pthread_rwlock_wrlock = rwlock::wrlock;
        pthread_rwlock_timedwrlock = rwlock::timedwrlock;
        pthread_rwlock_clockwrlock = rwlock::clockwrlock;
        pthread_rwlock_unlock = rwlock::unlock;
        __pthread_rwlock_unlock = rwlock::unlock;
        sem_wait = semaphore::wait;
        sem_timedwait = semaphore::timedwait;
        sem_clockwait = semaphore::clockwait;
        sem_post = semaphore::post;
        pthread_barrier_init = barrier::init;
        pthread_barrier_wait = barrier::wait;
        pthread_barrier_destroy = barrier::destroy;
        mtx_lock = c11::mtx_lock;
        mtx_trylock = c11::mtx_trylock;
        mtx_timedlock = c11::mtx_timedlock;
        mtx_unlock = c11::mtx_unlock;
        cnd_wait = c11::cnd_wait;
        cnd_timedwait = c11::cnd_timedwait;
        cnd_signal = c11::cnd_signal;
        cnd_broadcast = c11::cnd_broadcast;
        pthread_create = threads::create;
        pthread_join = threads::join;
        pthread_timedjoin_np = threads::timedjoin;
        pthread_clockjoin_np = threads::clockjoin;
        pthread_tryjoin_np = threads::tryjoin;
        pthread_detach = threads::detach;
        pthread_exit = threads::exit;
        pthread_cancel = threads::cancel;
        pthread_testcancel = super::cancellation::test;
        pthread_setcancelstate = super::cancellation::set_state;
        __cxa_thread_atexit_impl = super::loader_lock::register_destructor;
    }
}
