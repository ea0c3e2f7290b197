//! The public name of a reference to a slot. Its methods are in `api`.

use super::reference::SlotRef;

/// A handle to a goroutine, or to a plain thread.
///
/// ```
/// let child = gmp::spawn(|| gmp::current().id());
/// let id = child.goroutine().id();
/// assert_eq!(child.join().unwrap(), id);
/// ```
#[derive(Clone)]
#[repr(transparent)]
pub struct Goroutine(pub(crate) SlotRef);

impl Goroutine {
    pub(crate) fn view(reference: &SlotRef) -> &Self {
        // SAFETY: `repr(transparent)`.
        unsafe { &*std::ptr::from_ref(reference).cast() }
    }
}
