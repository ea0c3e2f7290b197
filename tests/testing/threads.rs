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

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[gmp::test]
fn names_reach_std() {
    crate::programs::names_reach_std();
}
