//! Go's concurrency for Rust: plain blocking code on goroutines, with no `async`.
//!
//! ```no_run
//! use gmp::{go, net::TcpListener};
//!
//! #[gmp::main]
//! fn main() -> std::io::Result<()> {
//!     for conn in TcpListener::bind("127.0.0.1:8080")?.incoming() {
//!         let conn = conn?;
//!         go!(move || std::io::copy(&mut &conn, &mut &conn));
//!     }
//!     Ok(())
//! }
//! ```
//!
//! # The model
//!
//! A *goroutine* (G) is a function running on a stack of its own, like a thread, but it costs about
//! 14 KB and is switched in user space. A few OS threads (M) take turns running goroutines, and each
//! needs one of a fixed number of *processors* (P) to do so, by default one for each CPU.
//!
//! - **A goroutine looks like a thread.** Each goroutine is a *virtual thread*: it starts with thread-locals of its
//!   own, so every crate takes it for an ordinary thread.
//! - **Waiting is cheap.** A goroutine that waits for a channel, lock, timer or socket is *parked*, and its
//!   thread runs another. That goes for gmp's calls and, under [`#[gmp::main]`](main), for those of std and
//!   other crates.
//! - **Blocking is safe.** When it has to block its thread, as on a disk, a monitor thread hands its P to
//!   another thread.
//! - **Computing is safe.** After its 10 ms time slice it is preempted, and the others have their turn.
//! - **Threads and goroutines mix.** Every call works from a plain thread too. Returning from `main` ends the
//!   process.
//!
//! Where Rust already has a name, gmp uses it:
//!
//! | gmp | has the API of |
//! |---|---|
//! | [`spawn`], [`scope`], [`sleep`], [`park`], [`Builder`], [`JoinHandle`] | `std::thread` |
//! | [`sync`] | `std::sync`, plus Go's `WaitGroup`, `Context` and `ErrGroup` |
//! | [`chan`], [`select!`] | `crossbeam_channel`, plus `close` |
//! | [`net`] | `std::net` and `std::os::unix::net`, plus `close`, deadlines and contexts |
//!
//! When a program misbehaves, see [`dump()`], [`stats`] and [`trace`].
//!
//! | feature | adds |
//! |---|---|
//! | `http` | `gmp::http`: a server and a client for HTTP/1 and 2, with TLS. It turns `tokio` on |
//! | `tracing` | `compat::Subscriber`, for any number of goroutines with spans |
//! | `tokio` | a tokio runtime inside gmp's, for [`block_on`] and [`spawn_future`]; its I/O traits for [`compat::Async`] |
//! | `futures-io` | that crate's `AsyncRead` and `AsyncWrite` for [`compat::Async`] |
//! | `metrics` | `gmp::metrics`, which exports [`Stats`] |
//!
//! # Without the attribute
//!
//! In a library, or under a plain `#[test]`, the first spawn starts the default [`Runtime`], and its goroutines are
//! virtual threads too. Only the blocking calls of std and other crates differ: each holds a thread, unless the
//! program says [`intercept!`].

#![deny(unsafe_code)]

/// Keeps its items on the platforms that Cargo.toml names, and is one error on all others.
macro_rules! where_supported {
    ($platforms:meta; $($item:item)*) => {
        #[cfg(not($platforms))]
        compile_error!("gmp supports only Linux and macOS, on x86-64 and aarch64");
        $(#[cfg($platforms)] $item)*
    };
}

where_supported! {
    all(
        any(target_os = "linux", target_os = "macos"),
        any(target_arch = "x86_64", target_arch = "aarch64"),
        target_pointer_width = "64"
    );

    pub mod compat;
    #[cfg(feature = "metrics")]
    pub mod metrics;

    mod attributes;
    mod future;
    mod go;
    mod join_handle;
    mod runtime;
    mod spawn;

    #[doc(hidden)]
    pub use attributes::expansion as __private;
    #[doc(inline)]
    pub use attributes::{main, test};
    pub use future::block_on;
    pub use join_handle::{JoinFuture, JoinHandle};
    pub use runtime::{Runtime, RuntimeBuilder};
    pub use spawn::{Builder, spawn, spawn_future};

    #[doc(inline)]
    pub use gmp_core::{
        Dump, Goroutine, Histogram, Interception, LocalKey, OnPanic, Priority, ProcStats, Scope, ScopedJoinHandle, Sleep, Stats, VirtualThreads,
        blocking, checkpoint, current, dump, goroutine_local, grow, in_goroutine, is_virtual_thread, lock_os_thread, now, park,
        park_timeout, pinned, procs, scope, set_procs, settle, sleep, sleep_async, sleep_until, sleep_until_async, stats, trace, yield_now,
    };
    #[cfg(feature = "http")]
    #[doc(inline)]
    pub use gmp_http as http;
    #[doc(inline)]
    pub use gmp_intercept::intercept;
    #[doc(inline)]
    pub use gmp_net::{net, signal};
    #[doc(inline)]
    pub use gmp_sync::{chan, select, select_biased, sync};
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/from-go.md")]
struct FromGo;

#[cfg(all(doctest, feature = "http"))]
#[doc = include_str!("../docs/http.md")]
struct Http;

#[cfg(doctest)]
#[doc = include_str!("../docs/virtual-threads.md")]
struct VirtualThreadsPage;
