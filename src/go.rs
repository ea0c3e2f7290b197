//! The `go!` macro.

/// Starts a goroutine, and gives its [`JoinHandle`](crate::JoinHandle). Dropping that detaches it.
///
/// ```
/// use gmp::go;
///
/// fn add(a: u32, b: u32) -> u32 { a + b }
/// let x = 20;
///
/// let closure = go!(move || x + 1);
/// let call = go!(add(x, 2)); // as in Go: the caller evaluates the arguments, the goroutine calls
/// let block = go!({ let y = x * 2; y + 3 }); // captures by move
///
/// assert_eq!([closure, call, block].map(|handle| handle.join().unwrap()), [21, 22, 43]);
/// ```
///
/// The call form is `path(args)`. For anything else, a method call too, write a closure:
///
/// ```compile_fail
/// # use gmp::go;
/// go!(String::new().len());
/// ```
#[macro_export]
macro_rules! go {
    (move || $($body:tt)+) => { $crate::spawn(move || $($body)+) };
    (|| $($body:tt)+) => { $crate::spawn(|| $($body)+) };
    ($block:block $(,)?) => { $crate::spawn(move || $block) };
    ($($call:tt)*) => { $crate::__go_call!(@split [] $($call)*) };
}

/// The call form of `go!`: splits off the arguments, binds each to a fresh name, and spawns.
#[doc(hidden)]
#[macro_export]
macro_rules! __go_call {
    (@split [$($path:tt)+] ($($argument:expr),* $(,)?) $(,)?) => { $crate::__go_call!(@check [$($path)+] [$($path)+] $($argument,)*) };
    (@split [$($path:tt)*] . $($rest:tt)*) => { $crate::__go_call!(@refuse) };
    (@split [$($path:tt)*] $next:tt $($rest:tt)*) => { $crate::__go_call!(@split [$($path)* $next] $($rest)*) };
    (@check [< $($qualified:tt)+] $path:tt $($arguments:tt)*) => { $crate::__go_call!(@bind $path [] $($arguments)*) };
    (@check [<< $($qualified:tt)+] $path:tt $($arguments:tt)*) => { $crate::__go_call!(@bind $path [] $($arguments)*) };
    (@check [$plain:path] $path:tt $($arguments:tt)*) => { $crate::__go_call!(@bind $path [] $($arguments)*) };
    (@bind $path:tt [$($bound:ident)*] $argument:expr, $($rest:tt)*) => {{
        let argument = $argument;
        $crate::__go_call!(@bind $path [$($bound)* argument] $($rest)*)
    }};
    (@bind [$($path:tt)+] [$($bound:ident)*]) => { $crate::spawn(move || $($path)+($($bound),*)) };
    ($($other:tt)*) => {
        ::core::compile_error!("go! takes a closure, a block or `path(args)`; for anything else write `go!(move || ...)`")
    };
}
