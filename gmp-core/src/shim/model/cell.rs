//! Cells that tell loom of each access, so that it reports a data race.

pub use std::cell::*;

use super::PerExecution;

struct Accesses(PerExecution<loom::cell::UnsafeCell<()>>);

impl Accesses {
    const fn new() -> Self {
        Self(PerExecution::new())
    }

    fn read(&self) {
        self.0.get(Default::default).with(|_| ());
    }

    fn write(&self) {
        self.0.get(Default::default).with_mut(|_| ());
    }
}

/// Freeing counts as a write.
impl Drop for Accesses {
    fn drop(&mut self) {
        if self.0.existing().is_some() {
            self.write();
        }
    }
}

impl Default for Accesses {
    fn default() -> Self {
        Self::new()
    }
}

/// Taking its pointer counts as a write, so a model must not have two threads read one at once.
#[derive(Default)]
pub struct UnsafeCell<T: ?Sized>(Accesses, std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub const fn new(value: T) -> Self {
        Self(Accesses::new(), std::cell::UnsafeCell::new(value))
    }

    pub fn into_inner(self) -> T {
        self.1.into_inner()
    }
}

impl<T: ?Sized> UnsafeCell<T> {
    pub fn get(&self) -> *mut T {
        self.0.write();
        self.1.get()
    }

    pub fn get_mut(&mut self) -> &mut T {
        self.0.write();
        self.1.get_mut()
    }
}

impl<T: ?Sized> std::fmt::Debug for UnsafeCell<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad("UnsafeCell")
    }
}

#[derive(Default)]
pub struct Cell<T>(Accesses, std::cell::Cell<T>);

impl<T> Cell<T> {
    pub const fn new(value: T) -> Self {
        Self(Accesses::new(), std::cell::Cell::new(value))
    }

    pub fn get(&self) -> T
    where
        T: Copy,
    {
        self.0.read();
        self.1.get()
    }

    pub fn set(&self, value: T) {
        drop(self.replace(value));
    }

    pub fn replace(&self, value: T) -> T {
        self.0.write();
        self.1.replace(value)
    }

    pub fn take(&self) -> T
    where
        T: Default,
    {
        self.replace(T::default())
    }

    pub fn as_ptr(&self) -> *mut T {
        self.1.as_ptr()
    }
}

/// A number that any thread may touch, and that fails the model if two do without synchronising.
#[derive(Default)]
pub struct Witness(Cell<u32>);

// SAFETY: loom's threads take turns on one real thread.
unsafe impl Sync for Witness {}

impl Witness {
    pub fn get(&self) -> u32 {
        self.0.get()
    }

    pub fn add(&self, amount: u32) {
        self.0.set(self.0.get() + amount);
    }
}
