//! Small threaded programs. Each test binary that includes this runs them all in its own way.
//!
//! Those in the list `compared` are compiled twice, once with `thread` for `std::thread` and once with `thread` for
//! `gmp`. Their own assertions must hold both times, and the two results must be equal.

#![allow(clippy::duplicate_mod, reason = "the same programs are compiled against two libraries")]

#[path = "."]
pub mod on_std {
    use std::thread;
    pub mod ending;
    pub mod generated;
    pub mod parking;
    pub mod starting;
}

#[path = "."]
pub mod on_gmp {
    use gmp as thread;
    pub mod ending;
    pub mod generated;
    pub mod parking;
    pub mod starting;
}

pub mod goroutines;

use std::cell::RefCell;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(2);

/// Runs a closure when it is dropped.
pub struct OnDrop(Option<Box<dyn FnOnce()>>);

impl OnDrop {
    pub fn new(action: impl FnOnce() + 'static) -> Self {
        Self(Some(Box::new(action)))
    }
}

impl Drop for OnDrop {
    fn drop(&mut self) {
        self.0.take().unwrap()();
    }
}

/// Has a thread-local's destructor run `action`.
pub fn at_exit(action: impl FnOnce() + 'static) {
    thread_local!(static ACTIONS: RefCell<Vec<OnDrop>> = const { RefCell::new(Vec::new()) });
    ACTIONS.with_borrow_mut(|actions| actions.push(OnDrop::new(action)));
}

/// What a program's threads have seen, in order.
#[derive(Clone, Default)]
pub struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    pub fn add(&self, note: impl ToString) {
        self.0.lock().unwrap().push(note.to_string());
    }

    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

/// Panics without a message on stderr.
fn fail<T: Send + 'static>(payload: T) -> ! {
    std::panic::resume_unwind(Box::new(payload))
}

/// Calls `$tests! { name => body, ... }` with every program.
macro_rules! programs {
    ($tests:ident) => {
        $crate::programs::programs! {
            $tests
            compared [
                starting::an_rc_from_a_thread_local_is_held_across_sleep
                starting::each_starts_with_fresh_thread_locals
                starting::each_starts_with_fresh_pthread_keys
                starting::each_has_a_thread_id_of_its_own
                starting::nothing_is_left_of_a_predecessors_panic
                starting::nothing_is_left_of_a_predecessors_name
                starting::an_initialiser_that_panics_is_tried_again
                starting::children_inherit_no_thread_locals
                ending::joined_workers_have_flushed_their_logs
                ending::destructors_run_after_a_panic_and_are_not_panicking
                ending::a_destructor_runs_on_its_thread_and_may_wait
                ending::a_destructor_may_start_and_join_a_thread
                ending::a_key_is_out_of_reach_from_its_destructor_on
                ending::a_key_that_a_destructor_initialises_is_destroyed_too
                ending::a_key_without_a_destructor_stays_in_reach
                ending::keys_are_destroyed_in_the_same_order
                ending::destructors_of_pthread_keys_have_run_before_the_join
                ending::a_detached_thread_drops_its_result_and_its_thread_locals
                ending::join_gives_the_result_or_the_panics_payload
                parking::a_handles_unpark_ends_stds_park
                parking::stds_unpark_ends_park
                parking::a_token_that_came_first_serves_either_park
                parking::tokens_of_either_kind_do_not_add_up
                parking::a_new_thread_has_no_token
                parking::other_waits_leave_the_token
                parking::two_threads_take_turns_with_mixed_calls
                generated::random_trees_of_threads_see_the_same
            ]
            on_goroutines_only [
                destructors_have_run_before_a_scope_or_run_returns
                pooled_goroutines_have_thread_locals_to_themselves
                pooled_goroutines_and_virtual_threads_leave_nothing_to_each_other
                pooled_goroutines_have_one_park_token
                a_poll_has_thread_locals_to_itself
                polls_and_virtual_threads_leave_nothing_to_each_other
                nothing_bound_to_a_thread_crosses_lock_os_thread
            ]
        }
    };
    ($tests:ident compared [$($file:ident::$name:ident)*] on_goroutines_only [$($only:ident)*]) => {
        $tests! {
            $($name => {
                let expected = std::thread::spawn($crate::programs::on_std::$file::$name).join().unwrap();
                assert_eq!($crate::programs::on_gmp::$file::$name(), expected);
            },)*
            $($only => $crate::programs::goroutines::$only(),)*
        }
    };
}
pub(crate) use programs;

/// This holds only where calls are intercepted.
#[allow(dead_code, reason = "one test binary intercepts nothing")]
pub fn names_reach_std() {
    let name = || std::thread::current().name().map(str::to_owned);
    for wanted in ["a", "a name that is too long for the kernel's fifteen bytes", "größe"] {
        let named = gmp::Builder::new().name(wanted.into()).spawn(name).unwrap();
        assert_eq!(named.join().unwrap().as_deref(), Some(wanted));
    }
    assert_eq!(gmp::spawn(name).join().unwrap(), None);
}
