//! Atomics with `const` constructors, over loom's.
//!
//! They differ from loom's in two ways, each of which removes behaviour that no machine has:
//!
//! - loom treats `SeqCst` accesses as acquire and release. Here a `SeqCst` load is also ordered after the
//!   thread's earlier `SeqCst` writes. Weaken either of the two, and that order is gone.
//! - loom may leave a store unordered against another thread's swap, so that a spin lock never comes free.
//!   Here a store is a swap that acquires nothing.

pub use std::sync::atomic::{Ordering, compiler_fence};

use super::PerExecution;
use Ordering::{Relaxed, Release, SeqCst};
use loom::sync::atomic::AtomicU64 as Word;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;

// loom counts making an atomic as a write, so all are made before there is a second thread.
thread_local!(static SPARE: RefCell<Vec<Word>> = const { RefCell::new(Vec::new()) });
loom::thread_local!(static UNFENCED_WRITE: Cell<bool> = Cell::new(false));

pub(super) fn reset(atomics: usize) {
    SPARE.set((0..atomics).map(|_| Word::new(0)).collect());
}

pub fn fence(order: Ordering) {
    if order == SeqCst {
        UNFENCED_WRITE.with(Cell::take);
    }
    loom::sync::atomic::fence(order);
}

/// What an atomic can hold.
pub trait Bits: Copy {
    fn to_bits(self) -> u64;
    fn from_bits(bits: u64) -> Self;
}

/// The word holds the difference from the initial value, since it starts at zero.
pub struct Atomic<T> {
    initial: T,
    word: PerExecution<Word>,
    invariant: PhantomData<fn(T) -> T>,
}

// SAFETY: `initial` is a number or an address, and is only ever copied.
unsafe impl<T: Bits> Send for Atomic<T> {}
// SAFETY: as above.
unsafe impl<T: Bits> Sync for Atomic<T> {}
impl<T> std::panic::RefUnwindSafe for Atomic<T> {}
impl<T> std::panic::UnwindSafe for Atomic<T> {}

impl<T: Bits> Atomic<T> {
    pub const fn new(initial: T) -> Self {
        Self { initial, word: PerExecution::new(), invariant: PhantomData }
    }

    fn word(&self) -> &Word {
        self.word.get(|| SPARE.with_borrow_mut(Vec::pop).expect("the model needs more `atomics`"))
    }

    fn word_to_write(&self, order: Ordering) -> &Word {
        if order == SeqCst {
            UNFENCED_WRITE.with(|unfenced| unfenced.set(true));
        }
        self.word()
    }

    fn encode(&self, value: T) -> u64 {
        value.to_bits().wrapping_sub(self.initial.to_bits())
    }

    fn decode(&self, word: u64) -> T {
        T::from_bits(word.wrapping_add(self.initial.to_bits()))
    }

    pub fn load(&self, order: Ordering) -> T {
        if order == SeqCst && UNFENCED_WRITE.with(Cell::get) {
            fence(SeqCst);
        }
        self.decode(self.word().load(order))
    }

    pub fn store(&self, value: T, order: Ordering) {
        self.word_to_write(order).swap(self.encode(value), if order == Relaxed { Relaxed } else { Release });
    }

    pub fn swap(&self, value: T, order: Ordering) -> T {
        self.decode(self.word_to_write(order).swap(self.encode(value), order))
    }

    pub fn compare_exchange(&self, old: T, new: T, success: Ordering, failure: Ordering) -> Result<T, T> {
        let result = self.word_to_write(success).compare_exchange(
            self.encode(old),
            self.encode(new),
            success,
            failure,
        );
        result.map(|word| self.decode(word)).map_err(|word| self.decode(word))
    }

    pub fn compare_exchange_weak(
        &self,
        old: T,
        new: T,
        success: Ordering,
        failure: Ordering,
    ) -> Result<T, T> {
        self.compare_exchange(old, new, success, failure)
    }

    pub fn fetch_update(
        &self,
        success: Ordering,
        failure: Ordering,
        mut change: impl FnMut(T) -> Option<T>,
    ) -> Result<T, T> {
        let mut seen = self.load(failure);
        loop {
            match self.compare_exchange(seen, change(seen).ok_or(seen)?, success, failure) {
                Err(now) => seen = now,
                done => return done,
            }
        }
    }

    pub fn fetch_add(&self, amount: T, order: Ordering) -> T {
        self.decode(self.word_to_write(order).fetch_add(amount.to_bits(), order))
    }

    pub fn fetch_sub(&self, amount: T, order: Ordering) -> T {
        self.decode(self.word_to_write(order).fetch_sub(amount.to_bits(), order))
    }

    pub fn fetch_and(&self, mask: T, order: Ordering) -> T {
        self.combine(order, |bits| bits & mask.to_bits())
    }

    pub fn fetch_or(&self, mask: T, order: Ordering) -> T {
        self.combine(order, |bits| bits | mask.to_bits())
    }

    pub fn fetch_max(&self, other: T, order: Ordering) -> T {
        self.combine(order, |bits| bits.max(other.to_bits()))
    }

    pub fn fetch_min(&self, other: T, order: Ordering) -> T {
        self.combine(order, |bits| bits.min(other.to_bits()))
    }

    fn combine(&self, order: Ordering, change: impl Fn(u64) -> u64) -> T {
        let mut seen = self.initial;
        while let Err(now) = self.compare_exchange(seen, T::from_bits(change(seen.to_bits())), order, Relaxed)
        {
            seen = now;
        }
        seen
    }
}

impl<T: Bits> Default for Atomic<T> {
    fn default() -> Self {
        Self::new(T::from_bits(0))
    }
}

impl<T: Bits> From<T> for Atomic<T> {
    fn from(initial: T) -> Self {
        Self::new(initial)
    }
}

impl<T> std::fmt::Debug for Atomic<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad("Atomic")
    }
}

macro_rules! atomics {
    ($($name:ident: $type:ty = $from_bits:expr;)*) => {$(
        pub type $name = Atomic<$type>;

        impl Bits for $type {
            fn to_bits(self) -> u64 {
                self as u64
            }

            fn from_bits(bits: u64) -> Self {
                $from_bits(bits)
            }
        }
    )*};
}

atomics! {
    AtomicBool: bool = |bits| bits != 0;
    AtomicU8: u8 = |bits| bits as u8;
    AtomicU16: u16 = |bits| bits as u16;
    AtomicU32: u32 = |bits| bits as u32;
    AtomicU64: u64 = |bits| bits;
    AtomicUsize: usize = |bits| bits as usize;
}

pub type AtomicPtr<T> = Atomic<*mut T>;

impl<T> Bits for *mut T {
    fn to_bits(self) -> u64 {
        self.expose_provenance() as u64
    }

    fn from_bits(bits: u64) -> Self {
        std::ptr::with_exposed_provenance_mut(bits as usize)
    }
}
