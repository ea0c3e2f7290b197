//! The three forms of `go!`.

use crate::support::run;
use crate::util::join_all;
use gmp::go;
use std::rc::Rc;

fn nothing() -> u32 {
    1
}

fn digits(a: u32, b: u32, c: u32) -> u32 {
    a * 100 + b * 10 + c
}

fn size<T>() -> usize {
    size_of::<T>()
}

mod nested {
    pub fn double(x: u32) -> u32 {
        x * 2
    }
}

#[test]
fn closures() {
    run(1, || {
        let x = 4;
        let handles = [
            go!(|| 4),
            go!(move || x),
            go!(move || {
                gmp::yield_now();
                x
            }),
            go!(|| -> u32 { 4 }),
            go!(move || -> u32 { x }),
            go!(|| 4,),
            go!(move || x,),
        ];
        assert_eq!(join_all(handles), [4; 7]);
    });
}

#[test]
fn a_block_captures_by_move_and_runs_in_the_goroutine() {
    run(1, || {
        let (word, parent) = (String::from("moved"), gmp::current().id());
        let child = go!({
            gmp::yield_now();
            (word.len(), gmp::current().id() != parent)
        });
        assert_eq!(child.join().unwrap(), (5, true));
        assert_eq!(go!({ nothing() + 1 },).join().unwrap(), 2);
    });
}

#[test]
fn the_caller_evaluates_arguments_from_left_to_right() {
    fn callee(first: u64, second: u64, third: u64) -> [u64; 4] {
        [first, second, third, gmp::current().id()]
    }
    run(2, || {
        let mut order = Vec::new();
        let mut argument = |position| {
            order.push(position);
            gmp::current().id()
        };
        let child = go!(callee(argument(1), argument(2), argument(3)));
        assert_eq!(order, [1, 2, 3]);
        let (parent, own) = (gmp::current().id(), child.goroutine().id());
        assert_eq!(child.join().unwrap(), [parent, parent, parent, own]);
    });
}

#[test]
fn arguments_may_borrow_and_use_what_cannot_be_sent() {
    run(1, || {
        let (local, text) = (Rc::new(1), String::from("ab"));
        let child = go!(digits(*Rc::clone(&local), text.len() as u32, 3));
        assert_eq!((child.join().unwrap(), text.as_str(), *local), (123, "ab", 1));
    });
}

#[test]
fn arguments_may_have_any_name_and_leave_the_caller_early() {
    fn fallible(text: &str) -> Result<u32, std::num::ParseIntError> {
        Ok(go!(nested::double(text.parse()?)).join().unwrap())
    }
    run(1, || {
        let argument = 7;
        assert_eq!(go!(digits(1, argument, argument + 1)).join().unwrap(), 178);
        assert_eq!(fallible("21"), Ok(42));
        assert!(fallible("x").is_err());
    });
}

#[test]
fn arguments_are_coerced_as_in_a_plain_call() {
    fn length(bytes: &'static [u8]) -> usize {
        bytes.len()
    }
    fn call(f: Box<dyn FnOnce() -> usize + Send>) -> usize {
        f()
    }
    fn apply(f: fn(usize) -> usize) -> usize {
        f(1)
    }
    run(1, || {
        let handles = [go!(length(&[1, 2, 3])), go!(call(Box::new(|| 3))), go!(apply(|x| x + 2))];
        assert_eq!(join_all(handles), [3; 3]);
    });
}

#[test]
fn paths_of_every_kind() {
    struct Worker;
    impl Worker {
        fn make() -> u32 {
            2
        }
        fn start() -> gmp::JoinHandle<u32> {
            go!(Self::make())
        }
    }
    run(1, || {
        let local = |x: u32| x + 1;
        let handles = [
            go!(nested::double(1)),
            go!(self::nested::double(1)),
            go!(crate::go_macro::nested::double(1)),
            go!(::std::cmp::max(1, 2)),
            go!(std::cmp::max::<u32>(1, 2)),
            go!(u32::pow(2, 1)),
            go!(<u32>::pow(2, 1)),
            go!(<u32 as From<u8>>::from(2)),
            go!(Option::<u32>::unwrap(Some(2))),
            go!(local(1)),
            Worker::start(),
        ];
        assert_eq!(join_all(handles), [2; 11]);
        assert_eq!(go!(size::<(u8, [u8; 2])>()).join().unwrap(), 3);
        assert_eq!(go!(size::<Option<Box<fn(u8) -> u8>>>()).join().unwrap(), size_of::<usize>());
        assert_eq!(go!(<Vec<Vec<u8>>>::new()).join().unwrap().len(), 0);
        assert_eq!(go!(<<u32 as std::ops::Add>::Output as Default>::default()).join().unwrap(), 0);
        assert_eq!(go!(Some(1)).join().unwrap(), Some(1));
    });
}

#[test]
fn trailing_commas() {
    run(1, || {
        assert_eq!(join_all([go!(nothing()), go!(nothing(),)]), [1; 2]);
        assert_eq!(
            join_all([go!(digits(1, 2, 3,)), go!(digits(1, 2, 3),), go!(digits(1, 2, 3,),)]),
            [123; 3]
        );
    });
}

#[test]
fn other_macros_may_pass_their_fragments_on() {
    macro_rules! by_path {
        ($path:path, $($argument:expr),*) => { go!($path($($argument),*)) };
    }
    macro_rules! by_block {
        ($block:block) => {
            go!($block)
        };
    }
    run(1, || assert_eq!(join_all([by_path!(nested::double, 2), by_block!({ nothing() + 3 })]), [4; 2]));
}
