//! What interception costs.
//!
//! ```text
//! cargo bench --bench intercept [-- lines-50 | lines-2000 | udp | file | echo | calls]
//! ```
//!
//! The first four are whole programs, timed on real threads and on goroutines. `echo` is the CPU time of a server,
//! in a process of its own, for each message of 64 bytes. `calls` is what gmp's definition of a function adds to
//! glibc's. The exit status is 1 if a target is missed.

#[path = "intercept/programs.rs"]
mod programs;

gmp::intercept!();

use gmp::Runtime;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

/// Tells a child process which server it is.
const SERVER: &str = "GMP_INTERCEPT_SERVER";
const SERVERS: [&str; 3] = ["gmp::net", "std::net", "threads"];
const CONNECTIONS: usize = 400;
const MESSAGES: usize = 100;
const RUNS: usize = 5;

fn main() -> ExitCode {
    if let Ok(kind) = std::env::var(SERVER) {
        serve(&kind);
        return ExitCode::SUCCESS;
    }
    if let Ok(program) = std::env::var(programs::PROGRAM) {
        programs::run(&program);
        return ExitCode::SUCCESS;
    }
    let cases = [&programs::TARGETS.map(|(program, _)| program)[..], &["echo", "calls"]].concat();
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    if let Some(unknown) = names.iter().find(|name| !cases.contains(&name.as_str())) {
        eprintln!("intercept: there is no case {unknown:?}; choose among {cases:?}");
        return ExitCode::from(2);
    }
    // `cargo test --all-targets` runs this program too, without the flag.
    if names.is_empty() && !flags.iter().any(|flag| flag == "--bench") {
        println!("intercept: nothing measured; use `cargo bench --bench intercept`, or name a case");
        return ExitCode::SUCCESS;
    }
    let runtime = Runtime::builder().virtual_threads(true).build().unwrap();
    let state = runtime.run(|| gmp::stats().interception);
    if state != gmp::Interception::On {
        eprintln!("intercept: nothing measured, since interception is {state:?}");
        return ExitCode::from(2);
    }
    let is_chosen = |case| names.is_empty() || names.iter().any(|name| name == case);
    let mut met = true;
    for (program, target) in programs::TARGETS {
        met &= !is_chosen(program) || programs::compare(program, target);
    }
    met &= !is_chosen("echo") || compare_servers();
    met &= !is_chosen("calls") || calls::compare(&runtime);
    ExitCode::from(u8::from(!met))
}

fn verdict(is_met: bool) -> &'static str {
    if is_met { "met" } else { "MISSED" }
}

fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes that `timespec`.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

fn echo(mut stream: impl Read + Write) {
    let mut buffer = [0; 1024];
    while let Ok(length @ 1..) = stream.read(&mut buffer) {
        stream.write_all(&buffer[..length]).unwrap();
    }
}

/// Prints its address, and then its CPU time for each line of input. Both of gmp's servers use virtual threads.
fn serve(kind: &str) {
    let listener = gmp::net::TcpListener::bind("127.0.0.1:0").unwrap();
    println!("{}", listener.local_addr().unwrap());
    let runtime = (kind != "threads").then(|| Runtime::builder().virtual_threads(true).build().unwrap());
    let as_std = |listener| {
        let listener = std::net::TcpListener::from(std::os::fd::OwnedFd::from(listener));
        listener.set_nonblocking(false).unwrap();
        std::iter::repeat_with(move || listener.accept().unwrap().0)
    };
    match &runtime {
        Some(runtime) if kind == "gmp::net" => drop(runtime.spawn(move || {
            listener.incoming().map(Result::unwrap).for_each(|stream| drop(gmp::spawn(|| echo(stream))));
        })),
        Some(runtime) => {
            drop(
                runtime.spawn(move || as_std(listener).for_each(|stream| drop(gmp::spawn(|| echo(stream))))),
            );
        }
        None => drop(std::thread::spawn(move || {
            as_std(listener).for_each(|stream| drop(std::thread::spawn(|| echo(stream))));
        })),
    }
    for _ in std::io::stdin().lines() {
        println!("{}", cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).as_nanos());
    }
}

/// Nanoseconds of the server's CPU time for each message.
fn measure_server(kind: &str) -> f64 {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut server = command.env(SERVER, kind).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    let mut lines = BufReader::new(output).lines().map(Result::unwrap);
    let address: SocketAddr = lines.next().unwrap().parse().unwrap();
    let mut spent = || {
        input.write_all(b"\n").unwrap();
        lines.next().unwrap().parse::<f64>().unwrap()
    };
    let clients = Runtime::builder().procs(gmp::procs().div_ceil(2)).virtual_threads(false).build().unwrap();
    let connect = |_| gmp::net::TcpStream::connect(address).unwrap();
    let streams: Vec<_> = clients.run(|| (0..CONNECTIONS).map(connect).collect());
    let exchange = |mut stream: &gmp::net::TcpStream, count| {
        for number in 0..count {
            let mut answer = [0; 64];
            stream.write_all(&[number as u8; 64]).and_then(|()| stream.read_exact(&mut answer)).unwrap();
            assert_eq!(answer, [number as u8; 64]);
        }
    };
    let load = |count| {
        clients.run(|| {
            gmp::scope(|scope| {
                for stream in &streams {
                    scope.spawn(move || exchange(stream, count));
                }
            });
        });
    };
    load(MESSAGES / 10);
    let before = spent();
    load(MESSAGES);
    let each = (spent() - before) / (CONNECTIONS * MESSAGES) as f64;
    drop(input);
    assert!(server.wait().unwrap().success());
    each
}

fn compare_servers() -> bool {
    println!("echo: {CONNECTIONS} connections; the server's CPU time for a message, median of {RUNS} runs");
    let runs: [_; RUNS] = std::array::from_fn(|_| SERVERS.map(measure_server));
    let [native, intercepted, threads] = [0, 1, 2].map(|server| {
        let mut all = runs.map(|run| run[server]);
        all.sort_by(f64::total_cmp);
        println!("  {:9} {:6.0} ns ({:.0} to {:.0})", SERVERS[server], all[RUNS / 2], all[0], all[RUNS - 1]);
        all[RUNS / 2]
    });
    let (to_native, to_threads) = (intercepted / native, intercepted / threads);
    let most = programs::TO_NATIVE;
    println!("  std::net against gmp::net: {to_native:.2}; at most {most}: {}", verdict(to_native <= most));
    println!("  std::net against threads:  {to_threads:.2}; below 1: {}", verdict(to_threads < 1.0));
    to_native <= most && to_threads < 1.0
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
mod calls {
    pub fn compare(_: &gmp::Runtime) -> bool {
        unreachable!("interception is never on here")
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod calls {
    use libc::{c_int, c_long, c_void};
    use std::ffi::CStr;
    use std::os::fd::AsRawFd;
    use std::time::Instant;

    const MOST_ADDED: f64 = 10.0;

    type Read = unsafe extern "C" fn(c_int, *mut c_void, usize) -> isize;
    type Syscall = unsafe extern "C" fn(c_long, ...) -> c_long;

    /// glibc's definition and the program's.
    ///
    /// # Safety
    /// `F` is the function's type.
    unsafe fn both<F: Copy>(name: &CStr) -> [F; 2] {
        // SAFETY: the caller's promise.
        let find = |handle| unsafe { libc::dlsym(handle, name.as_ptr()) };
        let addresses = [libc::RTLD_NEXT, libc::RTLD_DEFAULT].map(find);
        assert_ne!(addresses[0], addresses[1]);
        // SAFETY: as above.
        addresses.map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Alternates short batches of the two, and returns the nanoseconds that the second adds, at the best of each.
    fn added<F: Copy>(
        what: &str,
        functions: [F; 2],
        mut prepare: impl FnMut(),
        mut call: impl FnMut(F),
    ) -> f64 {
        const BATCH: u32 = 200;
        let mut best = [f64::MAX; 2];
        for turn in 0..4000 {
            prepare();
            let began = Instant::now();
            (0..BATCH).for_each(|_| call(functions[turn % 2]));
            best[turn % 2] = best[turn % 2].min((began.elapsed() / BATCH).as_nanos() as f64);
        }
        println!("  {what:42} {:4.0} ns {:+4.0}", best[0], best[1] - best[0]);
        best[1] - best[0]
    }

    fn cached_read(what: &str) -> f64 {
        let (file, mut buffer) = (std::fs::File::open(std::env::current_exe().unwrap()).unwrap(), [0u8; 512]);
        let rewind = || std::io::Seek::rewind(&mut &file).unwrap();
        // SAFETY: that is its type, and the buffer has that size.
        unsafe {
            added(what, both::<Read>(c"read"), rewind, |read| {
                assert_eq!(read(file.as_raw_fd(), buffer.as_mut_ptr().cast(), 512), 512);
            })
        }
    }

    fn futex(what: &str, operation: c_int) -> f64 {
        let (word, operation) = (0u32, operation | libc::FUTEX_PRIVATE_FLAG);
        // SAFETY: that is its type. The word is not 1, so a wait ends at once.
        unsafe {
            added(
                what,
                both::<Syscall>(c"syscall"),
                || {},
                |syscall| {
                    syscall(libc::SYS_futex, &raw const word, operation, 1, 0usize);
                },
            )
        }
    }

    pub fn compare(runtime: &gmp::Runtime) -> bool {
        println!("calls: glibc's time, and what gmp adds");
        let on_threads = [
            cached_read("plain thread, read from the page cache"),
            futex("plain thread, futex wake", libc::FUTEX_WAKE),
            futex("plain thread, futex wait", libc::FUTEX_WAIT),
        ];
        runtime.run(|| cached_read("virtual thread, read from the page cache"));
        let is_met = on_threads.iter().all(|&added| added <= MOST_ADDED);
        println!("  a plain thread's call gains at most {MOST_ADDED} ns: {}", super::verdict(is_met));
        is_met
    }
}
