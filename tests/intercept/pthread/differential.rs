//! Each of pthread's waits, on each kind of object, in each state and with each kind of deadline. It is made once by
//! a real thread with glibc's definitions, and once by a goroutine with gmp's. All that they see must agree.

use super::objects::{Library, Object, now};
use crate::support::{kernel_thread, patience, watchdog};
use crate::util::*;
use gmp::Runtime;
use libc::{CLOCK_MONOTONIC, CLOCK_REALTIME, c_int, clockid_t};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

type Settings = &'static [(&'static str, c_int)];

const SHARED: (&str, c_int) = ("pshared", libc::PTHREAD_PROCESS_SHARED);
const RECURSIVE: (&str, c_int) = ("type", libc::PTHREAD_MUTEX_RECURSIVE);
const CHECKED: (&str, c_int) = ("type", libc::PTHREAD_MUTEX_ERRORCHECK);
const PREFERS_WRITERS: (&str, c_int) = ("kind_np", 2);
/// It must still be in `errno` after a call that has not set that.
const CANARY: c_int = libc::EDOM;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Deadline {
    Far,
    Near,
    Past,
    Negative,
    Malformed,
}

/// How a call takes its deadline.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Untimed,
    /// On the object's clock.
    Timed(clockid_t, Deadline),
    Clocked(clockid_t, Deadline),
}

impl Form {
    /// With the name that each has among `[untimed, timed, clocked]`.
    fn all(names: &[&'static str], own_clock: clockid_t) -> Vec<(&'static str, Self)> {
        use Deadline::*;
        let each =
            |form: &dyn Fn(Deadline) -> Self| [Far, Near, Past, Negative, Malformed].map(form).to_vec();
        let clocked = [CLOCK_REALTIME, CLOCK_MONOTONIC].map(|clock| each(&|it| Self::Clocked(clock, it)));
        let forms = [
            vec![Self::Untimed],
            each(&|deadline| Self::Timed(own_clock, deadline)),
            [clocked.concat(), vec![Self::Clocked(libc::CLOCK_BOOTTIME, Far)]].concat(),
        ];
        names
            .iter()
            .zip(forms)
            .flat_map(|(&name, forms)| forms.into_iter().map(move |form| (name, form)))
            .collect()
    }

    fn waits_for_long(self) -> bool {
        matches!(self, Self::Untimed | Self::Timed(_, Deadline::Far) | Self::Clocked(_, Deadline::Far))
    }
}

/// A call's name and its arguments.
type Step = (&'static str, Vec<usize>);

/// One wait, and what surrounds it.
#[derive(Default)]
struct Scene {
    _objects: Vec<Object>,
    /// The first arguments of the wait.
    arguments: Vec<usize>,
    /// What another thread does first, and what it does once the caller waits or has returned.
    other: [Vec<Step>; 2],
    /// What the caller does before and after the wait.
    own: [Vec<Step>; 2],
    holds_thread: bool,
}

#[derive(Debug, PartialEq)]
struct Record {
    was_released: bool,
    result: c_int,
    errno: c_int,
    was_early: bool,
    /// The results of the caller's further steps, and of the other thread's.
    afterwards: [Vec<c_int>; 2],
}

/// Without a `runtime`, all is glibc's.
fn play(runtime: Option<&Runtime>, name: &'static str, form: Form, scene: &Scene) -> Record {
    let library = if runtime.is_some() { Library::Program } else { Library::Glibc };
    let take =
        |steps: &[Step]| steps.iter().map(|(name, words)| library.call(name, words)).collect::<Vec<_>>();
    let (function, thread, is_over) = (library.find(name), AtomicU64::new(0), AtomicBool::new(false));
    let wait = || {
        take(&scene.own[0]);
        let (mut arguments, mut time, mut due) = (scene.arguments.clone(), timespec(HOUR), None);
        if let Form::Timed(clock, deadline) | Form::Clocked(clock, deadline) = form {
            let moment = match deadline {
                Deadline::Far => now(clock) + HOUR,
                Deadline::Near => now(clock) + 3 * MS,
                _ => now(clock) - MS,
            };
            (time, due) = (timespec(moment), Some((clock, moment)));
            match deadline {
                Deadline::Negative => time.tv_sec = -1,
                Deadline::Malformed => time.tv_nsec = 1_000_000_000,
                _ => {}
            }
            arguments.extend(matches!(form, Form::Clocked(..)).then_some(clock as usize));
        }
        arguments.push(&raw const time as usize);
        thread.store(kernel_thread(), SeqCst);
        // SAFETY: every thread has one.
        unsafe { *libc::__errno_location() = CANARY };
        let (result, errno) = (function.call(&arguments), errno());
        is_over.store(true, SeqCst);
        let has_timed_out = [result, errno].contains(&libc::ETIMEDOUT) || result == 4; // or `thrd_timedout`
        (
            result,
            errno,
            has_timed_out && due.is_some_and(|(clock, moment)| now(clock) < moment),
            take(&scene.own[1]),
        )
    };
    let sleeps_in_kernel = || {
        let status = std::fs::read_to_string(format!("/proc/self/task/{}/stat", thread.load(SeqCst)));
        status.is_ok_and(|status| status.contains(") S "))
    };
    let is_waiting = || match runtime.filter(|runtime| runtime.stats().interception == gmp::Interception::On)
    {
        Some(runtime) => {
            let name = name.replace("mtx_", "pthread_mutex_").replace("cnd_", "pthread_cond_");
            let is_in_call = || {
                let dump = runtime.dump().to_string();
                let heading = dump.lines().find(|line| line.contains(&format!("[{name}()")));
                heading.is_some_and(|heading| heading.contains("holding") == scene.holds_thread)
            };
            // The thread also sleeps when the call is over and the goroutine has left it. Hence the second look.
            is_in_call() && (!scene.holds_thread || sleeps_in_kernel() && is_in_call())
        }
        None => sleeps_in_kernel(),
    };
    take(&scene.other[0]);
    std::thread::scope(|scope| {
        let caller = scope.spawn(|| runtime.map_or_else(wait, |runtime| runtime.run(wait)));
        let began = Instant::now();
        while !(is_over.load(SeqCst) || form.waits_for_long() && is_waiting()) {
            if began.elapsed() > patience() / 4 {
                eprintln!(
                    "{name} {form:?} neither returns nor waits as it should: {:?}",
                    runtime.map(Runtime::dump)
                );
                std::process::abort();
            }
            std::thread::sleep(MS / 10);
        }
        let (was_released, of_other) = (!is_over.load(SeqCst), take(&scene.other[1]));
        let (result, errno, was_early, own) = caller.join().unwrap();
        // A call that is refused has not waited, though a busy machine can make it look so.
        let was_released = was_released && ![libc::EDEADLK, libc::EINVAL, libc::EPERM].contains(&result);
        Record { was_released, result, errno, was_early, afterwards: [own, of_other] }
    })
}

/// Returns how many of the calls had to be released.
fn compare(what: &str, calls: &[(&'static str, Form)], scene: impl Fn(Library) -> Scene) -> usize {
    let runtime = runtime(1);
    runtime.run(is_on);
    let was_released = |&&(name, form): &&(&'static str, Form)| {
        let real = watchdog(|| play(None, name, form, &scene(Library::Glibc)));
        let own = watchdog(|| play(Some(&runtime), name, form, &scene(Library::Program)));
        assert_eq!(own, real, "a goroutine on the left, and a thread on the right: {name}, {form:?}, {what}");
        real.was_released
    };
    calls.iter().filter(was_released).count()
}

fn steps(names: &[&'static str], object: &Object) -> Vec<Step> {
    names.iter().map(|&name| (name, vec![object.at()])).collect()
}

#[test]
fn mutexes() {
    const LOCK: &str = "pthread_mutex_lock";
    const UNLOCK: &str = "pthread_mutex_unlock";
    const TRY: &str = "pthread_mutex_trylock";
    let calls = Form::all(&[LOCK, "pthread_mutex_timedlock", "pthread_mutex_clocklock"], CLOCK_REALTIME);
    let calls =
        [calls, Form::all(&[TRY], 0), Form::all(&["mtx_lock", "mtx_timedlock"], CLOCK_REALTIME)].concat();
    let kinds: [Settings; 6] =
        [&[], &[("type", 0)], &[RECURSIVE], &[CHECKED], &[("type", 3)], &[SHARED, CHECKED]];
    for settings in kinds {
        let checks_owner = settings.contains(&RECURSIVE) || settings.contains(&CHECKED);
        for holder in ["nobody", "another", "the caller"].into_iter().take(if checks_owner { 3 } else { 2 }) {
            let scene = |library| {
                let mutex = Object::new(library, "mutex", settings, 0);
                let when = |is_so: bool, names| if is_so { steps(names, &mutex) } else { Vec::new() };
                Scene {
                    arguments: vec![mutex.at()],
                    other: [when(holder == "another", &[LOCK]), when(holder == "another", &[UNLOCK])],
                    own: [
                        when(holder == "the caller", &[LOCK]),
                        when(
                            checks_owner && holder != "another",
                            &[TRY, UNLOCK, UNLOCK, UNLOCK, UNLOCK, "pthread_mutex_destroy"],
                        ),
                    ],
                    holds_thread: settings.contains(&SHARED),
                    _objects: vec![mutex],
                }
            };
            let released = compare(&format!("{settings:?} held by {holder}"), &calls, scene);
            assert_eq!(released, if holder == "another" { 6 } else { 0 });
        }
    }
}

#[test]
fn condition_variables() {
    let names = ["pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait"];
    let kinds: [(Settings, Settings, &str); 6] = [
        (&[], &[], "pthread_cond_signal"),
        (&[("clock", CLOCK_MONOTONIC)], &[CHECKED], "pthread_cond_broadcast"),
        (&[], &[RECURSIVE], "cnd_signal"),
        (&[], &[CHECKED], "cnd_broadcast"),
        (&[SHARED], &[CHECKED], "pthread_cond_signal"),
        (&[], &[SHARED], "pthread_cond_signal"),
    ];
    for (settings, of_mutex, ending) in kinds {
        let clock =
            if settings.contains(&("clock", CLOCK_MONOTONIC)) { CLOCK_MONOTONIC } else { CLOCK_REALTIME };
        let calls = [Form::all(&names, clock), Form::all(&["cnd_wait", "cnd_timedwait"], clock)].concat();
        for is_locked in [true, false].into_iter().take(if of_mutex.contains(&CHECKED) { 2 } else { 1 }) {
            let scene = |library| {
                let (condvar, mutex) =
                    (Object::new(library, "cond", settings, 0), Object::new(library, "mutex", of_mutex, 0));
                let pass = steps(&["pthread_mutex_lock", "pthread_mutex_unlock"], &mutex);
                Scene {
                    arguments: vec![condvar.at(), mutex.at()],
                    other: [Vec::new(), [pass, steps(&[ending, "pthread_cond_destroy"], &condvar)].concat()],
                    own: [
                        steps(&["pthread_mutex_lock"][..is_locked.into()], &mutex),
                        steps(&["pthread_mutex_unlock"], &mutex),
                    ],
                    holds_thread: settings.contains(&SHARED) || of_mutex.contains(&SHARED),
                    _objects: vec![condvar, mutex],
                }
            };
            let released =
                compare(&format!("{settings:?} with {of_mutex:?}, locked: {is_locked}"), &calls, scene);
            assert_eq!(released, if is_locked { 6 } else { 0 });
        }
    }
}

#[test]
fn read_write_locks() {
    let reads = ["pthread_rwlock_rdlock", "pthread_rwlock_timedrdlock", "pthread_rwlock_clockrdlock"];
    let writes = ["pthread_rwlock_wrlock", "pthread_rwlock_timedwrlock", "pthread_rwlock_clockwrlock"];
    let kinds: [Settings; 3] = [&[], &[PREFERS_WRITERS], &[SHARED]];
    for (settings, names) in kinds.into_iter().flat_map(|settings| [(settings, reads), (settings, writes)]) {
        for (by_other, by_caller) in
            [(&[][..], &[][..]), (&reads[..1], &[]), (&writes[..1], &[]), (&[], &writes[..1])]
        {
            let scene = |library| {
                let lock = Object::new(library, "rwlock", settings, 0);
                Scene {
                    arguments: vec![lock.at()],
                    other: [
                        steps(by_other, &lock),
                        steps(&["pthread_rwlock_unlock"][..by_other.len()], &lock),
                    ],
                    own: [
                        steps(by_caller, &lock),
                        steps(&["pthread_rwlock_trywrlock"][..1 - by_other.len()], &lock),
                    ],
                    holds_thread: settings.contains(&SHARED)
                        || settings.contains(&PREFERS_WRITERS) && names == writes,
                    _objects: vec![lock],
                }
            };
            let what = format!("{settings:?} after another's {by_other:?} and the caller's {by_caller:?}");
            let excludes = !by_other.is_empty() && (names == writes || by_other[0] == writes[0]);
            assert_eq!(
                compare(&what, &Form::all(&names, CLOCK_REALTIME), scene),
                if excludes { 4 } else { 0 }
            );
        }
    }
}

#[test]
fn semaphores() {
    let calls = Form::all(&["sem_wait", "sem_timedwait", "sem_clockwait"], CLOCK_REALTIME);
    for (is_shared, value) in [(false, 0), (false, 1), (false, 2), (true, 0), (true, 1)] {
        let scene = |_| {
            let semaphore = Object::semaphore(is_shared, value);
            Scene {
                arguments: vec![semaphore.at()],
                other: [Vec::new(), steps(&["sem_post"][..usize::from(value == 0)], &semaphore)],
                own: [Vec::new(), steps(&["sem_trywait"; 2][..value], &semaphore)],
                holds_thread: is_shared,
                _objects: vec![semaphore],
            }
        };
        assert_eq!(
            compare(&format!("shared: {is_shared}, at {value}"), &calls, scene),
            if value == 0 { 4 } else { 0 }
        );
    }
}

#[test]
fn barriers() {
    let kinds: [(Settings, usize); 3] = [(&[], 1), (&[], 2), (&[SHARED], 2)];
    for (settings, count) in kinds {
        let scene = |library| {
            let barrier = Object::new(library, "barrier", settings, count);
            Scene {
                arguments: vec![barrier.at()],
                other: [Vec::new(), steps(&["pthread_barrier_wait", "pthread_barrier_destroy"], &barrier)],
                holds_thread: settings.contains(&SHARED),
                _objects: vec![barrier],
                ..Scene::default()
            }
        };
        let calls = Form::all(&["pthread_barrier_wait"], 0);
        assert_eq!(compare(&format!("{settings:?} for {count}"), &calls, scene), count - 1);
    }
    let refusal = |library: Library| library.call("pthread_barrier_init", &[Object::blank().at(), 0, 0]);
    assert_eq!(refusal(Library::Program), refusal(Library::Glibc));
}

#[test]
fn joins_of_real_threads() {
    extern "C" fn wait_for_post(semaphore: usize) -> usize {
        Library::Glibc.call("sem_wait", &[semaphore]) as usize
    }
    let scene = |library: Library| {
        // It outlives a thread that is not joined.
        let (semaphore, mut thread) = (Box::leak(Box::new(Object::semaphore(false, 0))), 0usize);
        let routine = wait_for_post as *const () as usize;
        assert_eq!(
            library.call("pthread_create", &[&raw mut thread as usize, 0, routine, semaphore.at()]),
            0
        );
        Scene {
            arguments: vec![thread, 0],
            other: [Vec::new(), steps(&["sem_post"], semaphore)],
            ..Scene::default()
        }
    };
    let mut calls =
        Form::all(&["pthread_join", "pthread_timedjoin_np", "pthread_clockjoin_np"], CLOCK_REALTIME);
    // Some versions of glibc spin on such a time until the thread ends.
    calls.retain(|(_, form)| {
        !matches!(form, Form::Timed(_, Deadline::Malformed) | Form::Clocked(_, Deadline::Malformed))
    });
    assert_eq!(compare("a thread that waits", &calls, scene), 4);
}
