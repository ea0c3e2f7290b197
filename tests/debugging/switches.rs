use crate::support::{eventually, in_child, passes_in_child, runtime};
use crate::util::{Leash, Scratch, group_once, named, select};
use gmp::Runtime;
use serde_json::Value;
use std::io::{BufRead, BufReader, PipeReader};
use std::os::fd::AsRawFd;
use std::time::Duration;

/// Lets a child process read its own stderr, until a panic needs it back.
fn capture_stderr() -> impl Iterator<Item = String> {
    let (reader, writer): (PipeReader, _) = std::io::pipe().unwrap();
    // SAFETY: calls without pointers, on open descriptors.
    let original = unsafe { (libc::dup(2), libc::dup2(writer.as_raw_fd(), 2)).0 };
    let hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        // SAFETY: as above.
        unsafe { libc::dup2(original, 2) };
        hook(panic);
    }));
    BufReader::new(reader).lines().map(Result::unwrap)
}

fn raise(signal: i32) {
    // SAFETY: a call without pointers, aimed at this process.
    unsafe { libc::kill(libc::getpid(), signal) };
}

#[test]
fn schedtrace_prints_the_counters_while_the_runtime_lives() {
    passes_in_child(&[("GMP_DEBUG", "schedtrace=5")], || {
        let mut lines = capture_stderr();
        let runtime = runtime(3);
        (0..7).for_each(|_| _ = runtime.spawn(gmp::park));
        let line = lines.find(|line| line.contains(" goroutines=7 ") && line.contains(" idle=3 ")).unwrap();
        assert!(
            line.starts_with("SCHED ") && line.contains(" procs=3 ") && line.ends_with(" [0 0 0]"),
            "{line}"
        );
        drop(runtime);
        #[cfg(target_os = "linux")]
        eventually("its thread ends", || {
            let mut threads = std::fs::read_dir("/proc/self/task").unwrap().flatten();
            !threads.any(|task| {
                std::fs::read(task.path().join("comm")).is_ok_and(|name| name.starts_with(b"gmp-"))
            })
        });
    });
}

#[test]
fn sigquit_prints_a_dump_of_a_stuck_runtime_and_goes_on() {
    passes_in_child(&[("GMP_DEBUG", "sigquit=dump")], || {
        let mut lines = capture_stderr();
        let (runtime, leash) =
            (Runtime::builder().procs(1).max_threads(1).build().unwrap(), Leash::default());
        runtime.run(|| {
            named("dozer", gmp::park);
            group_once("dozer", "[park");
        });
        let spinner = runtime.spawn(leash.spinner());
        eventually("it spins", || runtime.dump().to_string().contains("[running"));
        for _ in 0..2 {
            raise(libc::SIGQUIT);
            assert!(lines.any(|line| line == "gmp: SIGQUIT"));
            assert!(lines.any(|line| line.contains("\"dozer\" [park")));
        }
        drop(leash);
        spinner.join().unwrap();
    });
}

#[test]
fn a_trace_covers_every_runtime_and_is_complete_at_exit() {
    let file = Scratch::new("exit");
    passes_in_child(&[("GMP_DEBUG", &format!("trace={}", file.0.display()))], || {
        runtime(1).run(|| named("on its own", || ()).join()).unwrap();
        named("by default", || ()).join().unwrap();
    });
    let events = file.events();
    assert_ne!(select(&events, "X", "on its own")[0]["pid"], select(&events, "X", "by default")[0]["pid"]);
}

#[test]
fn a_killed_process_leaves_a_trace_that_opens() {
    let file = Scratch::new("kill");
    let output = in_child(&[("GMP_DEBUG", &format!("trace={}", file.0.display()))], || {
        let (path, leash) = (std::env::var("GMP_DEBUG").unwrap().replace("trace=", ""), Leash::default());
        named("hog", leash.spinner());
        named("ticker", || {
            loop {
                gmp::sleep(Duration::from_micros(200))
            }
        });
        eventually("both are in the file", || {
            let text = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
            text.contains("\"hog\"") && text.matches("\"ticker\"").count() > 100
        });
        raise(libc::SIGKILL);
    });
    assert!(!output.status.success() && output.stderr.is_empty(), "{output:?}");
    let text = std::fs::read_to_string(&file.0).unwrap();
    // Wherever the kernel may cut a write short, all that is missing is the bracket.
    for end in (4096..text.len()).step_by(4096).take(20).chain([text.len()]) {
        let events = format!("{}]", text[..end].trim_end().trim_end_matches(']'));
        let events: Vec<Value> = serde_json::from_str(&events).unwrap();
        assert!(end < text.len() || select(&events, "X", "ticker").len() >= 100);
    }
}

#[test]
fn a_trace_that_cannot_be_created_is_an_error_that_names_the_setting() {
    passes_in_child(&[("GMP_DEBUG", "trace=/no/such/folder/trace.json")], || {
        let error = Runtime::builder().build().unwrap_err().to_string();
        assert!(error.contains("GMP_DEBUG") && error.contains("/no/such/folder"), "{error}");
    });
}

#[test]
#[cfg(target_os = "linux")]
fn a_trace_that_cannot_be_written_is_reported_and_the_program_goes_on() {
    let output = passes_in_child(&[("GMP_DEBUG", "trace=/dev/full")], || gmp::spawn(|| ()).join().unwrap());
    assert_eq!(String::from_utf8_lossy(&output.stderr).matches("gmp: cannot write the trace").count(), 1);
}
