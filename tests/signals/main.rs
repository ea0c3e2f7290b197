//! Signals, as a whole program sees them. Each scene is the `main` of a child process: on real threads, under
//! `#[gmp::main]` with gmp's spawn and with std's, and with a runtime of the program's own. All must see the same, and what the scene expects.
//!
//! A test harness has threads that would take the signals, so this binary has none.

#[cfg(gmp_allocators)]
#[path = "../support/allocator.rs"]
mod allocator;
#[path = "../support/mod.rs"]
mod support;

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
mod scenes;
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
mod stage;

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"))))]
fn main() {
    support::skip("a goroutine has signals of its own only where calls are intercepted");
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
fn main() -> std::process::ExitCode {
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Command, ExitCode, Stdio};

    fn play() {
        let name = std::env::var("SCENE").unwrap();
        let (_, scene, _) = scenes::ALL.iter().find(|scene| scene.0 == name).unwrap();
        print!("{}", scene());
    }
    #[gmp::main(procs = 2, intercept_threads = true)]
    fn main() {
        play();
    }
    if let Ok(cast) = std::env::var(stage::CAST) {
        match cast.as_str() {
            "threads" => play(),
            "main" | "std" => return main(),
            _ => {
                gmp::Runtime::builder().procs(2).install().unwrap();
                play();
            }
        }
        return ExitCode::SUCCESS;
    }

    let watch = |scene: &str, cast: &str| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut child =
            command.env("SCENE", scene).env(stage::CAST, cast).stdout(Stdio::piped()).spawn().unwrap();
        let began = std::time::Instant::now();
        while child.try_wait().unwrap().is_none() {
            if began.elapsed() > support::patience() {
                child.kill().unwrap();
            }
            std::thread::sleep(stage::MS);
        }
        let output = child.wait_with_output().unwrap();
        let death = output.status.signal().map(|signal| format!("killed by {signal}"));
        String::from_utf8(output.stdout).unwrap() + &death.unwrap_or_default()
    };
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let mut failures = 0;
    for (name, _, expected) in scenes::ALL.iter().filter(|scene| scene.0.contains(&filter)) {
        let real = watch(name, "threads");
        let mut differences: Vec<_> = ["main", "std", "runtime"].map(|cast| (cast, watch(name, cast))).into();
        differences.retain(|(_, seen)| *seen != real);
        let passes = differences.is_empty() && real.contains(expected);
        println!("test {name} ... {}", if passes { "ok" } else { "FAILED" });
        if !passes {
            println!("expected: {expected}\nthreads: {real}");
            differences.iter().for_each(|(cast, seen)| println!("{cast}: {seen}"));
            failures += 1;
        }
    }
    ExitCode::from(u8::from(failures > 0))
}
