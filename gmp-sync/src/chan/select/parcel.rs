//! A slot for a message whose type a [`Select`](super::Select) has forgotten.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};

type Inline = MaybeUninit<[usize; 4]>;

/// Holds an `Option<T>`, which it never drops: its owner empties it first.
pub(super) enum Parcel {
    /// A sender needs none.
    Absent,
    Inline(Inline),
    Boxed(NonNull<u8>, Layout),
}

impl Parcel {
    /// Holds `None::<T>`.
    pub(super) fn new<T>() -> Self {
        let layout = Layout::new::<Option<T>>();
        let mut parcel = if layout.size() <= size_of::<Inline>() && layout.align() <= align_of::<Inline>() {
            Self::Inline(Inline::uninit())
        } else {
            Self::Boxed(NonNull::from(Box::leak(Box::<Option<T>>::new_uninit())).cast(), layout)
        };
        // SAFETY: either kind of storage is large and aligned enough.
        unsafe { parcel.slot().cast::<Option<T>>().write(None) };
        parcel
    }

    /// The slot, valid until the parcel is next used or moved.
    pub(super) fn slot(&mut self) -> *mut () {
        match self {
            Self::Absent => ptr::null_mut(),
            Self::Inline(storage) => storage.as_mut_ptr().cast(),
            Self::Boxed(storage, _) => storage.as_ptr().cast(),
        }
    }
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if let Self::Boxed(storage, layout) = *self
            && layout.size() != 0
        {
            // SAFETY: `new` leaked a box of this layout.
            unsafe { alloc::dealloc(storage.as_ptr(), layout) };
        }
    }
}
