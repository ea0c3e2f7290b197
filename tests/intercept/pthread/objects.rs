//! pthread's objects, and calls on them by name, so that a test can choose between glibc's definition and gmp's.

use libc::{c_int, c_void};
use std::cell::UnsafeCell;
use std::ffi::CString;
use std::mem::zeroed;
use std::time::Duration;

/// Whose definitions are called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Library {
    Glibc,
    Program,
}

/// A function that takes up to four words.
#[derive(Clone, Copy)]
pub struct Function(unsafe extern "C" fn(usize, usize, usize, usize) -> c_int);

impl Library {
    pub fn find(self, name: &str) -> Function {
        let handle = if self == Self::Glibc { libc::RTLD_NEXT } else { libc::RTLD_DEFAULT };
        let text = CString::new(name).unwrap();
        // SAFETY: the names are C strings. A function ignores the arguments that it does not take.
        unsafe {
            let mut address = std::ptr::null_mut();
            if self == Self::Glibc && name.starts_with("pthread_cond_") {
                address = libc::dlvsym(handle, text.as_ptr(), c"GLIBC_2.3.2".as_ptr());
            }
            if address.is_null() {
                address = libc::dlsym(handle, text.as_ptr());
            }
            assert!(!address.is_null(), "there is no {name}");
            Function(std::mem::transmute::<*mut c_void, unsafe extern "C" fn(_, _, _, _) -> _>(address))
        }
    }

    pub fn call(self, name: &str, arguments: &[usize]) -> c_int {
        self.find(name).call(arguments)
    }
}

impl Function {
    pub fn call(self, arguments: &[usize]) -> c_int {
        let word = |index| arguments.get(index).copied().unwrap_or(0);
        // SAFETY: the tests pass what the function takes: numbers, and the addresses of live objects.
        unsafe { self.0(word(0), word(1), word(2), word(3)) }
    }
}

/// Room for any of pthread's objects or their attributes.
pub struct Object(Box<UnsafeCell<[u64; 8]>>);

// SAFETY: only pthread's calls touch it.
unsafe impl Sync for Object {}

impl Object {
    pub fn blank() -> Self {
        Self(Box::default())
    }

    pub fn at(&self) -> usize {
        self.0.get() as usize
    }

    /// A `pthread_KIND_t`. Each setting is the end of the name of a `pthread_KINDattr_set` call, and its value.
    pub fn new(library: Library, kind: &str, settings: &[(&str, c_int)], count: usize) -> Self {
        let (object, attributes) = (Self::blank(), Self::blank());
        assert_eq!(library.call(&format!("pthread_{kind}attr_init"), &[attributes.at()]), 0);
        for &(name, value) in settings {
            assert_eq!(
                library.call(&format!("pthread_{kind}attr_set{name}"), &[attributes.at(), value as usize]),
                0
            );
        }
        assert_eq!(library.call(&format!("pthread_{kind}_init"), &[object.at(), attributes.at(), count]), 0);
        object
    }

    pub fn semaphore(is_shared: bool, value: usize) -> Self {
        let object = Self::blank();
        assert_eq!(Library::Glibc.call("sem_init", &[object.at(), is_shared.into(), value]), 0);
        object
    }
}

pub fn now(clock: libc::clockid_t) -> Duration {
    // SAFETY: it writes that `timespec`.
    unsafe {
        let mut now: libc::timespec = zeroed();
        libc::clock_gettime(clock, &mut now);
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }
}
