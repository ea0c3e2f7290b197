//! A core file has the goroutines' frames, and not their reservations.

use crate::support::{in_child, runtime};
use crate::tools::*;
use crate::util::*;
use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;

const MARK: u64 = 0x6d61_726b_6564_2121;

/// Prints where on this stack a mark is, and calls `then` while it is there.
fn marked(then: impl FnOnce()) {
    let mark = black_box(MARK);
    println!("\nmark at {}", std::ptr::from_ref(black_box(&mark)).addr());
    then();
    black_box(&mark);
}

/// The word of the process's memory at `address`, if the core file has it.
fn word_at(core: &File, address: u64) -> Option<u64> {
    let read = |offset| {
        let mut bytes = [0; 8];
        core.read_exact_at(&mut bytes, offset).unwrap();
        u64::from_ne_bytes(bytes)
    };
    let (headers, count) = (read(32), read(56) & 0xffff);
    (0..count).map(|index| headers + index * 56).find_map(|header| {
        let (offset, start, len) = (read(header + 8), read(header + 16), read(header + 32));
        (start..start + len).contains(&address).then(|| read(offset + address - start))
    })
}

fn crash(how: &str) {
    // SAFETY: none; the crash is the point.
    unsafe {
        match how {
            "abort" => std::process::abort(),
            "fault" => _ = black_box(libc::strlen(black_box(std::ptr::null()))),
            _ => _ = libc::raise(libc::SIGQUIT),
        }
    }
}

#[test]
fn ten_thousand_goroutines_make_a_small_core_file_with_their_frames() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: a valid out-pointer.
    unsafe { libc::getrlimit(libc::RLIMIT_CORE, &mut limit) };
    let pattern = std::fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
    if !pattern.starts_with("core") || limit.rlim_max != libc::RLIM_INFINITY {
        return skip("core files do not go to the working directory");
    }
    if !is_native_with_stacks() {
        return;
    }
    for (how, signal, crowd) in
        [("abort", libc::SIGABRT, "10000"), ("fault", libc::SIGSEGV, "500"), ("quit", libc::SIGQUIT, "500")]
    {
        let scratch = std::env::var_os("HOW").is_none().then(Scratch::new);
        let directory = scratch.as_ref().map_or("", |scratch| scratch.0.to_str().unwrap());
        let output = in_child(
            &[("HOW", how), ("CROWD", crowd), ("DIRECTORY", directory), ("MALLOC_ARENA_MAX", "1")],
            || {
                let [how, crowd, directory] =
                    ["HOW", "CROWD", "DIRECTORY"].map(|name| std::env::var(name).unwrap());
                std::env::set_current_dir(directory).unwrap();
                set_limit(libc::RLIMIT_CORE, usize::MAX);
                // SAFETY: a call without pointers. A shell has its background jobs ignore this signal.
                unsafe { libc::signal(libc::SIGQUIT, libc::SIG_DFL) };
                let (runtime, arrived) = (runtime(2), Count::default());
                let _crowd = parked(&runtime, crowd.parse().unwrap());
                let (first, second) = (arrived.clone(), arrived.clone());
                runtime.spawn(move || descend(MIB / 2, || marked(|| (first.bump(), gmp::park()).1)));
                runtime.spawn(move || descend(MIB, || marked(|| (second.bump(), Gate::default().block()).1)));
                arrived.reaches(2);
                gmp::sleep(50 * MS);
                runtime.run(|| descend(MIB, || marked(|| gmp::grow(16 * MIB, || marked(|| crash(&how))))));
            },
        );
        assert_killed_by(&output, signal);
        let core = File::open(std::fs::read_dir(directory).unwrap().next().unwrap().unwrap().path()).unwrap();
        let len = core.metadata().unwrap().len() as usize;
        assert!(len < 500 * MIB, "{how}: {} MiB", len / MIB);
        let printed = String::from_utf8(output.stdout).unwrap();
        let marks = printed.lines().filter_map(|line| line.strip_prefix("mark at ")?.parse().ok());
        assert_eq!(
            marks.map(|address| word_at(&core, address)).collect::<Vec<_>>(),
            [Some(MARK); 4],
            "{how}"
        );
    }
}
