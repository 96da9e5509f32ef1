# The parts that build in unusual ways. Most build a miniature: the real Makefile, build.rs and BLIS
# glue, with one small probe in place of the library's other sources. `make test-musl` and
# `make test-flags` build the whole library.

fast_math='-ffast-math -ffinite-math-only -funsafe-math-optimizations -fassociative-math
           -freciprocal-math -fno-signed-zeros -ffp-contract=fast'
fast_math=$(echo $fast_math)
every_family=$([ "$(uname -m)" = x86_64 ] && echo '- haswell skx -' || echo '- - - armv8a')

# Makes the current folder a Git repository of a miniature, with a program in user/ that links it.
miniature() {
    (cd "$root" && cp -a --parents Makefile LICENSE docs/LICENSE.BLIS include ffi/Cargo.toml \
        ffi/tenlane-sys src/scripts \
        $(find src -name '*.h') src/kernels/gemm/{blis,pack}.c src/os/{posix/isa,linux/arm_features}.c "$OLDPWD")
    mkdir -p user/src src/os/plan9
    echo "#error another system's sources must not be compiled" > src/os/plan9/futex.c
    cp "$here/miniature/probe.c" src/ops/plain.c
    cp "$here/miniature/probe.c" src/kernels/kernel.width.c
    echo "typedef int nothing;" > src/kernels/empty.isa.c
    cp "$here/miniature/client.c" src/core
    echo 'int tl_client(void); int main(void) { return tl_client(); }' > src/tool/main.c
    cp src/tool/main.c src/tool/model
    sed -i 's/members = .*/members = ["tenlane-sys"]/' ffi/Cargo.toml
    printf '[package]\nname = "user"\nedition = "2021"\n[dependencies]\n%s\n' \
        'tenlane-sys.path = "../ffi/tenlane-sys"' > user/Cargo.toml
    echo 'use tenlane_sys as _; extern "C" { fn tl_client() -> i32; }
          fn main() { std::process::exit(unsafe { tl_client() }) }' > user/src/main.rs
    unset MAKEFLAGS CC HOST_CC CFLAGS CPPFLAGS LDFLAGS TENLANE_BLIS
    export CARGO_TARGET_DIR=$kept/miniature CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
    rm -rf "$CARGO_TARGET_DIR"/debug/{build,.fingerprint,deps}/{,lib}{tenlane?sys,user}-*
}

# by_make, by_cargo: build as the environment says, and leave ./libtenlane.a and ./program.
by_make() {
    rm -rf build
    make -s BUILD=build libraries > /dev/null
    cp build/libtenlane.a .
    cp build/tenlane-shm program
}

by_cargo() {
    local out
    out=$(cargo build --quiet --manifest-path user/Cargo.toml --message-format json-render-diagnostics |
        out_dir)
    cp "$out/libtenlane.a" .
    cp "$CARGO_TARGET_DIR/debug/user" program
}

# code_of PATTERN: the instructions of those members of ./libtenlane.a.
code_of() {
    objdump -dr --no-show-raw-insn libtenlane.a |
        awk -v wanted="$1" '/file format/ { on = $1 ~ wanted; next } on' | grep . ||
        fail "no machine code in a member like '$1'"
}

# runs_with FAMILIES: ./program succeeds, and has these microkernels.
runs_with() {
    local families
    families=$(./program) || fail "the program multiplies wrongly, or flushes subnormal numbers"
    same "the list of BLIS's microkernels" "$1" "$families"
}

test_flags() {
    miniature
    local way kernels plain flags code
    for CC in gcc clang; do
        export CC
        for way in by_make by_cargo; do
            CFLAGS=-O3 $way
            kernels=$(code_of kernel[._]) plain=$(code_of plain)
            [ $way = by_cargo ] || code=$(code_of 'kernel[._]|plain' | sort)
            [ $way = by_make ] || same "$CC: Cargo's code" "$code" "$(code_of 'kernel[._]|plain' | sort)"
            for flags in "-Ofast $fast_math -flto=auto" '-O2 -ftrapping-math' -O0; do
                [[ $CC == gcc || $flags == -Ofast* ]] || continue
                CFLAGS=$flags LDFLAGS=$flags $way
                same "$way $CC $flags: the kernels' code" "$kernels" "$(code_of kernel[._])"
                runs_with "$every_family"
                [[ $flags == -Ofast* ]] || continue
                same "$way $CC $flags: the other code" "$plain" "$(code_of plain)"
                [[ $way == by_cargo || $(nm build/libtenlane.so) != *set_fast_math* ]] ||
                    fail "$CC $flags: the shared library flushes subnormal numbers"
            done
        done
    done
    refused "must be" make TENLANE_BLIS=maybe
}

# Another build system passes the user's flags as they are.
test_foreign() {
    local compiler flags compile=(-std=c11 -I"$root/include" -I"$root/src" -DTL_TARGET=portable
        -DTL_WIDTH=32 -fsyntax-only "$root/src/kernels/movement/transpose.width.c")
    for compiler in gcc clang; do
        $compiler "${compile[@]}"
        for flags in -Ofast -ffast-math -ffinite-math-only -funsafe-math-optimizations \
            -freciprocal-math -fno-signed-zeros; do
            refused "IEEE 754" $compiler "${compile[@]}" $flags
        done
    done
    for flags in -ffp-contract=fast -std=gnu11 -fsingle-precision-constant; do
        refused "IEEE 754" gcc "${compile[@]}" $flags
    done
    if compiler=$("$root/tests/robustness/sanitize/compiler.sh" 2> /dev/null); then # clang 19 or later
        for flags in -fno-honor-nans -fno-honor-infinities; do
            refused "IEEE 754" "$compiler" "${compile[@]}" $flags
        done
    fi
}

test_musl() {
    local flags
    flags=$(make -s -C "$root" print-BASE_FLAGS print-FINAL_FLAGS)
    (
        cd "$root"
        musl-gcc $flags "${strict[@]}" -fsyntax-only $(make -s print-SOURCES) src/tool/*.c src/tool/*/*.c
        musl-gcc $flags -Werror -Itests -Itests/platforms/standin -fsyntax-only $(make -s print-SUITES) \
            tests/support/*.c
    )
    miniature
    CC=musl-gcc LDFLAGS=-static by_make
    runs_with "$every_family"
    [[ $(readelf -d program) != *NEEDED* ]] || fail "the program is not static"
    [[ $(readelf -d build/libtenlane.so) == *NEEDED*libc* ]] || fail "libtenlane.so holds a C library"
}

test_symlinks() {
    miniature
    git init --quiet && git add --all
    git -c core.symlinks=false checkout-index --all --prefix=checkout/
    cd checkout
    [ -f ffi/tenlane-sys/c/src ] || fail "this checkout has links"
    by_cargo
    runs_with "$every_family"
}

# blis_copy PREFIX: copies the system's BLIS there, as `make install` lays it out.
blis_copy() {
    local headers
    headers=$("$root/src/scripts/blis.sh" --find cc | tail -n 1)
    install -D -t "$1/include/blis" "$headers/blis.h"
    install -D -t "$1/lib" "$(realpath -qe "${headers/include/lib}/libblis.a" \
        "${headers%/include*}"/lib{,64}/libblis.a | head -n 1)"
}

# A BLIS configured for `haswell` or `zen3` has neither the code nor the prototypes for `skx`.
test_family() {
    [ "$(uname -m)" = x86_64 ] || return 0
    miniature
    blis_copy haswell
    sed -i /gemm_skx_asm/d haswell/include/blis/blis.h
    ar d haswell/lib/libblis.a $(ar t haswell/lib/libblis.a | grep skx)
    export BLIS_DIR=$PWD/haswell TENLANE_BLIS=require
    for way in by_make by_cargo; do
        $way
        runs_with '- haswell - -'
    done
    sed -i /gemm_haswell_asm/d haswell/include/blis/blis.h
    refused "has no microkernels" make -s libraries
}

# Runs build.rs as Cargo would for AArch64, so that Rust's library for that target is not needed.
cross_by_cargo() {
    local script=("$CARGO_TARGET_DIR"/debug/build/tenlane-sys-*/build-script-build) out
    out=$(mktemp -d -p "$PWD")
    env CARGO_CFG_TARGET_{ARCH=aarch64,VENDOR=unknown,OS=linux,ENV=gnu,ABI=} CC=clang OUT_DIR="$out" \
        TARGET=aarch64-unknown-linux-gnu HOST=x86_64-unknown-linux-gnu PROFILE=debug DEBUG=false \
        OPT_LEVEL=0 CARGO_MANIFEST_DIR="$PWD/ffi/tenlane-sys" "${script[0]}" > /dev/null
    cp "$out/libtenlane.a" .
}

cross_by_make() {
    CC=clang CFLAGS='-O2 --target=aarch64-linux-gnu' by_make
}

# is_for_aarch64 KERNELS: ./libtenlane.a is all for AArch64, and has these microkernels.
is_for_aarch64() {
    same "the members' machine" AArch64 "$(readelf -h libtenlane.a | sed -n 's/^ *Machine: *//p' | sort -u)"
    same "the list of microkernels" "$1" \
        "$(readelf -sW libtenlane.a | grep -v ' UND ' | grep -o 'tl_bli_\w*' | sort | xargs)"
}

test_cross() {
    [ "$(uname -m)" = x86_64 ] || return 0
    miniature
    by_cargo
    blis_copy host
    # The target's BLIS has the real prototypes, and kernels that do nothing.
    blis_copy target
    sed -i 's/gemm_haswell_asm_6x16/gemm_armv8a_asm_8x12/; s/gemm_haswell_asm_6x8/gemm_armv8a_asm_6x8/' \
        target/include/blis/blis.h
    printf 'void %s(void) {}\n' bli_sgemm_armv8a_asm_8x12 bli_dgemm_armv8a_asm_6x8 |
        aarch64-linux-gnu-gcc -x c -c -o kernels.o -
    rm target/lib/libblis.a && aarch64-linux-gnu-ar rcs target/lib/libblis.a kernels.o
    for way in cross_by_make cross_by_cargo; do
        BLIS_DIR= $way
        [ -d /usr/lib/aarch64-linux-gnu/blis-serial ] || is_for_aarch64 ''
        BLIS_DIR=$PWD/host $way
        is_for_aarch64 ''
        BLIS_DIR=$PWD/target $way
        is_for_aarch64 'tl_bli_dgemm_armv8a_asm_6x8 tl_bli_sgemm_armv8a_asm_8x12'
    done
}
