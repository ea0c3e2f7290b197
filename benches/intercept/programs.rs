//! Whole programs that use only std, on real threads and on goroutines, and the same on `gmp::net`.
//!
//! Each run is a process of its own. It holds both ends of every connection, and times only the exchange.

use super::{cpu_time, verdict};
use std::io::{BufRead, BufReader, Write};
use std::process::Command;
use std::time::{Duration, Instant};

/// Tells a child process its program and its variant, as in `udp threads`.
pub const PROGRAM: &str = "GMP_INTERCEPT_PROGRAM";

/// Each with the most wall time that it may take intercepted, as a multiple of real threads'.
pub const TARGETS: [(&str, f64); 4] = [("lines-50", 0.85), ("lines-2000", 0.75), ("udp", 0.9), ("file", 1.1)];
/// The most that an intercepted socket may cost, as a multiple of one of `gmp::net`.
pub const TO_NATIVE: f64 = 1.1;

/// Real threads; the same program with `intercept_threads`; with `gmp::spawn`; and with `gmp::net` too.
const VARIANTS: [&str; 4] = ["threads", "attribute", "gmp::spawn", "gmp::net"];
const RUNS: usize = 5;
const ROUND_TRIPS: usize = 100_000;
const FILE_READS: usize = 320_000;
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(60));

/// What one thread of a program does.
type Job = Box<dyn FnOnce() + Send>;

/// Defines the programs that have sockets, on the types of `$net`.
macro_rules! socket_programs {
    ($name:ident, $($net:ident)::+) => {
        mod $name {
            use super::*;
            use $($net)::+::{TcpListener, TcpStream, UdpSocket};

            /// A client sends a line, and the server sends it back in capitals.
            pub fn lines(connections: usize) -> Vec<Job> {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let connect = |_| -> [Job; 2] {
                    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                    let server = listener.accept().unwrap().0;
                    for end in [&client, &server] {
                        end.set_nodelay(true).and_then(|()| end.set_read_timeout(TIMEOUT)).unwrap();
                    }
                    [Box::new(move || serve(&server)), Box::new(move || ask(&client, ROUND_TRIPS / connections))]
                };
                (0..connections).flat_map(connect).collect()
            }

            fn serve(mut stream: &TcpStream) {
                let (mut reader, mut line) = (BufReader::new(stream), String::new());
                while reader.read_line(&mut line).unwrap() > 0 {
                    line.make_ascii_uppercase();
                    stream.write_all(line.as_bytes()).unwrap();
                    line.clear();
                }
            }

            fn ask(mut stream: &TcpStream, count: usize) {
                let (mut reader, mut line) = (BufReader::new(stream), String::new());
                for _ in 0..count {
                    stream.write_all(b"get some key\n").and_then(|()| reader.read_line(&mut line)).unwrap();
                    assert_eq!(line, "GET SOME KEY\n");
                    line.clear();
                }
            }

            /// The two sockets of each pair send a datagram back and forth.
            pub fn udp(pairs: usize) -> Vec<Job> {
                let play = move |socket: UdpSocket, peer, begins: bool| -> Job {
                    socket.set_read_timeout(TIMEOUT).unwrap();
                    Box::new(move || {
                        for turn in 0..2 * ROUND_TRIPS / pairs {
                            let (expected, mut datagram) = ([turn as u8; 64], [0; 64]);
                            if (turn % 2 == 0) == begins {
                                socket.send_to(&expected, peer).unwrap();
                            } else {
                                assert_eq!((socket.recv_from(&mut datagram).unwrap(), datagram), ((64, peer), expected));
                            }
                        }
                    })
                };
                let pair = |_| {
                    let [first, second] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
                    let addresses = [&first, &second].map(|socket| socket.local_addr().unwrap());
                    [play(first, addresses[1], false), play(second, addresses[0], true)]
                };
                (0..pairs).flat_map(pair).collect()
            }
        }
    };
}

socket_programs!(on_std, std::net);
socket_programs!(on_gmp, gmp::net);

/// Each reader opens, measures, reads and closes the same small file, again and again.
fn file(readers: usize) -> Vec<Job> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let size = std::fs::read(path).unwrap().len();
    let read =
        move || (0..FILE_READS / readers).for_each(|_| assert_eq!(std::fs::read(path).unwrap().len(), size));
    (0..readers).map(|_| Box::new(read) as Job).collect()
}

fn jobs(program: &str, is_native: bool) -> Vec<Job> {
    let lines = if is_native { on_gmp::lines } else { on_std::lines };
    match program {
        "lines-50" => lines(50),
        "lines-2000" => lines(2000),
        "udp" if is_native => on_gmp::udp(50),
        "udp" => on_std::udp(50),
        _ => file(64),
    }
}

/// Runs the jobs, each started by `spawn`, and returns the wall time and the CPU time once all have begun.
fn time<H: FnOnce()>(jobs: Vec<Job>, spawn: impl Fn(Job) -> H) -> [Duration; 2] {
    let start = std::sync::Arc::new(std::sync::Barrier::new(jobs.len() + 1));
    let held_back = |job: Job| {
        let start = start.clone();
        spawn(Box::new(move || {
            start.wait();
            job();
        }))
    };
    let joins: Vec<H> = jobs.into_iter().map(held_back).collect();
    let (began, spent) = (Instant::now(), cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID));
    start.wait();
    joins.into_iter().for_each(|join| join());
    [began.elapsed(), cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID) - spent]
}

/// For the child process: prints the seconds of wall time and of CPU time.
pub fn run(program_and_variant: &str) {
    let (program, variant) = program_and_variant.split_once(' ').expect("a program and a variant");
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: they write and read that `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
    let with_std_spawn = || {
        time(jobs(program, false), |job| {
            let thread = std::thread::spawn(job);
            || thread.join().unwrap()
        })
    };
    let runtime = || gmp::Runtime::builder().intercept_threads(variant == "attribute").build().unwrap();
    let [wall, cpu] = match variant {
        "threads" => with_std_spawn(),
        "attribute" => runtime().run(with_std_spawn),
        _ => runtime().run(|| {
            time(jobs(program, variant == "gmp::net"), |job| {
                let goroutine = gmp::spawn(job);
                || goroutine.join().unwrap()
            })
        }),
    };
    println!("{} {}", wall.as_secs_f64(), cpu.as_secs_f64());
}

fn measure(program: &str, variant: &str) -> [f64; 2] {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command.env(PROGRAM, format!("{program} {variant}")).output().unwrap();
    assert!(output.status.success(), "{program} on {variant}: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    let (wall, cpu) = text.trim().split_once(' ').unwrap();
    [wall, cpu].map(|seconds| seconds.parse().unwrap())
}

/// Prints one program's figures, and returns whether it meets its targets.
pub fn compare(program: &str, target: f64) -> bool {
    println!("{program}: wall time and CPU time, median of {RUNS} runs");
    let variants = if program == "file" { &VARIANTS[..3] } else { &VARIANTS };
    let runs: [Vec<_>; RUNS] =
        std::array::from_fn(|_| variants.iter().map(|variant| measure(program, variant)).collect());
    let median_wall = |(index, variant): (usize, &&str)| {
        let [wall, cpu] = [0, 1].map(|clock| {
            let mut millis = runs.each_ref().map(|run| run[index][clock] * 1e3);
            millis.sort_by(f64::total_cmp);
            millis
        });
        let (least, median, most) = (wall[0], wall[RUNS / 2], wall[RUNS - 1]);
        println!("  {variant:11} {median:5.0} ms ({least:.0} to {most:.0}) {:5.0} ms", cpu[RUNS / 2]);
        median
    };
    let wall: Vec<f64> = variants.iter().enumerate().map(median_wall).collect();
    let against = |(own, other, most): (usize, usize, f64)| {
        let (ratio, own, other) = (wall[own] / wall.get(other)?, VARIANTS[own], VARIANTS[other]);
        println!("  {own:10} against {other:8} {ratio:.2}; at most {most}: {}", verdict(ratio <= most));
        Some(ratio <= most)
    };
    ![(1, 0, target), (2, 0, target), (2, 3, TO_NATIVE)].map(against).contains(&Some(false))
}
