//! Locks that the loader or the kernel has a hand in.

use super::library::Library;
use super::objects::Library::Program;
use super::objects::Object;
use crate::parking::unix;
use crate::support::{kernel_thread, skip, watchdog};
use crate::util::*;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const ROBUST: (&str, i32) = ("robust", libc::PTHREAD_MUTEX_ROBUST);
const INHERITS: (&str, i32) = ("protocol", libc::PTHREAD_PRIO_INHERIT);

/// `wait` writes to the socket with one of the loader's locks, and returns when it is answered. Meanwhile other
/// goroutines block their threads on that lock, with `want_lock`, and only then does one answer.
fn others_go_on(wait: impl FnOnce(i32) + Send, want_lock: fn()) {
    static DESTROYED: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            DESTROYED.fetch_add(1, SeqCst);
        }
    }
    thread_local!(static LOCAL: Counted = const { Counted });
    let (own, mut peer) = unix();
    run(1, || {
        if !is_on() {
            return skip("a new thread waits for the loader's lock");
        }
        gmp::scope(|scope| {
            scope.spawn(|| wait(own.as_raw_fd()));
            peer.read_exact(&mut [0]).unwrap();
            (0..4).for_each(|_| drop(scope.spawn(want_lock)));
            gmp::sleep(20 * MS);
            scope.spawn(|| LOCAL.with(|_| ())).join().unwrap();
            assert_eq!(DESTROYED.load(SeqCst), 1);
            peer.write_all(&[1]).unwrap();
        });
    });
}

#[test]
fn a_constructor_may_wait_when_a_library_has_called_dlopen() {
    alone(|| {
        let (outer, inner) = (Library::build(&[]), Library::build(&[]));
        let load = outer.function("load");
        let wait = move |socket: i32| {
            // SAFETY: nothing else in this process uses the environment just now.
            unsafe { std::env::set_var("WAIT_ON", socket.to_string()) };
            assert_eq!(load(inner.path().as_ptr() as usize), 1);
        };
        // SAFETY: the name is a C string.
        others_go_on(wait, || _ = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"read".as_ptr()) });
    });
}

#[test]
fn a_callback_may_wait_while_the_list_of_libraries_is_locked() {
    unsafe extern "C" fn stop(_: *mut libc::dl_phdr_info, _: usize, _: *mut libc::c_void) -> i32 {
        1
    }
    alone(|| {
        let wait = Library::build(&[]).function("wait_among_libraries");
        // SAFETY: the callback uses nothing.
        let want_lock = || _ = unsafe { libc::dl_iterate_phdr(Some(stop), std::ptr::null_mut()) };
        others_go_on(|socket| assert_eq!(wait(socket as usize), 2), want_lock);
    });
}

fn has_robust_mutexes() -> bool {
    std::env::var_os("GMP_TEST_RUNNER").inspect(|_| skip("the emulator has no robust mutexes")).is_none()
}

fn take(mutex: usize, calls: &[&str]) -> Vec<i32> {
    calls.iter().map(|call| Program.call(&format!("pthread_mutex_{call}"), &[mutex])).collect()
}

#[test]
fn a_robust_mutex_is_recovered_when_its_owner_ends() {
    type Spawn = fn(Box<dyn FnOnce() + Send>) -> Box<dyn FnOnce()>;
    let as_thread: Spawn = |work| {
        let handle = std::thread::spawn(work);
        Box::new(|| handle.join().unwrap())
    };
    let as_goroutine: Spawn = |work| {
        let handle = gmp::spawn(work);
        Box::new(|| handle.join().unwrap())
    };
    let play = |spawn: Spawn, settings| {
        let mutex = Object::new(Program, "mutex", settings, 0);
        let (at, (has_locked, locked)) = (mutex.at(), std::sync::mpsc::channel());
        spawn(Box::new(move || drop(take(at, &["lock"]))))();
        let after_join = take(at, &["trylock", "consistent", "unlock", "lock", "unlock"]);
        let join = spawn(Box::new(move || {
            (has_locked.send(take(at, &["lock"])).unwrap(), std::thread::sleep(5 * MS)).1
        }));
        let before_join = [locked.recv().unwrap(), take(at, &["unlock", "lock", "unlock", "lock"])].concat();
        join();
        [after_join, before_join]
    };
    let recovery = |spawn: Spawn| {
        let mutex = Object::new(Program, "mutex", &[ROBUST, ("type", libc::PTHREAD_MUTEX_RECURSIVE)], 0);
        let at = mutex.at();
        spawn(Box::new(move || drop(take(at, &["lock"]))))();
        take(at, &["lock", "consistent", "lock", "unlock", "unlock", "unlock"])
    };
    if has_robust_mutexes() {
        assert_eq!(run(1, || recovery(as_goroutine)), watchdog(|| recovery(as_thread)));
    }
    for settings in [&[ROBUST][..], &[ROBUST, INHERITS]].into_iter().filter(|_| has_robust_mutexes()) {
        let real = watchdog(|| play(as_thread, settings));
        assert_eq!((real[0][0], real[1][2]), (libc::EOWNERDEAD, libc::EOWNERDEAD));
        assert_eq!(run(1, || play(as_goroutine, settings)), real);
        assert_eq!(super::threads::run(1, || play(as_thread, settings)), real);
    }
}

#[test]
fn a_robust_mutex_is_recovered_when_its_owners_process_dies() {
    use std::os::unix::fs::FileExt;
    if !has_robust_mutexes() {
        return;
    }
    let map = |file: &std::fs::File| {
        // SAFETY: a new mapping, which is never unmapped.
        unsafe {
            libc::mmap(
                std::ptr::null_mut(),
                64,
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_SHARED,
                file.as_raw_fd(),
                0,
            ) as usize
        }
    };
    let (file, mutex) = (file_of(&[]), Object::new(Program, "mutex", &[ROBUST, ("pshared", 1)], 0));
    // SAFETY: those are its bytes.
    file.write_all_at(unsafe { std::slice::from_raw_parts(mutex.at() as *const u8, 64) }, 0).unwrap();
    let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
    crate::support::passes_in_child(&[("MUTEX", &path)], || {
        let file = std::fs::File::options().read(true).write(true).open(std::env::var("MUTEX").unwrap());
        let mutex = map(&file.unwrap());
        run(2, || {
            assert_eq!(take(mutex, &["lock"]), [0]);
            gmp::sleep(MS);
            // SAFETY: it takes no pointer.
            unsafe { libc::_exit(0) };
        })
    });
    assert_eq!(take(map(&file), &["trylock", "consistent", "unlock"]), [libc::EOWNERDEAD, 0, 0]);
}

/// The kernel lends priority to the thread whose id is in the mutex's first word.
#[test]
fn the_kernel_knows_the_owner_of_a_mutex_that_inherits_priority() {
    run(2, || {
        let (mutex, condvar) =
            (Object::new(Program, "mutex", &[INHERITS], 0), Object::new(Program, "cond", &[], 0));
        let own_it = || {
            assert_eq!(take(mutex.at(), &["lock"]), [0]);
            gmp::sleep(MS);
            let past = timespec(MS);
            assert_eq!(
                Program.call("pthread_cond_timedwait", &[condvar.at(), mutex.at(), &raw const past as usize]),
                libc::ETIMEDOUT
            );
            // SAFETY: that word is only changed atomically.
            let word = unsafe { std::sync::atomic::AtomicU32::from_ptr(mutex.at() as *mut u32) }.load(SeqCst);
            assert_eq!(u64::from(word & libc::FUTEX_TID_MASK), kernel_thread());
            assert_eq!(take(mutex.at(), &["unlock"]), [0]);
        };
        gmp::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(own_it))));
    });
}

#[test]
fn a_goroutine_gives_its_thread_back_with_such_a_mutex() {
    run(2, || {
        if !is_on() || !has_robust_mutexes() {
            return;
        }
        let barrier = std::sync::Barrier::new(200);
        let visit = || {
            let mutex = Object::new(Program, "mutex", &[ROBUST], 0);
            assert_eq!(take(mutex.at(), &["lock", "trylock", "unlock"]), [0, libc::EBUSY, 0]);
            barrier.wait();
        };
        gmp::scope(|scope| (0..200).for_each(|_| drop(scope.spawn(visit))));
        assert!(gmp::stats().threads < 40, "{:?}", gmp::stats());
    });
}
