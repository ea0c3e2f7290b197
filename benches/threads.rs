//! Programs that use only std and libc, as goroutines against real threads.
//!
//! ```text
//! cargo bench --bench threads [-- NAME..]
//! ```
//!
//! Each program runs in three forms, each in a process of its own: on real threads, unchanged with
//! `intercept_threads`, and with `gmp::spawn` in place of `std::thread::spawn`. A figure is the median wall time, as a
//! multiple of the real threads'. The exit status is 1 if a target is missed. The benchmark `intercept` has the
//! programs with sockets and files.

gmp::intercept!();

use std::cell::UnsafeCell;
use std::process::{Command, ExitCode};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Instant;

/// Tells a child process its program and its form.
const CHILD: &str = "GMP_THREADS_BENCH";
const RUNS: usize = 5;

type Program = fn(Form);

/// Each with the most that it may take of the real threads' time.
const PROGRAMS: [(&str, f64, Program); 4] = [
    ("spawn", 0.1, spawn_and_join),
    ("mpsc", 0.2, messages),
    ("barrier", 0.2, barrier),
    ("condvar", 0.2, pass_a_turn),
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Threads,
    Attribute,
    Ported,
}

enum Handle {
    Std(std::thread::JoinHandle<()>),
    Gmp(gmp::JoinHandle<()>),
}

impl Form {
    const ALL: [Self; 3] = [Self::Threads, Self::Attribute, Self::Ported];

    fn spawn(self, work: impl FnOnce() + Send + 'static) -> Handle {
        if self == Self::Ported {
            Handle::Gmp(gmp::spawn(work))
        } else {
            Handle::Std(std::thread::spawn(work))
        }
    }

    /// Runs `work` for each item at once.
    fn each<T: Send + 'static>(
        self,
        items: impl IntoIterator<Item = T>,
        work: impl Fn(T) + Clone + Send + 'static,
    ) {
        let start = |item| {
            let work = work.clone();
            self.spawn(move || work(item))
        };
        items.into_iter().map(start).collect::<Vec<_>>().into_iter().for_each(Handle::join);
    }
}

impl Handle {
    fn join(self) {
        match self {
            Self::Std(handle) => handle.join().unwrap(),
            Self::Gmp(handle) => handle.join().unwrap(),
        }
    }
}

fn spawn_and_join(form: Form) {
    (0..10_000).for_each(|number| form.spawn(move || _ = std::hint::black_box(number)).join());
}

/// A number goes round a ring.
fn messages(form: Form) {
    const RING: usize = 16;
    let (mut senders, receivers): (Vec<_>, Vec<_>) = (0..RING).map(|_| mpsc::channel()).unzip();
    senders[0].send(0).unwrap();
    senders.rotate_left(1);
    form.each(receivers.into_iter().zip(senders).enumerate(), |(place, (from, to))| {
        for lap in 0..4000 {
            assert_eq!(from.recv(), Ok(lap * RING + place));
            _ = to.send(lap * RING + place + 1); // the last one has no receiver
        }
    });
}

fn barrier(form: Form) {
    let barrier = Arc::new(Barrier::new(64));
    form.each(0..64, move |_| (0..2000).for_each(|_| _ = barrier.wait()));
}

fn pass_a_turn(form: Form) {
    const RING: usize = 16;
    struct Shared {
        mutex: UnsafeCell<libc::pthread_mutex_t>,
        condvars: [UnsafeCell<libc::pthread_cond_t>; RING],
        turn: UnsafeCell<usize>,
    }
    // SAFETY: the mutex guards the turn.
    unsafe impl Sync for Shared {}
    static SHARED: Shared = Shared {
        mutex: UnsafeCell::new(libc::PTHREAD_MUTEX_INITIALIZER),
        condvars: [const { UnsafeCell::new(libc::PTHREAD_COND_INITIALIZER) }; RING],
        turn: UnsafeCell::new(0),
    };
    form.each(0..RING, |place| {
        for _ in 0..4000 {
            // SAFETY: the objects are initialised, and the turn is used under the mutex.
            unsafe {
                libc::pthread_mutex_lock(SHARED.mutex.get());
                while *SHARED.turn.get() % RING != place {
                    libc::pthread_cond_wait(SHARED.condvars[place].get(), SHARED.mutex.get());
                }
                *SHARED.turn.get() += 1;
                libc::pthread_mutex_unlock(SHARED.mutex.get());
                libc::pthread_cond_signal(SHARED.condvars[(place + 1) % RING].get());
            }
        }
    });
}

/// Prints the program's time in seconds.
fn run_child(program: Program, form: Form) {
    let timed = move || {
        let began = Instant::now();
        program(form);
        println!("{}", began.elapsed().as_secs_f64());
    };
    match form {
        Form::Threads => timed(),
        _ => gmp::Runtime::builder().intercept_threads(form == Form::Attribute).build().unwrap().run(timed),
    }
}

fn measure(name: &str, form: Form) -> f64 {
    let output = Command::new(std::env::current_exe().unwrap())
        .env(CHILD, format!("{name} {form:?}"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{name}, {form:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().parse().unwrap()
}

/// Returns whether both forms meet the target.
fn compare(name: &str, target: f64) -> bool {
    let runs: [_; RUNS] = std::array::from_fn(|_| Form::ALL.map(|form| measure(name, form)));
    let [threads, attribute, ported] = [0, 1, 2].map(|form| {
        let mut times = runs.map(|run| run[form]);
        times.sort_by(f64::total_cmp);
        times[RUNS / 2]
    });
    let ratios = [attribute / threads, ported / threads];
    let [attribute, ported] =
        ratios.map(|ratio| format!("{ratio:.3} {}", if ratio <= target { "met" } else { "MISSED" }));
    println!("{name:11} {:7.0} ms  {attribute:15} {ported:15} {target}", threads * 1e3);
    ratios.iter().all(|&ratio| ratio <= target)
}

fn main() -> ExitCode {
    if let Ok(order) = std::env::var(CHILD) {
        let mut all = PROGRAMS.iter().flat_map(|program| Form::ALL.map(|form| (program, form)));
        let (program, form) = all.find(|(program, form)| order == format!("{} {form:?}", program.0)).unwrap();
        run_child(program.2, form);
        return ExitCode::SUCCESS;
    }
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let known = PROGRAMS.map(|program| program.0);
    if let Some(unknown) = names.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("threads: there is no program {unknown:?}; choose among {}", known.join(", "));
        return ExitCode::from(2);
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if names.is_empty() && !flags.iter().any(|flag| flag == "--bench") {
        println!("threads: nothing measured; use `cargo bench --bench threads`, or name a program");
        return ExitCode::SUCCESS;
    }
    let state = gmp::Runtime::builder().build().unwrap().run(|| gmp::stats().interception);
    if state != gmp::Interception::On {
        eprintln!("threads: nothing measured, since interception is {state:?}");
        return ExitCode::from(2);
    }
    println!("{:11} {:>10}  {:15} {:15} target", "program", "threads", "attribute only", "gmp::spawn");
    let chosen =
        PROGRAMS.iter().filter(|program| names.is_empty() || names.iter().any(|name| name == program.0));
    let misses = chosen.filter(|(name, target, _)| !compare(name, *target)).count();
    ExitCode::from(u8::from(misses > 0))
}
