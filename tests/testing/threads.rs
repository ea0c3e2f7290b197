//! The programs of `tests/threads`, under `#[gmp::test]`.

macro_rules! tests {
    ($($name:ident => $body:expr,)*) => {$(
        #[gmp::test]
        fn $name() {
            $body
        }
    )*};
}
crate::programs::programs!(tests);
