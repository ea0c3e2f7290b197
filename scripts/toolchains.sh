# Toolchains from conda-forge and Debian, for the scripts that check other platforms.
home=${GMP_TOOLCHAINS:-$PWD/target/toolchains}
mkdir -p "$home"

# conda_environment NAME PACKAGE...
conda_environment() {
    [ -d "$home/$1/conda-meta" ] || micromamba create -qy -p "$home/$1" -c conda-forge "${@:2}"
}

# need PROGRAM PACKAGE...
need() {
    command -v "$1" >/dev/null || { apt-get update -qq && apt-get install -y -qq "${@:2}"; }
}

# use_rust VERSION [COMPONENT...]
use_rust() {
    local packages=("rust=$1")
    for component in "${@:2}"; do packages+=("rust-$component=$1"); done
    conda_environment "$1" "${packages[@]}"
    export PATH=$home/$1/bin:$PATH CARGO_TARGET_DIR=$PWD/target/cross-$1 CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=cc
}

use_cross_rust() {
    use_rust 1.94.0 src std-aarch64-unknown-linux-gnu std-aarch64-apple-darwin std-x86_64-pc-windows-msvc
}

# conda-forge has no standard library for musl, so it is built from source, and unwinds with gcc's library.
use_musl() {
    need musl-gcc musl-tools
    use_cross_rust
    mkdir -p "$home/musl"
    ln -sf "$(cc -print-file-name=libgcc_eh.a)" "$home/musl/libunwind.a"
    # That library calls one function that only glibc has.
    [ -e "$home/musl/find.o" ] || musl-gcc -c -O2 -fPIC scripts/musl-find-object.c -o "$home/musl/find.o"
    export RUSTC_BOOTSTRAP=1 CC_x86_64_unknown_linux_musl=musl-gcc CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_LINKER=musl-gcc
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-C link-self-contained=no -C relocation-model=static \
        -L native=$home/musl -L native=/usr/lib/x86_64-linux-musl -C link-arg=$home/musl/find.o -C link-arg=-lc"
}
