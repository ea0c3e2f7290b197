//! What is known about a descriptor, in one word.

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Flags(pub(super) u16);

impl Flags {
    pub const NONE: Self = Self(0);
    pub const CLOSED: Self = Self(1);
    /// The user asked for `WouldBlock` in place of waiting.
    pub const NONBLOCKING: Self = Self(1 << 1);
    /// Other code has had the descriptor, and may have duplicated or reconfigured it.
    pub const EXPOSED: Self = Self(1 << 2);
    /// `O_NONBLOCK` may be clear.
    pub const MAY_BLOCK: Self = Self(1 << 3);
    /// `O_NONBLOCK` is to be cleared again at the end.
    pub const WAS_BLOCKING: Self = Self(1 << 4);
    /// The protocol is known to be TCP.
    pub const TCP: Self = Self(1 << 5);
    /// A TCP listener that this crate opened.
    pub const LISTENING: Self = Self(1 << 6);
    /// Other programs use the open file, so its `O_NONBLOCK` is left as it is.
    pub const FOREIGN_MODE: Self = Self(1 << 7);
    /// `set_context` has given it a context.
    pub const HAS_CONTEXT: Self = Self(1 << 8);
    /// `readable` has made its channel.
    pub const WATCHED: Self = Self(1 << 9);
}

impl std::ops::BitOr for Flags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl std::ops::BitAnd for Flags {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}
