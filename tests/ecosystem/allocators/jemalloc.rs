//! jemalloc, whose heaps belong to threads, as the global allocator.

mod checks;
#[path = "../../support/mod.rs"]
mod support;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

#[test]
fn blocks_survive_moves_and_their_maker() {
    checks::blocks_survive_moves_and_their_maker();
}

#[test]
fn there_is_one_warning() {
    checks::warnings_about_the_adapter(1);
}
