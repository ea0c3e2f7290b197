//! Goroutine stacks: reservations that grow as they are touched, and are given back when unused.
//!
//! ```text
//!  low                                                                          high
//!  … │ guard │ untouched …  ◀── grows │ live frames │ colour │ next stack's guard │ …
//!            ▲ limit                                ▲ top
//! ```
//!
//! Stacks lie end to end, so one page table serves a stack's top and its neighbour's guard. The
//! stride is an odd number of pages and the top is offset by a *colour*. Otherwise the hot frames of
//! all goroutines would compete for the same few sets of the TLB and the caches.
//!
//! Invariant: a [`Stack`] is the sole owner of its range, which stays mapped while the `Stack` exists.

// Each file uses only those before it.
mod layout;

mod mappings;

mod commit;
mod coroutine;
mod guard;

mod chunk;

pub(crate) mod pool;

mod inheritance;

pub(crate) use commit::{SIGNAL_FRAME, commit_for};
pub(crate) use coroutine::{Coroutine, SWITCH_FRAMES, Yielder};
pub(crate) use guard::{prefer_mprotect, set_temporary_guard};
pub(crate) use inheritance::{Fork, is_withheld};
pub(crate) use layout::{GUARD_SIZE, SIZE_UNIT, Stack, dump_frames, release_below};
pub(crate) use mappings::ThreadMappings;
