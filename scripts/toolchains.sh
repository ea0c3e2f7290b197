# What the shell scripts share: toolchains and programs from conda-forge and Debian. Several scripts may install at once.
home=${GMP_TOOLCHAINS:-$PWD/target/toolchains}
mkdir -p "$home"

# Prints the comment at the top of the calling script.
usage() {
    sed -n '1d; /^#/!q; s/^# \?//p' "scripts/${0##*/}" >&2
    exit 2
}

# Ends the script with the status that scripts/check-all reports as "could not run".
cannot_run() {
    echo "cannot run: $1" >&2
    exit 77
}

# conda_environment NAME PACKAGE...
conda_environment() {
    (
        flock 9
        [ ! -d "$home/$1/conda-meta" ] || exit 0
        micromamba create -qy -p "$home/$1" -c conda-forge "${@:2}" 9>&- || { rm -rf "${home:?}/$1" && exit 1; }
    ) 9>"$home/conda.lock" || cannot_run "micromamba could not install ${*:2}"
}

# use_program NAME, which is also the name of its package on conda-forge
use_program() {
    command -v "$1" >/dev/null || { conda_environment "$1" "$1" && export PATH=$PATH:$home/$1/bin; }
}

# need_packages DEBIAN_PACKAGE... On another distribution, they are left to the user.
need_packages() {
    command -v dpkg >/dev/null || return 0
    (
        flock 9
        ! dpkg -s "$@" >/dev/null 2>&1 || exit 0
        export DEBIAN_FRONTEND=noninteractive
        { apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@" >/dev/null; } 9>&-
    ) 9>"$home/apt.lock" || cannot_run "apt-get could not install $*"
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
    need_packages musl-tools
    use_cross_rust
    mkdir -p "$home/musl"
    ln -sf "$(cc -print-file-name=libgcc_eh.a)" "$home/musl/libunwind.a"
    # That library calls one function that only glibc has.
    [ -e "$home/musl/find.o" ] || musl-gcc -c -O2 -fPIC scripts/musl-find-object.c -o "$home/musl/find.o"
    export RUSTC_BOOTSTRAP=1 CC_x86_64_unknown_linux_musl=musl-gcc CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_LINKER=musl-gcc
    export CARGO_TARGET_X86_64_UNKNOWN_LINUX_MUSL_RUSTFLAGS="-C link-self-contained=no -C relocation-model=static \
        -L native=$home/musl -L native=/usr/lib/x86_64-linux-musl -C link-arg=$home/musl/find.o -C link-arg=-lc"
}
