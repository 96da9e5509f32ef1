#!/bin/sh
# blis.sh OUT_DIR COMPILER...: takes the microkernels that Tenlane calls out of BLIS's static
# archive, into OUT_DIR/blis_kernels.o under names with our prefix. It prints the flags for
# src/kernels/gemm/blis.c, a line each. With --find as OUT_DIR, it only prints them.
# COMPILER is the command with its flags, which may name the target.
# It looks under BLIS_DIR if that is set, and fails with the reason where there is no BLIS to use.
set -eu
out=$1
shift
fail() {
    echo "$1" >&2
    exit 1
}

haswell="bli_sgemm_haswell_asm_6x16 bli_dgemm_haswell_asm_6x8"
skx="bli_sgemm_skx_asm_32x12_l2 bli_dgemm_skx_asm_16x14"
armv8a="bli_sgemm_armv8a_asm_8x12 bli_dgemm_armv8a_asm_6x8"

machine=$("$@" -dumpmachine)
case $machine in
x86_64-*) families="haswell skx" ;;
aarch64-*) families=armv8a ;;
*) fail "Tenlane uses no BLIS microkernels on $machine" ;;
esac
triplet=${machine%%-*}-linux-gnu

# Prints the first of the given subdirectories of the prefix that has the file.
directory_with() {
    file=$1
    shift
    for directory; do
        if [ -f "$prefix/$directory/$file" ]; then
            echo "$prefix/$directory"
            return
        fi
    done
    return 1
}

# Sets `kernels` and `defines` for the families that this BLIS was configured with. Its header
# declares just their kernels. Another architecture's BLIS has none of them.
find_kernels() {
    kernels='' defines=''
    for family in $families; do
        eval "pair=\$$family"
        if grep -qF "${pair##*bli_d}" "$headers/blis.h" &&
            grep -qF "${pair##* }" "$library/libblis.a"; then
            kernels="$kernels $pair" defines="$defines -DTL_BLIS_$family"
        fi
    done
}

# binutil NAME COMPILER...: prints the target's. clang 14 names the host's under Rust's triples.
binutil() {
    name=$1
    shift
    if [ "${machine%%-*}" = "$(uname -m)" ] || ! command -v "$triplet-$name"; then
        "$@" -print-prog-name="$name"
    fi
}

kernels=
reason="no libblis.a with blis.h under ${BLIS_DIR:-/usr or /usr/local} (Debian: libblis-serial-dev)"
for prefix in "${BLIS_DIR:-/usr}" "${BLIS_DIR:-/usr/local}"; do
    headers=$(directory_with blis.h "include/$triplet/blis-serial" "include/$triplet/blis-pthread" \
        "include/$triplet/blis-openmp" include/blis include) || continue
    library=$(directory_with libblis.a "lib/$triplet/${headers##*/}" lib lib64) || continue
    # Older releases' kernels take other arguments, and this macro came with the change.
    reason="$headers/blis.h is older than BLIS 0.9"
    grep -qF GEMM_UKR_SETUP_CT "$headers/blis.h" || continue
    reason="$library/libblis.a has no microkernels for $machine ($families)"
    find_kernels
    [ -z "$kernels" ] || break
done
[ -n "$kernels" ] || fail "$reason"

if [ "$out" = --find ]; then
    out=$(mktemp -d)
    trap 'rm -r "$out"' EXIT
fi
mkdir -p "$out"
# A BLIS for OpenMP includes omp.h, which clang and musl-gcc may lack.
echo '#include <blis.h>' | "$@" -w -isystem "$headers" -M -x c - > /dev/null ||
    fail "$1 cannot read $headers/blis.h"
wanted='' renamed=''
for kernel in $kernels; do
    wanted="$wanted -u $kernel"
    renamed="$renamed --redefine-sym $kernel=tl_$kernel --keep-global-symbol tl_$kernel"
done
# A partial link pulls in just the members that define the wanted symbols.
${LD:-$(binutil ld "$@")} -r $wanted -o "$out/blis_kernels.o" "$library/libblis.a" &&
    ${OBJCOPY:-$(binutil objcopy "$@")} $renamed "$out/blis_kernels.o" ||
    fail "cannot take the microkernels out of $library/libblis.a: set LD and OBJCOPY for $machine"
printf '%s\n' $defines -isystem "$headers"
