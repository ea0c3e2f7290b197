//! Stands in for `sys/linux/control_block`. A block is a table of thread-locals, and each thread has a pointer to one.
//! Mounting a block and leaving it count as writes, so loom reports two Ms whose uses of one block are not ordered.

#[path = "../../sys/control_block.rs"]
mod without_blocks;
pub(crate) use without_blocks::*;

use crate::shim::model::cell::{self, Witness};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io;
use std::ops::Range;

/// By the address of their key.
type Locals = RefCell<Vec<(usize, Box<dyn Any>)>>;

loom::thread_local! {
    static OWN: Locals = Locals::default();
    static MOUNTED: Cell<Option<&'static Locals>> = Cell::new(None);
}
crate::model_thread_local!(static USES: Witness = Witness::default());

fn locals() -> &'static Locals {
    // SAFETY: a thread's own table lasts as long as the thread, and no other thread gets it.
    MOUNTED.with(Cell::get).unwrap_or_else(|| OWN.with(|own| unsafe { &*std::ptr::from_ref(own) }))
}

pub struct LocalKey<T>(pub fn() -> T);

impl<T: 'static> LocalKey<T> {
    pub fn try_with<R>(&'static self, visit: impl FnOnce(&T) -> R) -> Result<R, ()> {
        Ok(self.with(visit))
    }

    pub fn with<R>(&'static self, visit: impl FnOnce(&T) -> R) -> R {
        let (locals, key) = (locals(), std::ptr::from_ref(self).addr());
        let find = || {
            let locals = locals.borrow();
            locals
                .iter()
                .find(|local| local.0 == key)
                .and_then(|local| local.1.downcast_ref())
                .map(std::ptr::from_ref)
        };
        if find().is_none() {
            let value = Box::new(self.0());
            locals.borrow_mut().push((key, value));
        }
        // SAFETY: the box stays until its thread or goroutine has ended.
        visit(unsafe { &*find().expect("it has been made") })
    }
}

impl<T: 'static> LocalKey<cell::Cell<T>> {
    pub fn get(&'static self) -> T
    where
        T: Copy,
    {
        self.with(cell::Cell::get)
    }

    pub fn take(&'static self) -> T
    where
        T: Default,
    {
        self.with(cell::Cell::take)
    }

    pub fn replace(&'static self, value: T) -> T {
        self.with(|cell| cell.replace(value))
    }

    pub fn set(&'static self, value: T) {
        self.replace(value);
    }
}

#[macro_export]
macro_rules! model_thread_local {
    ($($(#[$attribute:meta])* static $name:ident: $type:ty = $init:expr);* $(;)?) => {$(
        static $name: $crate::shim::model::LocalKey<$type> = $crate::shim::model::LocalKey(|| $init);
    )*};
}

pub(crate) struct ControlBlock(&'static Locals);

// SAFETY: loom's threads take turns on one real thread.
unsafe impl Send for ControlBlock {}

impl ControlBlock {
    pub(crate) fn address(&self) -> usize {
        0
    }

    pub(crate) unsafe fn revisit(&self, body: &mut dyn FnMut()) {
        let outer = MOUNTED.with(|mounted| mounted.replace(Some(self.0)));
        body();
        MOUNTED.with(|mounted| mounted.set(outer));
    }

    pub(crate) fn set_stack(&mut self, _: Range<usize>) {}

    pub(crate) fn finish(self) -> Finished {
        Finished
    }
}

pub(crate) struct Mount;

impl Mount {
    pub(crate) unsafe fn enter(block: &ControlBlock) -> Self {
        MOUNTED.with(|mounted| mounted.set(Some(block.0)));
        USES.with(|uses| uses.add(1));
        Self
    }

    pub(crate) unsafe fn switch_to(&mut self, block: &ControlBlock) {
        // SAFETY: the stand-ins ask for nothing.
        unsafe { (Self.leave(), Self::enter(block)) };
    }

    /// A renewed block goes on through the pool of fibers, whose lock loom does not see.
    pub(crate) unsafe fn leave(self) {
        if !locals().borrow().is_empty() {
            USES.with(|uses| uses.add(1));
        }
        MOUNTED.with(Cell::take);
    }
}

pub(crate) unsafe fn renew() {
    drop(locals().take());
}

pub(crate) unsafe fn on_host(body: &mut dyn FnMut()) {
    let block = MOUNTED.with(Cell::take);
    body();
    MOUNTED.with(|mounted| mounted.set(block));
}

pub(crate) fn is_on_block() -> bool {
    MOUNTED.with(Cell::get).is_some()
}

#[derive(Clone, Copy)]
pub(crate) struct Support {
    pub allocator_keeps_heaps: bool,
}

pub(crate) fn support() -> Result<Support, &'static str> {
    Ok(Support { allocator_keeps_heaps: false })
}

impl Support {
    pub(crate) fn create(self) -> io::Result<ControlBlock> {
        Ok(ControlBlock(Box::leak(Box::default())))
    }

    pub(crate) fn renew(self) -> Result<(), &'static str> {
        Ok(())
    }

    pub(crate) fn enter_child(self, _: &crate::sys::fork::OnlyThread) {}
}
