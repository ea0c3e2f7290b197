//! Polls a connection, and lends its goroutine to a handler while the connection has nothing to do.
//!
//! An HTTP/1 connection mostly just waits while its handler runs. Starting another goroutine for the handler, and
//! then waking the connection, would cost two more turns in the scheduler, and often the wake-up of an idle thread.
//! So the driver puts the connection aside and calls the handler itself. The connection may still need a poll in the
//! meantime: its client leaves, a timer fires, the server shuts down. Its waker then starts a new driver.
//!
//! | state | a wake-up | left when |
//! |---|---|---|
//! | `Polling` | is noted, and the driver has another turn | the poll is over |
//! | `Waiting` | wakes the driver | the driver is woken or polled |
//! | `Aside` | starts a new driver, once | that driver starts, or the handler returns: the first takes the connection |
//!
//! The driver that has the connection is the only one to change the state to `Waiting` or `Aside`. A handler's driver
//! looks at the state before it passes the response on, so it never finds the connection aside for a later request.

use super::handler::Peer;
use gmp_core::Spawner;
use gmp_core::shim::{Mutex, lock};
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

struct Connection {
    future: Pin<Box<dyn Future<Output = ()> + Send>>,
    peer: Arc<Peer>,
}

enum State {
    Polling { is_woken: bool },
    Waiting(Waker),
    Aside { connection: Connection, is_woken: bool },
}

/// The connection's waker, which stays the same from one driver to the next.
struct Shared {
    state: Mutex<State>,
    spawner: Spawner,
}

struct Driver {
    /// `None` while it is aside.
    connection: Option<Connection>,
    shared: Arc<Shared>,
    waker: Waker,
}

/// Runs `future`, which is the connection to `peer`, on the caller's runtime.
pub(super) fn start(peer: Arc<Peer>, future: impl Future<Output = ()> + Send + 'static) {
    let shared =
        Shared { state: Mutex::new(State::Polling { is_woken: false }), spawner: Spawner::current() };
    Arc::new(shared).drive(Connection { future: Box::pin(future), peer });
}

impl Shared {
    fn drive(self: Arc<Self>, connection: Connection) {
        let waker = Waker::from(Arc::clone(&self));
        gmp_core::spawn_future(Driver { connection: Some(connection), shared: self, waker });
    }

    /// Takes the connection if it is aside.
    fn take(&self) -> Option<Connection> {
        let mut state = lock(&self.state);
        match mem::replace(&mut *state, State::Polling { is_woken: false }) {
            State::Aside { connection, .. } => return Some(connection),
            other => *state = other,
        }
        None
    }
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let mut state = lock(&self.state);
        if let State::Aside { is_woken, .. } = &mut *state {
            if !mem::replace(is_woken, true) {
                drop(state);
                // If this goroutine cannot start, the connection is still there when the handler returns.
                let shared = Arc::clone(self);
                self.spawner.spawn(move || _ = shared.take().map(|connection| shared.drive(connection)));
            }
        } else if let State::Waiting(driver) = mem::replace(&mut *state, State::Polling { is_woken: true }) {
            drop(state);
            driver.wake();
        }
    }
}

impl Driver {
    fn poll_connection(&mut self) -> Poll<()> {
        *lock(&self.shared.state) = State::Polling { is_woken: false };
        let connection = self.connection.as_mut().expect("a driver ends when it loses its connection");
        connection.future.as_mut().poll(&mut Context::from_waker(&self.waker))
    }

    /// Puts the connection aside, unless it needs another poll.
    fn put_aside(&mut self) -> bool {
        let mut state = lock(&self.shared.state);
        let connection = self.connection.take_if(|_| matches!(*state, State::Polling { is_woken: false }));
        connection.map(|connection| *state = State::Aside { connection, is_woken: false }).is_some()
    }

    fn wait(&self, driver: &Waker) {
        let mut state = lock(&self.shared.state);
        if matches!(*state, State::Polling { is_woken: false }) {
            *state = State::Waiting(driver.clone());
        } else {
            drop(state);
            driver.wake_by_ref();
        }
    }
}

impl Future for Driver {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        // Goroutine-locals last for one poll, and each handler must find them fresh.
        let mut may_lend = true;
        while self.poll_connection().is_pending() {
            let call = self.connection.as_ref().and_then(|connection| connection.peer.take_call());
            match call {
                Some(call) if mem::take(&mut may_lend) && self.put_aside() => {
                    call.run(|| self.connection = self.shared.take());
                    if self.connection.is_none() {
                        break;
                    }
                }
                call => {
                    call.into_iter().for_each(|call| call.spawn());
                    self.wait(cx.waker());
                    return Poll::Pending;
                }
            }
        }
        Poll::Ready(())
    }
}
