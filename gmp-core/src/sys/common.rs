//! What the module of each operating system shares with the portable modules above it.

/// Why the kernel has raised a fault.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    /// An access to this address.
    Access(usize),
    /// It gives no address. One cause is that another signal's frame did not fit below this stack pointer.
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Unexplained { stack_pointer: usize },
}

/// How many more bytes the host allows the process. `None` is no limit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Room {
    /// Of any mapping: `ulimit -v`.
    pub address_space: Option<usize>,
    /// Of writable mappings, touched or not: strict overcommit, or `ulimit -d`.
    pub commit: Option<usize>,
}

pub(crate) fn page_size() -> usize {
    // SAFETY: a query without pointers.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}
