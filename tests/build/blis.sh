#!/bin/sh
# blis.sh OUT_DIR: takes the microkernels that Tenlane calls out of BLIS's static archive, into
# OUT_DIR/blis_kernels.o under names with our prefix, and prints the directory of blis.h.
# blis.sh --find: only prints that directory.
# It looks under BLIS_DIR if that is set, and fails with the reason where there is no BLIS to use.
set -eu
CC=${CC:-cc}
fail() {
    echo "$1" >&2
    exit 1
}

machine=$($CC -dumpmachine)
case $machine in
x86_64-*) kernels="bli_sgemm_haswell_asm_6x16 bli_dgemm_haswell_asm_6x8
    bli_sgemm_skx_asm_32x12_l2 bli_dgemm_skx_asm_16x14" ;;
aarch64-*) kernels="bli_sgemm_armv8a_asm_8x12 bli_dgemm_armv8a_asm_6x8" ;;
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

library=
for prefix in "${BLIS_DIR:-/usr}" "${BLIS_DIR:-/usr/local}"; do
    if headers=$(directory_with blis.h "include/$triplet/blis-serial" include/blis include) &&
        library=$(directory_with libblis.a "lib/$triplet/blis-serial" lib lib64); then
        break
    fi
done
[ -n "$library" ] ||
    fail "no libblis.a with blis.h under ${BLIS_DIR:-/usr or /usr/local} (Debian: libblis-serial-dev)"
for kernel in $kernels; do
    # Older releases' kernels take other arguments, and this macro came with the change.
    grep -q "GEMM_UKR_SETUP_CT" "$headers/blis.h" || fail "$headers/blis.h is older than BLIS 0.9"
    grep -q "${kernel#bli_?}" "$headers/blis.h" || fail "$library/libblis.a was built without $kernel"
done

if [ "$1" != --find ]; then
    mkdir -p "$1"
    wanted='' renamed=''
    for kernel in $kernels; do
        wanted="$wanted -u $kernel"
        renamed="$renamed --redefine-sym $kernel=tl_$kernel --keep-global-symbol tl_$kernel"
    done
    # A partial link pulls in just the members that define the wanted symbols.
    ${LD:-$($CC -print-prog-name=ld)} -r $wanted -o "$1/blis_kernels.o" "$library/libblis.a"
    ${OBJCOPY:-$($CC -print-prog-name=objcopy)} $renamed "$1/blis_kernels.o"
fi
echo "$headers"
