//! Builds the files in `project/` as a user's package with `cargo`, and checks what its tests and programs print.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

const GMP: &str = env!("CARGO_MANIFEST_DIR");
const FAILURES: &str = include_str!("project/failures.rs");
const MISUSE: &str = include_str!("project/misuse.txt");

/// The same for every profile of this suite, so that it is built once.
static PACKAGE: LazyLock<PathBuf> = LazyLock::new(|| {
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("user-project");
    let target = |kind, name, file| {
        format!("[[{kind}]]\nname = \"{name}\"\npath = '{GMP}/tests/testing/project/{file}'\n")
    };
    let manifest = [
        "[workspace]\n[package]\nname = \"user\"\nedition = \"2024\"\n[profile.dev]\ndebug = \"line-tables-only\"\n".into(),
        format!("[dependencies]\ngmp = {{ path = '{GMP}' }}\n"),
        target("test", "failures", "failures.rs"),
        target("bin", "program", "program.rs"),
        target("bin", "never", "never.rs"),
        target("example", "misuse", "misuse.txt"),
    ];
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("Cargo.toml"), manifest.concat()).unwrap();
    fs::copy(Path::new(GMP).join("Cargo.lock"), package.join("Cargo.lock")).unwrap();
    package
});

/// The executable of `project/failures.rs`. Building it builds the programs too.
static TESTS: LazyLock<PathBuf> = LazyLock::new(|| {
    let built =
        cargo("test").args(["--test=failures", "--no-run", "--message-format=json"]).output().unwrap();
    let messages = String::from_utf8_lossy(&built.stdout);
    assert!(built.status.success(), "{}", text(&built));
    let messages = messages.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let mut tests = messages.filter(|message| message["target"]["name"] == "failures");
    tests.find_map(|message| Some(message["executable"].as_str()?.into())).unwrap()
});

/// A command that has none of this suite's own settings, and cannot hang.
fn command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new("timeout");
    command
        .arg("--signal=KILL")
        .arg((5 * crate::support::patience().as_secs()).to_string())
        .arg(program.as_ref());
    let is_setting = |name: &String| {
        ["GMP_", "RUST_", "RUSTFLAGS", "CARGO_BUILD_TARGET", "NEXTEST"].iter().any(|it| name.starts_with(it))
    };
    env::vars().map(|(name, _)| name).filter(is_setting).for_each(|name| _ = command.env_remove(name));
    command
}

fn cargo(subcommand: &str) -> Command {
    let mut cargo = command(env!("CARGO"));
    cargo
        .arg(subcommand)
        .env("CARGO_NET_OFFLINE", "true")
        .current_dir(&*PACKAGE)
        .env("CARGO_TARGET_DIR", PACKAGE.join("target"));
    cargo
}

fn text(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr[..]].concat()).into()
}

fn cargo_test(arguments: &[&str]) -> String {
    LazyLock::force(&TESTS);
    text(&cargo("test").args(["--test=failures", "--"]).args(arguments).output().unwrap())
}

/// Runs one test in a process of its own with no capture, as nextest does.
fn alone(test: &str, variables: &[(&str, &str)]) -> String {
    text(
        &command(&*TESTS)
            .args([test, "--exact", "--nocapture"])
            .envs(variables.iter().copied())
            .output()
            .unwrap(),
    )
}

/// What the harness shows for a failed test.
fn section<'a>(output: &'a str, test: &str) -> &'a str {
    let (_, rest) =
        output.split_once(&format!("---- {test} stdout ----")).unwrap_or_else(|| panic!("{test}: {output}"));
    rest.split("\n---- ").next().unwrap().split("\nfailures:").next().unwrap()
}

/// The place of the line that ends in this comment.
fn line(comment: &str) -> String {
    format!(
        "failures.rs:{}:",
        1 + FAILURES.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap()
    )
}

#[track_caller]
fn shows(output: &str, parts: &[&str]) {
    parts.iter().for_each(|part| assert!(output.contains(part), "{part:?} is not in:\n{output}"));
}

#[test]
fn side_by_side_each_test_fails_for_its_own_reason_and_says_where() {
    let output = cargo_test(&["passes::", "fails::", "slowly::", "--test-threads=32"]);
    shows(&output, &["9 passed; 14 failed; 1 ignored"]);
    let expected: [(&str, &[&str]); 14] = [
        ("fails::by_an_error", &["Error: \"no such file\""]),
        (
            "fails::by_a_panic",
            &["to stdout\n", "to stderr\n", "from a thread", "from a locked thread", "in the body"],
        ),
        ("fails::by_a_joined_panic", &["in the worker", &line("joined")]),
        ("fails::by_an_unjoined_panic", &["nobody has joined", "in the background", &line("unjoined")]),
        ("fails::by_a_deadlock", &["deadlock: ", "[chan send", "[join", &line("deadlock")]),
        ("fails::by_a_deadlock_of_std_locks", &["deadlock: ", &line("std deadlock")]),
        (
            "fails::by_a_deadlock_after_a_panic",
            &["nobody has joined", "before the wake-up", "and then deadlock"],
        ),
        ("fails::by_a_panic_in_a_forgotten_group", &["nobody has joined", "panicked: in a group"]),
        (
            "fails::by_a_panic_that_is_still_unwinding",
            &["nobody has joined", "waits as it unwinds", "half way"],
        ),
        ("fails::by_a_cycle_of_locks_beside_a_server", &["deadlock: ", "each other's locks"]),
        ("fails::by_a_leak", &["leaked", "\"night watch\" [park", &line("leak")]),
        ("fails::by_a_bad_setting", &["procs cannot be \"0\""]),
        ("fails::by_holding_the_clock", &["fake time", "does not intercept"]),
        ("slowly::by_a_heartbeat", &["leaked", "not finished in 5s", &line("heartbeat")]),
    ];
    expected.iter().for_each(|(test, parts)| shows(section(&output, test), parts));
    assert!(!output.contains("unseen") && output.matches("to stdout").count() == 1, "{output}");
}

#[test]
fn alone_and_without_capture_they_say_the_same() {
    for variables in [&[][..], &[("GMP_DEBUG", "real_threads")]] {
        shows(
            &alone("fails::by_a_panic", variables),
            &["to stdout\n", "to stderr\n", "in the body", "1 failed"],
        );
        shows(
            &alone("fails::by_a_deadlock", variables),
            &["nothing can wake", &line("deadlock"), "1 failed"],
        );
        shows(&alone("fails::by_a_deadlock_of_std_locks", variables), &["nothing can wake", "1 failed"]);
        shows(&alone("fails::by_a_leak", variables), &["nothing can wake", "night watch", "1 failed"]);
        shows(&alone("fails::by_an_unjoined_panic", variables), &["nobody has joined", "1 failed"]);
        shows(&alone("passes::once_a_thread_answers", variables), &["1 passed"]);
    }
}

#[test]
fn a_test_that_cannot_be_proved_stuck_fails_at_the_limit() {
    let limit = [("GMP_STALL_LIMIT", "1")];
    shows(&alone("stuck::on_a_socket", &limit), &["stuck: every goroutine", "GMP_STALL_LIMIT", "1 failed"]);
    shows(&alone("stuck::beside_a_ticker", &limit), &["stuck: one wait", "of fake time", "1 failed"]);
}

#[test]
fn nextest_shows_the_same() {
    if !cargo("nextest").arg("--version").output().unwrap().status.success() {
        return crate::support::skip("cargo-nextest is not installed");
    }
    LazyLock::force(&TESTS);
    let arguments =
        ["run", "--test=failures", "--no-fail-fast", "--color=never", "-j4", "passes::", "fails::"];
    let output = text(&cargo("nextest").args(arguments).output().unwrap());
    shows(
        &output,
        &["9 passed", "13 failed", "to stdout\n", "in the worker", "night watch", &line("deadlock")],
    );
    assert!(!output.contains("unseen"), "{output}");
}

#[test]
fn captured_output_is_not_lost_in_an_abort() {
    let abort = format!("ulimit -c 0; exec '{}' aborts --exact", TESTS.display());
    shows(&text(&command("sh").args(["-c", &abort]).output().unwrap()), &["last words"]);
}

#[test]
fn a_plain_test_shows_the_panics_that_it_has_joined() {
    let output = cargo_test(&["plain::", "--test-threads=1"]);
    shows(section(&output, "plain::joins"), &["the root cause"]);
    shows(section(&output, "plain::scopes"), &["in a scope"]);
}

#[test]
fn schedules_find_planted_faults_and_each_seed_replays() {
    let replays = env::var("GMP_TEST_REPEAT").map_or(10, |text| text.parse().unwrap());
    let output = cargo_test(&["seeded::lo"]);
    for (test, why) in [("seeded::lost_update", "an update is lost"), ("seeded::lock_order", "deadlock: ")] {
        let report = section(&output, test);
        shows(report, &[why, "To replay it, set GMP_SEED="]);
        let seed = report.split("GMP_SEED=").nth(1).unwrap().lines().next().unwrap();
        for _ in 0..replays {
            shows(
                &alone(test, &[("GMP_SEED", seed)]),
                &[why, &format!("failed with seed {seed}."), "1 failed"],
            );
        }
    }
    shows(&alone("seeded::steps", &[("GMP_SEED", "soon")]), &["GMP_SEED cannot be \"soon\""]);
    shows(
        &alone("seeded::steps", &[("GMP_DEBUG", "real_threads")]),
        &["cannot order goroutines that are real threads"],
    );
}

#[test]
fn a_seed_gives_the_same_run_every_time() {
    let order = |seed: u32, debug| {
        let output = alone("seeded::steps", &[("GMP_SEED", &seed.to_string()), ("GMP_DEBUG", debug)]);
        output
            .split("order: ")
            .nth(1)
            .unwrap_or_else(|| panic!("{output}"))
            .lines()
            .next()
            .unwrap()
            .to_owned()
    };
    let mut orders: Vec<_> = (1..=10).map(|seed| order(seed, "")).collect();
    for debug in ["", "chaos=3"] {
        assert_eq!((1..=10).map(|seed| order(seed, debug)).collect::<Vec<_>>(), orders);
    }
    orders.sort();
    orders.dedup();
    assert_eq!(orders.len(), 10);
}

#[test]
fn main_ends_the_process_as_stds_does() {
    LazyLock::force(&TESTS);
    let run = |name, argument| {
        let mut program = command(PACKAGE.join("target/debug").join(name));
        let output =
            program.arg(argument).envs([("GMP_PROCS", "1"), ("GMP_VIRTUAL_THREADS", "0")]).output().unwrap();
        (output.status.code().unwrap(), text(&output))
    };
    assert_eq!(run("program", "0"), (0, "Some(\"main\") true 3".into()));
    assert_eq!(run("program", "42").0, 42);
    assert_eq!(run("never", "").0, 7);
    for (argument, code, message) in [
        ("x", 1, "Error: ParseIntError"),
        ("panic", 101, "on purpose"),
        ("bad-setting", 1, "gmp: the runtime cannot start: procs cannot be \"0\""),
    ] {
        let (status, output) = run("program", argument);
        assert!(status == code && output.contains(message), "{status}: {output}");
    }
}

#[test]
fn misuse_is_a_compile_error_that_points_at_it() {
    LazyLock::force(&TESTS);
    let output = text(&cargo("build").args(["--example=misuse", "--message-format=short"]).output().unwrap());
    let errors: Vec<_> =
        output.lines().filter(|line| line.contains("misuse.txt") && line.contains(": error")).collect();
    let mut expected = 0;
    for (number, (indent, message)) in
        MISUSE.lines().enumerate().filter_map(|(n, line)| Some((n, line.split_once("^ ")?)))
    {
        let place = format!("misuse.txt:{number}:{}: ", indent.len() + 1);
        assert!(
            errors.iter().any(|error| error.contains(&place) && error.contains(message)),
            "{place}{message}\n{output}"
        );
        expected += 1;
    }
    assert_eq!(errors.len(), expected, "{output}");
}
