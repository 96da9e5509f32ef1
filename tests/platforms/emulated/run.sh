#!/usr/bin/env bash
# run.sh avx512|aarch64|no-avx BUILD: builds the kernel and operation suites for that CPU and runs
# each test in a process of its own. targets.mk sets MAKE, JOBS and ONLY.
set -euo pipefail
build=$2

fail() {
    echo "$1" >&2
    exit 1
}

need() {
    command -v "$1" > /dev/null || fail "$1 is missing (Debian: apt-get install $2)"
}

cpu_has() {
    for feature; do
        grep -qw "$feature" /proc/cpuinfo || return
    done
}

# Unpacks Debian's BLIS for AArch64 in a directory. The system's package lists are left alone.
fetch_blis() {
    command -v apt-get > /dev/null || fail "Set BLIS_DIR to the prefix of a BLIS for AArch64."
    local state=$1/apt
    local options=(-qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state/cache")
    mkdir -p "$state/lists/partial" "$state/cache"
    : > "$state/status"
    apt-get "${options[@]}" update
    (cd "$state" && apt-get "${options[@]}" download libblis-serial-dev)
    dpkg-deb -x "$state"/libblis-serial-dev_*.deb "$1"
    rm -r "$state"
}

[ "$1" = aarch64 ] || [ "$(uname -m)" = x86_64 ] || fail "This target needs an x86-64 machine."
programs=$build/tests/platforms/emulated
case $1 in
avx512)
    if cpu_has avx512f avx512dq avx512bw avx512vl; then
        program=avx512 way=natively
    else
        program=simde way="through SIMDe"
        export TENLANE_EMULATED_FRAMES=1 # SIMDe keeps on the stack what the CPU keeps in registers
        cpu_has avx2 fma f16c || fail "AVX-512 through SIMDe needs a CPU with AVX2 and FMA."
        need clang clang
        clang -E -include simde/x86/avx512/types.h -x c /dev/null > /dev/null 2>&1 ||
            fail "SIMDe is missing (Debian: apt-get install libsimde-dev)"
    fi
    $MAKE -j"$JOBS" "$programs/$program"
    tests/platforms/standin/run.sh "on AVX-512, $way" "$programs/$program"
    ;;
no-avx)
    need qemu-x86_64 qemu-user
    $MAKE -j"$JOBS" TENLANE_BLIS=require "$programs/suites"
    tests/platforms/standin/run.sh "on an emulated x86-64 without AVX" qemu-x86_64 -cpu qemu64 "$programs/suites"
    ;;
aarch64)
    compiler=aarch64-linux-gnu-gcc
    need $compiler "gcc-aarch64-linux-gnu libc6-dev-arm64-cross"
    need qemu-aarch64 qemu-user
    build=$build/aarch64
    if [ -z "${BLIS_DIR:-}" ]; then
        BLIS_DIR=$(realpath -m "$build/usr")
        [ -d "$BLIS_DIR" ] || fetch_blis "$(dirname "$BLIS_DIR")"
    fi
    export BLIS_DIR
    $MAKE -j"$JOBS" BUILD="$build" CC=$compiler AR=aarch64-linux-gnu-ar CFLAGS='-O2 -Werror' \
        LDFLAGS=-static TENLANE_BLIS=require "$build/tests/platforms/emulated/suites"
    CC=$compiler tests/scripts/check-archive.sh "$build/libtenlane.a"
    # This model has ARMv8.0 and nothing later.
    tests/platforms/standin/run.sh "on an emulated AArch64" \
        qemu-aarch64 -cpu cortex-a53 "$build/tests/platforms/emulated/suites"
    ONLY='quanti[sz]ed|int8' tests/platforms/standin/run.sh "on an emulated AArch64 with the dot product" \
        qemu-aarch64 -cpu neoverse-n1 "$build/tests/platforms/emulated/suites"
    ;;
esac
