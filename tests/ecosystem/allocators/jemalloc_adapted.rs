//! jemalloc behind the adapter, as the global allocator.

mod checks;
#[path = "../../support/mod.rs"]
mod support;

#[global_allocator]
static ALLOCATOR: gmp::compat::Allocator<tikv_jemallocator::Jemalloc> =
    gmp::compat::Allocator::new(tikv_jemallocator::Jemalloc);

#[test]
fn blocks_survive_moves_and_their_maker() {
    checks::blocks_survive_moves_and_their_maker();
}

#[test]
fn there_is_no_warning() {
    checks::warnings_about_the_adapter(0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_virtual_thread_gets_no_heap_of_its_own() {
    checks::a_virtual_thread_gets_no_heap_of_its_own();
}
