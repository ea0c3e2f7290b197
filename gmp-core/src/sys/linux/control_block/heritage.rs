//! What a thread takes over from the one that starts it.

use super::float_mode;
use super::mount::own_header;
use std::sync::atomic::Ordering::Relaxed;

/// A creator's name and floating-point mode.
pub(crate) struct Heritage {
    name: [u8; 16],
    float_mode: u32,
}

impl Heritage {
    pub(crate) fn of_caller() -> Self {
        let name = own_header().map(|header| header.name.each_ref().map(|byte| byte.load(Relaxed)));
        Self { name: name.unwrap_or_default(), float_mode: float_mode::get() }
    }

    /// For a virtual thread that has just begun.
    pub(crate) fn accept(self) {
        let Some(header) = own_header() else { return };
        header.name.iter().zip(self.name).for_each(|(kept, byte)| kept.store(byte, Relaxed));
        float_mode::change(float_mode::get(), self.float_mode);
    }
}
