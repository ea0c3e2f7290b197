//! Stands in for `linux::sample` where other threads' backtraces cannot be had.

pub(crate) type Locate = fn(usize) -> Option<(u64, usize)>;

#[expect(dead_code)]
pub(crate) struct Target<'a> {
    pub thread: i32,
    pub goroutine: u64,
    pub is_there: &'a dyn Fn() -> bool,
}

pub(crate) fn backtraces(targets: &[Target<'_>], _: Locate) -> Vec<Result<Vec<usize>, &'static str>> {
    vec![Err("this system does not show other threads' stacks"); targets.len()]
}

pub(crate) fn is_handler(_: usize) -> bool {
    false
}

pub(crate) fn resolve(_: usize, _: impl FnMut(String, Option<String>)) {}
