//! C libraries with thread-locals, loaded while virtual threads exist.

use crate::support::{eventually, passes_in_child, watchdog};
use crate::util::*;
use gmp::sync::{Barrier, OnceLock};
use std::ffi::{CStr, CString, c_void};
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

const COUNTER: &str =
    "__thread long count = 42, zero; long add(long n) { zero += n; return (count += n) + zero; }";

/// The flags that give each way of reaching a library's thread-locals.
fn models() -> [&'static [&'static str]; 4] {
    let (classic, descriptors): (&[_], &[_]) = match cfg!(target_arch = "x86_64") {
        true => (&["-mtls-dialect=gnu"], &["-mtls-dialect=gnu2"]),
        false => (&["-mtls-dialect=trad"], &["-mtls-dialect=desc"]),
    };
    [classic, descriptors, &["-ftls-model=initial-exec"], &["-ftls-model=local-dynamic"]]
}

/// A shared library's file.
struct Compiled(CString);

impl Compiled {
    fn new(source: &str, flags: &[&str]) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let name = format!("gmp-test-{}-{}.so", std::process::id(), MADE.fetch_add(1, SeqCst));
        let path = std::env::temp_dir().join(name);
        let mut compiler = Command::new(crate::support::c_compiler());
        compiler.args(["-shared", "-fPIC", "-O2"]).args(flags).args(["-xc", "-", "-o"]).arg(&path);
        let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
        compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
        assert!(compiler.wait().unwrap().success());
        Self(CString::new(path.to_str().unwrap()).unwrap())
    }

    fn load(&self) -> Loaded {
        // SAFETY: one of this file's libraries.
        let handle = unsafe { libc::dlopen(self.0.as_ptr(), libc::RTLD_NOW) };
        // SAFETY: a failure leaves a message.
        assert!(!handle.is_null(), "{:?}", unsafe { CStr::from_ptr(libc::dlerror()) });
        Loaded(handle.expose_provenance())
    }
}

impl Drop for Compiled {
    fn drop(&mut self) {
        std::fs::remove_file(self.0.to_str().unwrap()).unwrap();
    }
}

struct Loaded(usize);

impl Loaded {
    fn call(&self, name: &CStr, argument: i64) -> i64 {
        // SAFETY: every function of this file's libraries takes a word and returns one.
        unsafe {
            let function = libc::dlsym(self.0 as *mut c_void, name.as_ptr());
            std::mem::transmute::<*mut c_void, extern "C" fn(i64) -> i64>(function)(argument)
        }
    }

    fn close(self) {
        // SAFETY: a live handle, whose code nobody runs any more.
        assert_eq!(unsafe { libc::dlclose(self.0 as *mut c_void) }, 0);
    }

    /// For a virtual thread that has not used this library.
    fn check_counter(&self, step: i64) {
        assert_eq!(self.call(c"add", step), 42 + 2 * step);
        change_kernel_thread();
        assert_eq!(self.call(c"add", step), 42 + 4 * step);
    }
}

#[test]
fn each_model_works_in_old_pooled_and_new_virtual_threads() {
    for flags in models() {
        let (file, library, runtime) = (Compiled::new(COUNTER, flags), OnceLock::<Loaded>::new(), runtime(2));
        let (old_exist, pooled_exist, all_used) = (Barrier::new(11), Barrier::new(10), Barrier::new(40));
        let check = |step| {
            library.wait().check_counter(step);
            all_used.wait();
        };
        let all = || {
            gmp::scope(|scope| {
                let (check, old_exist) = (&check, &old_exist);
                (0..10).for_each(|step| drop(scope.spawn(move || (old_exist.wait(), check(step)))));
                old_exist.wait();
                gmp::scope(|ending| (0..10).for_each(|_| drop(ending.spawn(|| pooled_exist.wait()))));
                library.get_or_init(|| file.load());
                (10..40).for_each(|step| drop(scope.spawn(move || check(step))));
            });
        };
        watchdog(|| runtime.run(all));
    }
}

#[test]
fn each_model_starts_afresh_in_a_reused_block() {
    for flags in models() {
        let file = Compiled::new(COUNTER, flags);
        run(1, || {
            gmp::spawn(|| ()).join().unwrap();
            let library = &file.load();
            (1..10).for_each(|step| {
                gmp::scope(|scope| scope.spawn(move || library.check_counter(step)).join().unwrap())
            });
        });
    }
}

#[test]
fn a_reloaded_library_starts_afresh() {
    if cfg!(target_env = "musl") {
        return crate::support::skip("musl never unloads a library");
    }
    // In a process of its own, since the room for initial-exec thread-locals is reused only in order.
    passes_in_child(&[], || {
        for flags in models() {
            let file = Compiled::new(COUNTER, flags);
            run(1, || {
                for step in 1..4 {
                    let library = file.load();
                    library.check_counter(step);
                    library.close();
                }
            });
        }
    });
}

#[test]
fn loading_races_with_blocks_coming_and_going() {
    let files: Vec<_> = (0..6).map(|_| Compiled::new(COUNTER, &["-ftls-model=initial-exec"])).collect();
    let (latest, done) = (std::sync::Mutex::new(None::<usize>), AtomicBool::new(false));
    std::thread::scope(|threads| {
        threads.spawn(|| {
            while !done.load(SeqCst) {
                let all_alive = Barrier::new(50);
                together(50, |_| {
                    all_alive.wait();
                    let library = *latest.lock().unwrap();
                    library.inspect(|&library| assert_eq!(Loaded(library).call(c"add", 0), 42));
                });
            }
        });
        let _done = OnDrop(|| done.store(true, SeqCst));
        for file in &files {
            *latest.lock().unwrap() = Some(file.load().0);
            std::thread::sleep(20 * MS);
        }
    });
}

#[test]
fn c_code_sees_a_thread_of_its_own() {
    let source = r#"
        #define _GNU_SOURCE
        #include <ctype.h>
        #include <pthread.h>
        #include <sched.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        long is_on_own_stack(long unused) {
            pthread_attr_t attributes; char *start; size_t size; cpu_set_t cpus;
            if (pthread_getattr_np(pthread_self(), &attributes)) return -1;
            if (pthread_getaffinity_np(pthread_self(), sizeof cpus, &cpus)) return -2;
            pthread_attr_getstack(&attributes, (void **)&start, &size);
            return start < (char *)&size && (char *)&size < start + size;
        }
        long uses_the_locale(long letter) {
            char text[16];
            snprintf(text, sizeof text, "%c %.1f", toupper(letter), strtod("1.5", 0));
            return isalpha(letter) && !strcmp(text, "G 1.5");
        }
        static pthread_key_t key;
        static void count(void *counter) { __atomic_add_fetch((long *)counter, 1, __ATOMIC_SEQ_CST); }
        __attribute__((constructor)) static void make_key(void) { pthread_key_create(&key, count); }
        long count_at_end(long counter) { return pthread_setspecific(key, (void *)counter); }
    "#;
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    let file = Compiled::new(source, &["-fstack-protector-all"]);
    run(1, || {
        let library = file.load();
        change_kernel_thread();
        // A library that `dlopen` has loaded cannot take the place of libc's functions for others.
        let is_library = std::env::var_os("GMP_TEST_LIBRARY").is_some();
        assert_eq!(library.call(c"is_on_own_stack", 0), if is_library { -1 } else { 1 });
        assert_eq!(library.call(c"uses_the_locale", b'g'.into()), 1);
        assert_eq!(library.call(c"count_at_end", ENDED.as_ptr().expose_provenance() as i64), 0);
    });
    eventually("the library's destructor runs", || ENDED.load(SeqCst) == 1);
}

#[test]
fn a_forked_child_starts_threads_and_loads_libraries() {
    if std::env::var_os("GMP_TEST_RUNNER").is_some() {
        return crate::support::skip("the emulator cannot start threads in a forked child");
    }
    passes_in_child(&[], || {
        // It borrows nothing from this thread's stack, which glibc hands to the child's threads.
        let compiled = Box::new(Compiled::new(COUNTER, &["-ftls-model=initial-exec"]));
        let library = &*compiled;
        let in_the_child = move || {
            // SAFETY: a call without arguments.
            let identity = || unsafe { libc::pthread_self() };
            // SAFETY: the call only reads a number.
            let host = unsafe { gmp_core::parking::on_host_thread(identity) };
            let all = Barrier::new(8);
            std::thread::scope(|scope| {
                let check = || assert_ne!((all.wait(), identity()).1, host);
                (0..8).for_each(|_| _ = scope.spawn(check));
            });
            let loaded = OnceLock::new();
            together(8, |_| {
                all.wait();
                assert_eq!(loaded.get_or_init(|| library.load()).call(c"add", 0), 42);
            });
        };
        // SAFETY: the child's only locks are gmp's and glibc's, which a fork leaves usable.
        let status = run(1, move || unsafe {
            let (child, mut status) = (libc::fork(), 0);
            if child == 0 {
                libc::_exit(std::panic::catch_unwind(in_the_child).is_err().into());
            }
            assert_eq!(libc::waitpid(child, &mut status, 0), child);
            status
        });
        assert_eq!(status, 0);
    });
}
