//! Thread control blocks for virtual threads. This folder is all that knows glibc's insides.
//!
//! Code finds its thread-locals, errno and `pthread_self` through the *thread pointer*, a register. A virtual
//! thread has a block like a real thread's, and the register points there while it runs. The real thread
//! underneath is its *host*.
//!
//! ```text
//!  x86-64    │ header │ spare room │ libraries' and program's thread-locals │ descriptor │
//!                                                            thread pointer ▲
//!  aarch64   │ header │ descriptor │ program's and libraries' thread-locals │ spare room │
//!                   thread pointer ▲
//! ```
//!
//! | what glibc assumes | how that stays true | file |
//! |---|---|---|
//! | `pthread_create` has filled in the descriptor | it is a copy of a new thread's | `template` |
//! | a lock's owner is told by its thread id | each block has a number that no kernel thread can have | `thread_id` |
//! | `dlopen` and `dlclose` can reach every block | blocks are on glibc's list of threads | `thread_list` |
//! | `setuid`'s signal finds the block of the thread that it was sent to | its handler runs on the host's | `setxid` |
//! | the kernel knows the thread id in a descriptor | the calls that pass it on get the host's | `pthread_calls` |
//! | a fork leaves one thread, whose block is the caller's | the host's memory is kept from reuse, and the list is begun again | `block`, `layout` |
//! | a thread's end runs destructors | [`run_destructors`] and [`ControlBlock::finish`] do | `teardown` |
//! | a new thread has new thread-locals | [`renew`] restores them | `renewal` |
//!
//! The symbols that this needs are private to glibc, as the ones that debuggers and sanitizers use. So they are
//! looked up at run time (`symbols`), and nothing is used before `self_test` has shown that it works.
//!
//! Invariants:
//! 1. A [`ControlBlock`] owns its memory, which stays mapped for as long as glibc's list can lead to it.
//! 2. At most one thread pointer is at a block, and only while a [`Mount`] has it. Meanwhile the
//!    header names the host.
//! 3. The *host words* are thread-locals that belong to the kernel thread: `malloc`'s cache and arena, and gmp's
//!    own. They are copied along whenever the thread pointer moves.
//! 4. A function that moves the thread pointer uses no thread-local, and is never inlined, and nor is the code
//!    that it calls meanwhile. The compiler takes the thread pointer for a constant within a function.

mod block;
mod float_mode;
mod layout;
mod lock;
mod mount;
mod pthread_calls;
mod renewal;
mod self_test;
mod setxid;
mod storage;
mod symbols;
mod teardown;
mod template;
#[cfg(test)]
mod tests;
mod thread_id;
mod thread_list;
mod thread_pointer;

pub(crate) use block::{BlockHint, ControlBlock};
pub(crate) use mount::{is_on_block, on_host};
pub(crate) use self_test::{Support, support};
pub(crate) use teardown::{Finished, free};
#[allow(unused_imports, reason = "the scheduler does not call them yet")]
pub(crate) use {
    mount::{Mount, can_leave_host},
    renewal::renew,
    teardown::run_destructors,
};
