//! The buffers and pipes that a copy holds only while it has bytes to move.

use crate::sys::{self, Pipe};
use crate::tuning::{COPY_BUFFER_SIZE, MAX_PIPES, SPARE_BUFFERS};
use crossbeam_utils::CachePadded;
use gmp_core::io::Process;
use gmp_core::shim::Mutex;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One spare for each P. A thread-local would keep one for each virtual thread.
type Spares<T> = [CachePadded<Mutex<T>>; SPARE_BUFFERS];

static BUFFERS: Spares<Vec<u8>> = [const { CachePadded::new(Mutex::new(Vec::new())) }; SPARE_BUFFERS];
static PIPES: Spares<Option<CountedPipe>> = [const { CachePadded::new(Mutex::new(None)) }; SPARE_BUFFERS];

/// It changes only when a pipe is opened or closed, not with each burst.
static OPEN_PIPES: AtomicUsize = AtomicUsize::new(0);

/// Room for `COPY_BUFFER_SIZE` bytes, which becomes the P's spare when it is dropped.
pub(super) struct Buffer(Vec<u8>);

impl Buffer {
    pub fn take() -> Self {
        let mut bytes = Vec::new();
        swap_with_spare(&BUFFERS, &mut bytes);
        bytes.clear();
        bytes.reserve_exact(COPY_BUFFER_SIZE);
        Self(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        swap_with_spare(&BUFFERS, &mut self.0);
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.0
    }
}

/// Returns which spare that is. Does nothing if another thread is at it.
fn swap_with_spare<T>(spares: &Spares<T>, own: &mut T) -> usize {
    let index = gmp_core::io::processor_index() % spares.len();
    if let Some(mut spare) = gmp_core::shim::try_lock(&spares[index]) {
        std::mem::swap(&mut *spare, own);
    }
    index
}

/// One of the `MAX_PIPES` that the process may have.
pub(super) struct CountedPipe(Pipe, Process);

impl CountedPipe {
    /// The P's spare, or a new one. `Ok(None)` if the process has enough pipes just now.
    pub fn take() -> std::io::Result<Option<Self>> {
        let mut spare = None;
        swap_with_spare(&PIPES, &mut spare);
        // A forked child shares its parent's pipes.
        if let Some(pipe) = spare.filter(|pipe| pipe.1.is_current()) {
            return Ok(Some(pipe));
        }
        if OPEN_PIPES.fetch_update(Relaxed, Relaxed, |open| (open < MAX_PIPES).then_some(open + 1)).is_err() {
            return Ok(None);
        }
        sys::call(Pipe::new)
            .map(|pipe| Some(Self(pipe, Process::current())))
            .inspect_err(|_| _ = OPEN_PIPES.fetch_sub(1, Relaxed))
    }
}

/// The Ps with which one direction has left pipes, as a bit for each. Those are closed when it ends.
#[derive(Default)]
pub(super) struct LeftPipes(u64);

const _: () = assert!(SPARE_BUFFERS <= u64::BITS as usize);

impl LeftPipes {
    /// Makes an empty pipe the P's spare.
    pub fn leave(&mut self, pipe: CountedPipe) {
        self.0 |= 1 << swap_with_spare(&PIPES, &mut Some(pipe));
    }
}

impl Drop for LeftPipes {
    fn drop(&mut self) {
        for (_, spare) in PIPES.iter().enumerate().filter(|(index, _)| self.0 >> index & 1 == 1) {
            let pipe = gmp_core::shim::lock(spare).take();
            drop(pipe);
        }
    }
}

impl Deref for CountedPipe {
    type Target = Pipe;

    fn deref(&self) -> &Pipe {
        &self.0
    }
}

impl Drop for CountedPipe {
    fn drop(&mut self) {
        OPEN_PIPES.fetch_sub(1, Relaxed);
    }
}
