//! The tokio runtime that runs inside a gmp runtime. Depend on `gmp`, not on this.
//!
//! tokio's runtime is the stock one. Its threads are goroutines wherever calls are intercepted, so its reactor waits in
//! gmp's poller and its timers follow fake time. It runs only what `tokio::spawn` gives it: the futures of `block_on`
//! and `spawn_future` are polled by gmp, and only find tokio's sockets and timers through its *context*.
//!
//! | file | job |
//! |---|---|
//! | `hosted` | starting and ending the runtime, and entering its context |
//! | `inside` | polling and dropping a future in that context |

#![forbid(unsafe_code)]

mod hosted;
mod inside;

pub use hosted::Hosted;
pub use inside::{Inside, block_on};
pub use tokio::runtime::Handle;
