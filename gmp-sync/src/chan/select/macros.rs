//! `select!` and `select_biased!`.

/// Waits for one of several channel operations, and runs its arm.
///
/// | arm | runs when |
/// |---|---|
/// | `recv(rx) -> msg => body` | a message came or `rx` is disconnected; `msg` is a `Result<T, RecvError>` |
/// | `send(tx, value) -> res => body` | `value` was sent or `tx` is disconnected; `res` is a `Result<(), SendError<T>>` |
/// | `default => body` | nothing is ready now |
/// | `default(timeout) => body` | nothing became ready within `timeout` |
///
/// Exactly one arm runs, chosen uniformly among those that are ready, and its body gives the macro's value.
/// `default` runs only if at some moment no arm was ready, and for `default(timeout)` that moment is after the timeout.
/// Arms are separated by commas, which a block does not need. The channels are evaluated once, in order,
/// and then the timeout. A select allocates nothing.
///
/// ```
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// # use gmp_sync::select;
/// use gmp::chan::bounded;
/// use std::time::Duration;
///
/// let (numbers, next) = bounded(0);
/// let (quit, stop) = bounded::<()>(0);
/// let counter = gmp::spawn(move || {
///     let mut n = 0;
///     loop {
///         select! {
///             send(numbers, n) -> _ => n += 1,
///             recv(stop) -> _ => return n,
///             default(Duration::from_secs(60)) => panic!("nobody is listening"),
///         }
///     }
/// });
/// assert_eq!(next.iter().take(3).collect::<Vec<_>>(), [0, 1, 2]);
/// drop(quit);
/// assert_eq!(counter.join().unwrap(), 3);
/// ```
///
/// # A send arm's value
///
/// `value` is evaluated only if its arm is chosen, so the other arms may use what it would move. By then the
/// select holds a place in the buffer or, failing that, has been matched with one receiver. If `value` waits,
/// that receiver waits too, even past its deadline. If `value` panics or jumps out of the macro, the send is
/// withdrawn and the receiver starts its wait again. If the channel is closed meanwhile, both fail.
///
/// A select that was parked must first be scheduled, however simple `value` is. A receiver that meets one waits for
/// that too, even in `try_recv` or beside a `default` arm.
///
/// In a buffer, the message takes its place in the order once `value` has been computed. A receiver that finds the
/// buffer empty meanwhile waits up to 50 ms for it before giving up, so the channel is not seen both full and empty.
///
/// # Mistakes that do not compile
///
/// ```compile_fail
/// # use gmp_sync::select;
/// # let rx = gmp_sync::chan::never::<u8>();
/// select! { recv(rx) => {} } // no `-> result`
/// ```
///
/// ```compile_fail
/// # use gmp_sync::select;
/// select! { default => {}, default => {} } // two defaults
/// ```
///
/// ```compile_fail
/// # use gmp_sync::select;
/// select! {} // would wait for ever
/// ```
#[macro_export]
macro_rules! select {
    ($($arms:tt)*) => {
        $crate::__select!(@split (false [] [] (0)) $($arms)*)
    };
}

/// Like [`select!`], but of the arms that are ready it runs the first.
///
/// ```
/// # use gmp_sync::select_biased;
/// # mod gmp { pub use gmp_core::*; pub use gmp_sync::*; }
/// let (urgent, first) = gmp::chan::unbounded();
/// let (routine, second) = gmp::chan::unbounded();
/// routine.send("later").unwrap();
/// urgent.send("now").unwrap();
/// let next = select_biased! {
///     recv(first) -> job => job,
///     recv(second) -> job => job,
/// };
/// assert_eq!(next, Ok("now"));
/// ```
#[macro_export]
macro_rules! select_biased {
    ($($arms:tt)*) => {
        $crate::__select!(@split (true [] [] (0)) $($arms)*)
    };
}

/// `@split` cuts off the next arm, `@arm` evaluates its channel and wraps the rest of the expansion, and
/// `@run` selects. They pass along `(biased [arms] [default] (number of the next arm))`. Hygiene keeps each
/// arm's variables apart.
///
/// A channel is bound by `match`, so that its temporaries live on. Nothing with a destructor borrows it when
/// a body runs, so a body may drop or replace it.
#[doc(hidden)]
#[macro_export]
macro_rules! __select {
    (@split ($biased:tt [] [] $next:tt)) => {
        ::core::compile_error!("a `select!` needs at least one arm")
    };
    (@split ($biased:tt $arms:tt [] $next:tt)) => {
        $crate::__select!(@run $biased $arms $crate::__private::WaitLimit::Never, $crate::__private::no_arm())
    };
    (@split ($biased:tt $arms:tt [$limit:expr, $body:expr] $next:tt)) => {
        $crate::__select!(@run $biased $arms $limit, $body)
    };
    (@split $state:tt $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => { $($body:tt)* }; $($rest:tt)*) => {
        ::core::compile_error!("arms of a `select!` are separated by `,`, not `;`")
    };
    (@split $state:tt $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => { $($body:tt)* }, $($rest:tt)*) => {
        $crate::__select!(@arm $state $kind ($($($args)*)?) [$($result)?] { $($body)* } $($rest)*)
    };
    (@split $state:tt $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $body:expr $(, $($rest:tt)*)?) => {
        $crate::__select!(@arm $state $kind ($($($args)*)?) [$($result)?] { $body } $($($rest)*)?)
    };
    (@split $state:tt $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => { $($body:tt)* } $($rest:tt)*) => {
        $crate::__select!(@arm $state $kind ($($($args)*)?) [$($result)?] { $($body)* } $($rest)*)
    };
    (@split $state:tt $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $(, $($rest:tt)*)?) => {
        $crate::__select!(@error "expected an expression after `=>` in the arm `", $kind $(($($args)*))?, "`")
    };
    (@split $state:tt $kind:ident $(($($args:tt)*))? $(-> $result:pat)? => $($rest:tt)*) => {
        $crate::__select!(@error "expected `,` after the body of the arm `", $kind $(($($args)*))?, "`")
    };
    (@split $state:tt $kind:ident ($($args:tt)*) $($rest:tt)*) => {
        $crate::__select!(@malformed $kind ($($args)*))
    };
    (@split $state:tt $found:tt $($rest:tt)*) => {
        $crate::__select!(@malformed $found)
    };

    (@arm ($biased:tt [$($arms:tt)*] $default:tt $next:tt)
        recv ($receiver:expr $(,)?) [$result:pat] $body:tt $($rest:tt)*
    ) => {
        match &$receiver {
            receiver => {
                let mut slot = ::core::option::Option::None;
                $crate::__select!(@split (
                    $biased
                    [$($arms)* ($next, $crate::__private::Case::recv(receiver, &mut slot), _chosen,
                        slot.ok_or($crate::chan::RecvError), $result, $body)]
                    $default
                    ($next + 1)
                ) $($rest)*)
            }
        }
    };
    (@arm ($biased:tt [$($arms:tt)*] $default:tt $next:tt)
        send ($sender:expr, $value:expr $(,)?) [$result:pat] $body:tt $($rest:tt)*
    ) => {
        match &$sender {
            sender => $crate::__select!(@split (
                $biased
                [$($arms)* ($next, $crate::__private::Case::send(sender), chosen,
                    $crate::__private::ChosenSend::new(sender, chosen).send($value), $result, $body)]
                $default
                ($next + 1)
            ) $($rest)*),
        }
    };
    (@arm ($biased:tt $arms:tt [] $next:tt) default () [] $body:tt $($rest:tt)*) => {
        $crate::__select!(@split ($biased $arms [$crate::__private::WaitLimit::Now, $body] $next) $($rest)*)
    };
    (@arm ($biased:tt $arms:tt [] $next:tt) default ($timeout:expr $(,)?) [] $body:tt $($rest:tt)*) => {
        $crate::__select!(
            @split ($biased $arms [$crate::__private::WaitLimit::After($timeout), $body] $next) $($rest)*
        )
    };
    (@arm ($biased:tt $arms:tt [$($default:tt)+] $next:tt) default $($rest:tt)*) => {
        ::core::compile_error!("a `select!` can have only one `default` arm")
    };
    (@arm $state:tt $kind:ident $args:tt $($rest:tt)*) => {
        $crate::__select!(@malformed $kind $args)
    };

    (@run $biased:tt [$(($number:tt, $case:expr, $chosen:ident, $complete:expr, $result:pat, $body:tt))*]
        $limit:expr, $otherwise:expr
    ) => {{
        let limit = $limit;
        let chosen = $crate::__private::select(&mut [$($case),*], $biased, limit);
        match chosen {
            $(::core::option::Option::Some($chosen) if $chosen.arm == $number => {
                let result = $complete;
                let $result = result;
                $body
            })*
            _ => $otherwise,
        }
    }};

    (@malformed recv $($args:tt)?) => {
        $crate::__select!(@error "the arm `", recv $($args)?, "` must have the form `recv(receiver) -> result => body`")
    };
    (@malformed send $($args:tt)?) => {
        $crate::__select!(
            @error "the arm `", send $($args)?, "` must have the form `send(sender, value) -> result => body`"
        )
    };
    (@malformed default $($args:tt)?) => {
        ::core::compile_error!("a `default` arm must have the form `default => body` or `default(timeout) => body`")
    };
    (@malformed $found:tt $($args:tt)?) => {
        $crate::__select!(@error "expected `recv`, `send` or `default`, found `", $found, "`")
    };
    (@error $before:literal, $kind:tt $(($($args:tt)*))?, $after:literal) => {
        ::core::compile_error!(::core::concat!($before, ::core::stringify!($kind $(($($args)*))?), $after))
    };
}

/// Stands where a `select!` has no `default` arm.
#[cold]
pub fn no_arm() -> ! {
    unreachable!("a select without a default chose no arm")
}
