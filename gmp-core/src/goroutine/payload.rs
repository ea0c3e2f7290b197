//! A goroutine's closure, and then its result, with their types erased.

use std::any::Any;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};

pub(super) type Panic = Box<dyn Any + Send>;
pub(super) type Space = [MaybeUninit<usize>; 6];

/// Holds a [`Stage`] in place if it fits, so that most goroutines need no allocation, or else boxed.
pub(super) struct Payload {
    pub operations: Option<&'static Operations>,
    pub space: Space,
}

impl Default for Payload {
    fn default() -> Self {
        Self { operations: None, space: [MaybeUninit::uninit(); 6] }
    }
}

impl Payload {
    /// Stores `closure` in a payload that holds nothing.
    #[inline]
    pub(super) fn fill<F: FnOnce() -> T, T>(&mut self, closure: F) {
        // SAFETY: the space has the size and alignment of what is written to it.
        unsafe {
            self.operations = Some(&Stage::<F, T>::OPERATIONS);
            let (space, stage) = (&raw mut self.space, Stage::<F, T> { closure: ManuallyDrop::new(closure) });
            if Stage::<F, T>::IN_PLACE {
                space.cast::<Stage<F, T>>().write(stage);
            } else {
                space.cast::<*mut Stage<F, T>>().write(Box::into_raw(Box::new(stage)));
            }
        }
    }
}

union Stage<F, T> {
    closure: ManuallyDrop<F>,
    result: ManuallyDrop<Result<T, Panic>>,
}

/// A [`Stage`] with its types erased. All need the right stage, and the right to it (invariant 3).
pub(super) struct Operations {
    /// Only for a future, which is polled to its end before `call`. While it is pending, gives its `ParkToken`.
    pub poll: Option<unsafe fn(*mut Space) -> Option<*const ()>>,
    /// Calls the closure, or drops it in favour of a given failure. Returns the failure, if any.
    pub call: unsafe fn(*mut Space, Option<Panic>) -> Option<*const (dyn Any + Send)>,
    /// Moves the result to where the second pointer points.
    pub take_result: unsafe fn(*mut Space, *mut ()),
    pub drop_result: unsafe fn(*mut Space),
}

impl<F: FnOnce() -> T, T> Stage<F, T> {
    const IN_PLACE: bool =
        size_of::<Self>() <= size_of::<Space>() && align_of::<Self>() <= align_of::<Space>();
    const OPERATIONS: Operations = Operations {
        poll: None,
        call: Self::call,
        take_result: Self::take_result,
        drop_result: Self::drop_result,
    };

    unsafe fn locate(space: *mut Space) -> *mut Self {
        // SAFETY: `fill` stored the box's pointer there.
        if Self::IN_PLACE { space.cast() } else { unsafe { space.cast::<*mut Self>().read() } }
    }

    unsafe fn call(space: *mut Space, failure: Option<Panic>) -> Option<*const (dyn Any + Send)> {
        // SAFETY: the stage holds the closure, which is moved out once, and replaced by the result.
        unsafe {
            let stage = Self::locate(space);
            let closure = AssertUnwindSafe(&mut (*stage).closure);
            let result = match failure {
                None => catch_unwind(move || ManuallyDrop::take({ closure }.0)()),
                Some(failure) => {
                    contain(|| ManuallyDrop::drop(closure.0));
                    Err(failure)
                }
            };
            (*stage).result = ManuallyDrop::new(result);
            (*stage).result.as_ref().err().map(|panic| &raw const **panic)
        }
    }

    unsafe fn take_result(space: *mut Space, target: *mut ()) {
        // SAFETY: the stage holds the result, the target has its type, and the box is freed once.
        unsafe {
            let stage = Self::locate(space);
            target.cast::<Result<T, Panic>>().write(ManuallyDrop::take(&mut (*stage).result));
            if !Self::IN_PLACE {
                drop(Box::from_raw(stage));
            }
        }
    }

    unsafe fn drop_result(space: *mut Space) {
        // SAFETY: as in `take_result`.
        unsafe {
            let stage = Self::locate(space);
            let _free = (!Self::IN_PLACE).then(|| Box::from_raw(stage));
            ManuallyDrop::drop(&mut (*stage).result);
        }
    }
}

/// # Safety
/// The caller has the right to the payload (invariant 3).
#[inline]
pub(super) unsafe fn open(payload: *mut Payload) -> (&'static Operations, *mut Space) {
    // SAFETY: the caller's promise.
    unsafe { ((*payload).operations.expect("a goroutine's slot"), &raw mut (*payload).space) }
}

/// # Safety
/// The caller has the right to the result (invariant 3), whose type is `T`, and gives it up.
#[inline]
pub(super) unsafe fn take_result<T>(payload: *mut Payload) -> Result<T, Panic> {
    let mut result = MaybeUninit::<Result<T, Panic>>::uninit();
    // SAFETY: the caller's promise.
    unsafe {
        let (operations, space) = open(payload);
        (operations.take_result)(space, result.as_mut_ptr().cast());
        result.assume_init()
    }
}

/// Runs user code whose panic has nobody to go to. The panic hook has printed it already.
pub(super) fn contain(user_code: impl FnOnce()) {
    if let Err(panic) = catch_unwind(AssertUnwindSafe(user_code)) {
        catch_unwind(AssertUnwindSafe(|| drop(panic))).unwrap_or_else(mem::forget);
    }
}

pub(crate) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text =
        panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("(a payload that is not text)")
}
