#!/usr/bin/env bash
# Installs what building, testing and linting need and this machine lacks. On a system without
# apt-get it says what to install. With --package it adds what `make package-test` needs.
set -euo pipefail
here=$(dirname "$0")
packages=() descriptions=()
sanitizing_clang=$("$here/../robustness/sanitize/compiler.sh" 2> /dev/null || echo clang-19)
release=$("$sanitizing_clang" -dumpversion 2> /dev/null || echo 19)

# need PACKAGE DESCRIPTION COMMAND...: the package is missing if the command fails.
need() {
    local package=$1 description=$2
    shift 2
    if ! "$@" > /dev/null 2>&1; then
        packages+=("$package")
        descriptions+=("$description")
    fi
}

links() {
    printf '#include <%s>\nint main(void) { return 0; }\n' "$1" |
        ${CC:-cc} -x c -o /dev/null - "${@:2}"
}

has_sanitizers() {
    CC=$sanitizing_clang links stdio.h -fsanitize=address
}

has_sanitizer_headers() {
    CC=clang links sanitizer/asan_interface.h
}

has_libclang() {
    [ -n "${LIBCLANG_PATH:-}" ] || compgen -G '/usr/lib/llvm-*/lib/libclang.so' ||
        compgen -G '/usr/lib*/libclang.so*'
}

need build-essential "a C compiler and binutils" links stdio.h
need git "git" command -v git
need libblis-serial-dev "BLIS 0.9 or later as a static archive (or set BLIS_DIR)" \
    "$here/../../src/scripts/blis.sh" --find ${CC:-cc}
need libcriterion-dev "Criterion" links criterion/criterion.h -lcriterion
need bindfs "bindfs, a FUSE file system to test on" command -v bindfs
need spin "SPIN, the model checker" command -v spin
need libclang-dev "libclang, for bindgen" has_libclang
need clang "clang" command -v clang
need libclang-rt-dev "clang's sanitizer headers, which the tests include" has_sanitizer_headers
need clang-19 "clang 19 or later, to sanitize with" command -v "$sanitizing_clang"
need "libclang-rt-${release%%.*}-dev" "that clang's sanitizers and libFuzzer" has_sanitizers
need "llvm-${release%%.*}" "that clang's llvm-cov and llvm-symbolizer" \
    command -v "$("$sanitizing_clang" -print-prog-name=llvm-cov 2> /dev/null)"
need clang-format "clang-format" command -v clang-format
need clang-tidy "clang-tidy" command -v clang-tidy
need python3-venv "Python 3.11 or later with venv, for the linters" python3 -c 'import ensurepip, venv'

if [ "${1:-}" = --package ]; then
    need g++ "g++" command -v g++
    need musl-tools "musl-gcc" command -v musl-gcc
    need gcc-aarch64-linux-gnu "gcc and binutils for AArch64" command -v aarch64-linux-gnu-gcc
    need libc6-dev-arm64-cross "the C library for AArch64" \
        eval "echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E -"
    need pkg-config "pkg-config" command -v pkg-config
    need bindgen "the bindgen command" command -v "${BINDGEN:-bindgen}"
    need cbindgen "cbindgen" command -v "${CBINDGEN:-cbindgen}"
    need mpich "MPICH" command -v mpiexec.mpich
    need libmpich-dev "MPICH's headers" eval "echo '#include <mpi.h>' | mpicc.mpich -E -x c -"
fi

if [ ${#packages[@]} -ne 0 ]; then
    if ! command -v apt-get > /dev/null; then
        echo "Install these with your system's package manager, then run this again:" >&2
        printf '    %s\n' "${descriptions[@]}" >&2
        exit 1
    fi
    as_root=()
    [ "$(id -u)" -eq 0 ] || as_root=(sudo)
    echo "Installing ${packages[*]}"
    "${as_root[@]}" apt-get update -qq
    if [[ " ${packages[*]} " == *" clang-19 "* ]] && ! apt-cache show clang-19 > /dev/null 2>&1; then
        echo "This system has no clang-19, so the sanitizers, coverage and fuzzers will not run." >&2
        mapfile -t packages < <(printf '%s\n' "${packages[@]}" | grep -v -e -19)
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${packages[@]}"
fi

if ! command -v cargo > /dev/null; then
    echo "Rust is missing. Install it with rustup, then run this again." >&2
    exit 1
fi
if ! { cargo fmt --version && cargo clippy --version; } > /dev/null 2>&1; then
    rustup component add rustfmt clippy || echo "make lint needs rustfmt and clippy." >&2
fi
if [ "${1:-}" = --package ] && ! cargo nextest --version > /dev/null 2>&1; then
    echo "make package-test needs cargo-nextest: cargo install --locked cargo-nextest" >&2
    exit 1
fi
