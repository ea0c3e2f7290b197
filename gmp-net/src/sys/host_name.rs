//! Finding the text inside std's own `ToSocketAddrs` types.
//!
//! The trait promises neither `Send` nor `'static`, so a value cannot be left with a lookup that its caller has
//! given up on. Its text can be copied, though, if its type is known. `Any` cannot tell, since a type with a
//! lifetime has no `TypeId`; `typeid` gives that of the same type with `'static` in the lifetime's place.

use std::any::TypeId;

/// The text of a string or of a string and a port, behind at most two references.
pub(crate) fn host_name<A>(address: &A) -> Option<(&str, Option<u16>)> {
    macro_rules! try_types {
        ($($type:ty),* => |$value:ident| $parts:expr) => {$(
            if typeid::of::<A>() == TypeId::of::<$type>() {
                // SAFETY: `A` is this type but for its lifetimes. They outlive the borrow of `address`, to
                // which the signature limits the result.
                let $value = unsafe { &*std::ptr::from_ref(address).cast::<$type>() };
                return Some($parts);
            }
        )*};
    }
    try_types!(&str, &&str, &&&str, String, &String, &&String => |text| (&text[..], None));
    try_types!((&str, u16), &(&str, u16), &&(&str, u16) => |pair| (pair.0, Some(pair.1)));
    try_types!((String, u16), &(String, u16), &&(String, u16) => |pair| (&pair.0, Some(pair.1)));
    None
}
