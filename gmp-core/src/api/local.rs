//! Goroutine-local storage.

use crate::sched::context;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::{fmt, ptr};

/// Declares statics of which each goroutine, and each plain thread, has its own value.
///
/// It is written and used like `thread_local!`, but is fresh in a pooled goroutine and in each poll of a
/// future too. Values are made on first use, and
/// dropped before the goroutine's `join` returns, latest first. A destructor may wait, and may use
/// locals: one that is gone is made anew, and dropped too unless that goes on without end.
///
/// ```
/// use std::cell::Cell;
///
/// gmp::goroutine_local! { static REQUEST: Cell<u64> = Cell::new(0); }
///
/// REQUEST.set(7);
/// assert_eq!(gmp::spawn(|| REQUEST.get()).join().unwrap(), 0);
/// assert_eq!(REQUEST.with(Cell::get), 7);
/// ```
#[macro_export]
macro_rules! goroutine_local {
    ($($(#[$attribute:meta])* $visibility:vis static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        $(#[$attribute])*
        $visibility static $name: $crate::LocalKey<$type> = {
            #[allow(unused_imports)]
            use $crate::MaybeSend as _;
            $crate::LocalKey::__new(|| $init, <$crate::IsSend<$type>>::PROOF)
        };
    )*};
}

/// A static that [`goroutine_local!`](crate::goroutine_local) has declared.
///
/// ```
/// gmp::goroutine_local!(static TRAIL: std::cell::RefCell<Vec<&'static str>> = Default::default());
///
/// TRAIL.with_borrow_mut(|trail| trail.push("parse"));
/// assert_eq!(TRAIL.take(), ["parse"]);
/// ```
pub struct LocalKey<T: 'static> {
    init: fn() -> T,
    /// Its values go with their goroutine into `lock_os_thread`.
    is_send: bool,
    /// Interior mutability, so that no linker may fold two keys into one address.
    _unique: std::sync::atomic::AtomicBool,
}

/// The proof that `T` is `Send`, for the macro. `IsSend::<T>::PROOF` is the inherent constant if it is, and otherwise
/// that of [`MaybeSend`].
#[doc(hidden)]
#[derive(Debug)]
pub struct IsSend<T>(std::marker::PhantomData<fn(T) -> T>);

impl<T: Send> IsSend<T> {
    #[doc(hidden)]
    pub const PROOF: Option<Self> = Some(Self(std::marker::PhantomData));
}

#[doc(hidden)]
pub trait MaybeSend: Sized {
    const PROOF: Option<Self> = None;
}

impl<T> MaybeSend for IsSend<T> {}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn __new(init: fn() -> T, proof: Option<IsSend<T>>) -> Self {
        Self { init, is_send: proof.is_some(), _unique: std::sync::atomic::AtomicBool::new(false) }
    }

    /// Lends the caller's value to `f`.
    pub fn with<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        let context = context::current();
        let owner = if self.is_send { context.identity() } else { context.resident() };
        let value = owner.local(ptr::from_ref(self).addr(), || Rc::new((self.init)()));
        f(value.downcast_ref().expect("one key has one type"))
    }
}

impl<T: 'static> LocalKey<Cell<T>> {
    /// A copy of the value.
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(Cell::get)
    }

    /// Stores `value`.
    pub fn set(&'static self, value: T) {
        self.with(|cell| cell.set(value));
    }

    /// Stores `value`, and returns the old one.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Takes the value, and leaves the default.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(Cell::take)
    }
}

impl<T: 'static> LocalKey<RefCell<T>> {
    /// Lends the value to `f`. Panics if it is borrowed mutably.
    pub fn with_borrow<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.with(|cell| f(&cell.borrow()))
    }

    /// Lends the value to `f` mutably. Panics if it is borrowed.
    pub fn with_borrow_mut<R>(&'static self, f: impl FnOnce(&mut T) -> R) -> R {
        self.with(|cell| f(&mut cell.borrow_mut()))
    }

    /// Stores `value`. Panics if the old one is borrowed.
    pub fn set(&'static self, value: T) {
        drop(self.replace(value));
    }

    /// Stores `value`, and returns the old one. Panics if that is borrowed.
    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    /// Takes the value, and leaves the default. Panics if it is borrowed.
    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(RefCell::take)
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}
