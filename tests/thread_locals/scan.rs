//! Each kind of address, in each place, keeps a goroutine at home. Any other word does not.

use crate::probe::{moves, shuffled, thread};
use crate::support::run_lean as run;
use std::arch::asm;
use std::cell::Cell;
use std::ffi::CString;
use std::hint::black_box;
use std::io::Write;
use std::process::{Command, Stdio};

thread_local!(static WORDS: [Cell<usize>; 64] = const { [const { Cell::new(0) }; 64] });

/// An address with its bits flipped, so that only the place under test ever holds the real one.
#[derive(Clone, Copy)]
struct Hidden(usize);

/// Calls `find` far below the caller, so that no frame in use inherits what it leaves on the stack.
#[inline(never)]
fn hide(find: &dyn Fn() -> usize) -> Hidden {
    #[inline(never)]
    fn flipped(find: &dyn Fn() -> usize) -> usize {
        !find()
    }
    let gap = [0u8; 32 << 10];
    black_box(&gap);
    let hidden = Hidden(flipped(find));
    black_box(&gap);
    hidden
}

fn in_executable() -> usize {
    WORDS.with(|words| words.as_ptr().addr())
}

/// Runs `wait` while one word of this frame holds the address.
#[inline(never)]
fn on_stack(hidden: Hidden, wait: &mut dyn FnMut() -> bool) -> bool {
    let mut word = hidden.0;
    // SAFETY: flips the bits of `word`.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("not qword ptr [{}]", in(reg) &raw mut word);
        #[cfg(target_arch = "aarch64")]
        asm!("ldr x9, [{0}]", "mvn x9, x9", "str x9, [{0}]", "mov x9, 0", in(reg) &raw mut word, out("x9") _);
    }
    let moved = wait();
    *black_box(&mut word) = 0;
    black_box(&word);
    moved
}

/// `place` must hold a goroutine back with the address that `find` gives, and not with another.
#[track_caller]
fn keeps_home(find: impl Fn() -> usize + Sync, place: impl Fn(Hidden) -> bool + Sync) {
    static ELSEWHERE: u8 = 0;
    run(1, || {
        assert!(place(hide(&|| (&raw const ELSEWHERE).addr())), "held back for no reason");
        assert!(!place(hide(&find)), "moved with the address");
        assert!(gmp::stats().held_back > 0);
    });
}

fn in_a_frame(hidden: Hidden) -> bool {
    on_stack(hidden, &mut moves)
}

#[test]
fn an_address_in_the_executables_block() {
    keeps_home(in_executable, in_a_frame);
    keeps_home(|| in_executable() + size_of::<[usize; 64]>(), in_a_frame);
}

#[test]
fn the_address_of_errno() {
    // SAFETY: it has no conditions.
    keeps_home(|| unsafe { libc::__errno_location() }.addr(), in_a_frame);
}

#[test]
fn the_thread_pointer() {
    let thread_pointer = || {
        let pointer;
        // SAFETY: reads it where the ABI puts it.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("mov {}, fs:0", out(reg) pointer);
            #[cfg(target_arch = "aarch64")]
            asm!("mrs {}, tpidr_el0", out(reg) pointer);
        }
        pointer
    };
    keeps_home(thread_pointer, in_a_frame);
}

/// Builds and loads a library, and returns a function that gives its thread-local's address.
#[cfg(target_env = "gnu")]
fn load_library(name: &str) -> extern "C" fn() -> usize {
    // Too large for the room that the loader keeps spare beside the executable's block.
    let source = "static __thread char block[1 << 16]; char *locate(void) { return block + 40000; }";
    let path = std::env::temp_dir().join(format!("gmp-test-{}-{name}.so", std::process::id()));
    let mut compiler = Command::new(crate::support::c_compiler());
    compiler.args(["-shared", "-fPIC", "-O2", "-xc", "-", "-o"]).arg(&path).stdin(Stdio::piped());
    let mut compiler = compiler.spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
    let c_path = CString::new(path.to_str().unwrap()).unwrap();
    // SAFETY: the library is the one above, has no initialiser, and stays loaded.
    unsafe {
        let library = libc::dlopen(c_path.as_ptr(), libc::RTLD_NOW);
        std::fs::remove_file(path).unwrap();
        assert!(!library.is_null());
        std::mem::transmute(libc::dlsym(library, c"locate".as_ptr()))
    }
}

#[cfg(target_env = "gnu")]
#[test]
fn an_address_in_a_library_loaded_after_the_thread_started() {
    let runtime = crate::support::lean_runtime(1);
    // Both threads exist, and have looked at their thread-locals, before there is any library.
    crate::support::watchdog(|| assert!(runtime.run(moves)));
    let libraries = ["late-1", "late-2"].map(load_library);
    // The first use brings the loader's table up to date. The second only fills in an entry.
    let check = || libraries.iter().for_each(|locate| assert!(!in_a_frame(hide(&|| locate()))));
    crate::support::watchdog(|| runtime.run(check));
}

#[cfg(target_env = "gnu")]
#[test]
fn an_address_in_a_library_loaded_before_but_first_used_now() {
    let locate = load_library("early");
    keeps_home(|| locate(), in_a_frame);
}

/// Defines a place: a callee-saved register, while the goroutine yields with few frames in between.
macro_rules! in_register {
    ($($register:literal),*) => {[$(($register, (|hidden: Hidden| {
        // SAFETY: saves and restores the register, keeps the stack aligned, and `yields` does not unwind.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!(
                concat!("push ", $register), "push 0", concat!("mov ", $register, ", rdi"), concat!("not ", $register),
                "call {}", "pop rdi", concat!("pop ", $register),
                sym yields, in("rdi") hidden.0, clobber_abi("C"),
            );
            #[cfg(target_arch = "aarch64")]
            asm!(
                concat!("stp ", $register, ", xzr, [sp, #-16]!"), concat!("mvn ", $register, ", x0"),
                "bl {}", concat!("ldr ", $register, ", [sp], #16"),
                sym yields, in("x0") hidden.0, clobber_abi("C"),
            );
        }
    }) as fn(Hidden))),*]};
}

extern "C" fn yields() {
    gmp::yield_now();
}

#[test]
fn an_address_in_each_saved_register() {
    #[cfg(target_arch = "x86_64")]
    let places = in_register!("rbx", "rbp", "r12", "r13", "r14", "r15");
    #[cfg(target_arch = "aarch64")]
    let places = in_register!("x19", "x20", "x21", "x22", "x23", "x24", "x25", "x26", "x27", "x28");
    for (register, place) in places {
        shuffled(4, |_| {
            while gmp::stats().held_back < 20 {
                // Nothing switches between finding the address and putting it in the register.
                let home = thread();
                place(hide(&in_executable));
                assert_eq!(thread(), home, "moved with the address in {register}");
            }
        });
    }
}

#[test]
fn an_address_outside_inside_and_between_segments() {
    fn segment(wait: &mut dyn FnMut() -> bool, bytes: usize) -> bool {
        gmp::grow(bytes, wait)
    }
    let (first, second) = (16 << 20, 64 << 20);
    keeps_home(in_executable, |hidden| on_stack(hidden, &mut || segment(&mut moves, first)));
    keeps_home(in_executable, |hidden| segment(&mut || in_a_frame(hidden), first));
    keeps_home(in_executable, |hidden| {
        segment(&mut || on_stack(hidden, &mut || segment(&mut moves, second)), first)
    });
}

/// Runs `wait` below `megabytes` of live frames.
#[inline(never)]
fn below(megabytes: usize, wait: &mut dyn FnMut() -> bool) -> bool {
    let mut frame = [0u8; 1 << 20];
    black_box(&mut frame);
    let moved = if megabytes == 1 { wait() } else { below(megabytes - 1, wait) };
    black_box(&frame);
    moved
}

/// Each also shows that a deep goroutine without an address leaves a thread that is stuck.
#[test]
fn an_address_anywhere_in_megabytes_of_frames() {
    keeps_home(in_executable, |hidden| on_stack(hidden, &mut || below(3, &mut moves)));
    keeps_home(in_executable, |hidden| below(2, &mut || on_stack(hidden, &mut || below(1, &mut moves))));
}

#[test]
fn a_goroutine_moves_again_once_the_address_is_gone() {
    run(1, || {
        assert!(!in_a_frame(hide(&in_executable)));
        assert!(moves());
    });
}

#[test]
fn another_threads_address_holds_nobody_back() {
    let ours = hide(&in_executable);
    assert!(run(1, || in_a_frame(ours)));
}

/// Two wakers that are pinned to different threads take turns, and each wake-up invites a move.
#[test]
fn deep_goroutines_move_but_rarely() {
    const WAKEUPS: u64 = 2000;
    let moves_among_wakeups = |megabytes: usize| {
        let (ball, caught) = gmp::chan::bounded(0);
        let [(first, first_turn), (second, second_turn)] = [0, 1].map(|_| gmp::chan::bounded(1));
        let pitch = |turn: gmp::chan::Receiver<()>| turn.iter().for_each(|()| ball.send(()).unwrap());
        let mut moves = 0;
        let mut catch = || {
            for turn in [&first, &second].into_iter().cycle().take(WAKEUPS as usize) {
                let before = thread();
                turn.send(()).unwrap();
                caught.recv().unwrap();
                moves += u64::from(thread() != before);
            }
            first.close();
            second.close();
            true
        };
        run(1, || {
            gmp::scope(|scope| {
                gmp::pinned(|| {
                    let (home, (started, start)) = (thread(), std::sync::mpsc::channel());
                    scope.spawn(move || {
                        gmp::pinned(|| {
                            assert_ne!(thread(), home);
                            started.send(()).unwrap();
                            pitch(second_turn);
                        })
                    });
                    gmp::blocking(|| {
                        start.recv().unwrap();
                        scope.spawn(|| if megabytes == 0 { catch() } else { below(megabytes, &mut catch) });
                    });
                    pitch(first_turn);
                })
            })
        });
        moves
    };
    let (shallow, deep) = (moves_among_wakeups(0), moves_among_wakeups(2));
    assert!(shallow > WAKEUPS / 4 && deep > 0 && deep < shallow / 4, "{shallow} and {deep} moves");
}
