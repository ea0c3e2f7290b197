//! Lists of buffers, and what is left of one after a partial transfer.

use libc::{c_int, c_void, iovec};

/// The most buffers that Linux takes in one call.
const MOST_BUFFERS: usize = 1024;

#[derive(Clone, Copy)]
pub(super) struct Buffers<'a>(&'a [iovec]);

pub(super) fn single(start: *const c_void, length: usize) -> [iovec; 1] {
    [iovec { iov_base: start.cast_mut(), iov_len: length }]
}

impl<'a> Buffers<'a> {
    pub(super) fn new(list: &'a [iovec]) -> Self {
        Self(list)
    }

    /// Empty if the kernel would refuse the list.
    pub(super) unsafe fn from_raw(list: *const iovec, count: usize) -> Self {
        let is_valid = !list.is_null() && count <= MOST_BUFFERS;
        // SAFETY: invariant 1.
        Self(if is_valid { unsafe { std::slice::from_raw_parts(list, count) } } else { &[] })
    }

    pub(super) fn total(self) -> usize {
        self.0.iter().fold(0, |total, buffer| total.saturating_add(buffer.iov_len))
    }

    /// Shows `call` what comes next after `done` bytes: the rest of a buffer that has been begun, or else all the
    /// buffers that are left. With `most`, it is never more than that of one buffer.
    pub(super) fn after<T>(
        self,
        mut done: usize,
        most: Option<usize>,
        call: impl FnOnce(*mut iovec, c_int) -> T,
    ) -> T {
        let mut rest = self.0;
        while let [first, others @ ..] = rest
            && done >= first.iov_len
        {
            (done, rest) = (done - first.iov_len, others);
        }
        match rest.first().filter(|_| done > 0 || most.is_some()) {
            None => call(rest.as_ptr().cast_mut(), rest.len() as c_int),
            Some(first) => {
                let length = (first.iov_len - done).min(most.unwrap_or(usize::MAX));
                call(single(first.iov_base.wrapping_byte_add(done), length).as_mut_ptr(), 1)
            }
        }
    }
}
