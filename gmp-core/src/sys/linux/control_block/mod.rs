//! Thread control blocks for virtual threads. This folder is all that knows the C library's insides.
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
//! The mechanism is the same for each C library. What differs is behind one type, the `Library` of `glibc` or `musl`.
//!
//! | what the C library assumes | how that stays true | file |
//! |---|---|---|
//! | `pthread_create` has filled in the descriptor | it is a copy of a new thread's | `image` |
//! | a lock's owner is told by its thread id | each virtual thread has a number that no kernel thread can have | `thread_id` |
//! | `dlopen` and `pthread_key_delete` can reach every block | blocks are on the library's list of threads | `glibc/thread_list`, `musl` |
//! | `setuid` reaches each kernel thread once | its signal is handled for the host | `glibc/setxid`, `musl/calls` |
//! | the kernel knows the thread id in a descriptor | the calls that pass it on get the host's | `pthread_calls`, `static_calls` |
//! | a change to a kernel thread concerns only its maker | that goroutine keeps the thread | `thread_state` |
//! | a fork leaves one thread, whose block is the caller's | the host's memory is kept from reuse | `Library::enter_child` |
//! | a thread's end runs destructors, and releases robust mutexes | [`run_destructors`] does | `glibc/teardown`, `musl`, `robust` |
//! | a new thread has new thread-locals | [`renew`] restores them | `glibc/renewal`, `musl` |
//!
//! That takes symbols which are private to the library, as debuggers and sanitizers do. So a program links and runs
//! without them, and nothing is used before `self_test` has shown that it works.
//!
//! The other way to get a block is to let `pthread_create` build one and end only its kernel thread. That needs no
//! private symbol to begin with, but costs a real thread's start for each block, and still needs them for the last
//! five rows above.
//!
//! Invariants:
//! 1. A [`ControlBlock`] owns its memory, which stays mapped for as long as the library's list can lead to it.
//! 2. At most one thread pointer is at a block, and only while a [`Mount`] has it. Meanwhile the header names the host.
//! 3. The *host words* are thread-locals that belong to the kernel thread, such as the cache and the arena of glibc's
//!    `malloc`. They are copied along whenever the thread pointer moves.
//! 4. A function that moves the thread pointer uses no thread-local, and is never inlined, and nor is the code
//!    that it calls meanwhile. The compiler takes the thread pointer for a constant within a function.

mod block;
mod float_mode;
mod heritage;
mod image;
mod layout;
#[cfg_attr(target_env = "gnu", path = "glibc/mod.rs")]
#[cfg_attr(target_env = "musl", path = "musl/mod.rs")]
mod library;
pub(super) mod linking;
mod lock;
mod module;
mod mount;
mod pthread_calls;
mod robust;
mod self_test;
#[cfg(target_feature = "crt-static")]
mod static_calls;
mod storage;
#[cfg(target_feature = "crt-static")]
mod system_calls;
#[cfg(test)]
mod tests;
mod thread_id;
mod thread_pointer;
mod thread_state;

pub(crate) use block::{Finished, free, renew, run_destructors};
pub(crate) use heritage::Heritage;
pub(crate) use layout::{ControlBlock, prefetch};
pub(crate) use mount::{Mount, can_leave_host, is_on_block, on_host};
pub(crate) use pthread_calls::allow_priority_inheritance;
pub(crate) use self_test::{Support, support};
pub(crate) use thread_state::{before_system_call, watch_thread_state};
