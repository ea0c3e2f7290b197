
// `scripts/libcs` appends this to the tests of virtual threads, to build them as a shared library. Rust's own harness
// can only make a program, so the script turns each `#[test]` into a `register!`.

static TESTS: std::sync::Mutex<Vec<(&str, fn())>> = std::sync::Mutex::new(Vec::new());

#[macro_export]
macro_rules! register {
    ($test:ident) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".init_array")]
            static AT_LOAD: extern "C" fn() = register;
            extern "C" fn register() {
                let (_crate, name) = concat!(module_path!(), "::", stringify!($test)).split_once("::").unwrap();
                $crate::TESTS.lock().unwrap().push((name, $test));
            }
        };
    };
}

/// Runs the test that is named before `--exact`, or all. Returns whether there were some, and all have passed.
#[unsafe(no_mangle)]
extern "C" fn run_tests() -> bool {
    let arguments: Vec<_> = std::env::args().collect();
    let only = arguments.windows(2).find(|pair| pair[1] == "--exact").map(|pair| &pair[0]);
    let mut tests = std::mem::take(&mut *TESTS.lock().unwrap());
    tests.retain(|(name, _)| only.is_none_or(|only| only == name));
    let fails = |&&(name, test): &&(&str, fn())| {
        std::thread::Builder::new().name(name.into()).spawn(test).unwrap().join().is_err()
    };
    let failed: Vec<_> = tests.iter().filter(fails).map(|(name, _)| name).collect();
    if only.is_none() {
        println!("{} passed; failed: {failed:?}", tests.len() - failed.len());
    }
    !tests.is_empty() && failed.is_empty()
}
