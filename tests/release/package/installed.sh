# The parts that build C programs against `make install`.

# Makes the current folder a tree with nothing but the product. It starts with the checkout's
# objects, so that nothing is compiled twice.
product_tree() {
    (cd "$root" && make -s BUILD="$BUILD" && cp -a --parents Makefile LICENSE docs/LICENSE.BLIS \
        include src "$OLDPWD")
    mkdir -p build/obj
    (cd "$root" && cp -a "$BUILD"/obj/{src,blis_*} "$OLDPWD/build/obj")
}

# install_here PREFIX: installs into a staging folder, and moves that into place as a package manager
# would.
install_here() {
    local prefix=$1
    make -s install BUILD=build DESTDIR="$PWD/stage" PREFIX="$prefix"
    mv "stage$prefix" "$prefix"
    same "what is outside the prefix" "" "$(find stage ! -type d)"
    export PKG_CONFIG_PATH=$prefix/lib/pkgconfig LD_LIBRARY_PATH=$prefix/lib
}

# with_flags OPTIONS COMMAND...: runs it with what pkg-config gives for these options.
with_flags() {
    pkg-config $1 --cflags --libs tenlane | xargs "${@:2}"
}

test_install() {
    product_tree
    (
        make() {
            [[ $* == *" PREFIX=$PWD/"* ]] || fail "this would install outside the test: make $*"
            command make -s BUILD=build "$@"
        }
        cc() { command cc "${strict[@]}" "$@" && same "the example's output" 22 "$(./a.out)"; }
        follow_page docs/c.md "s|/opt/tenlane|$PWD/opt|g"
    )

    local prefix="$PWD/my prefix"
    install_here "$prefix"
    diff -r "$root/include" "$prefix/include"
    cmp "$root/docs/LICENSE.BLIS" "$prefix/share/doc/tenlane/LICENSE.BLIS"
    "$prefix/bin/tenlane-shm" --help > /dev/null
    "$prefix/bin/tenlane-model" --help > /dev/null
    same "the list of exports" "$(public_functions)" \
        "$(nm -D --defined-only --format=just-symbols "$prefix/lib/libtenlane.so" | sort)"
    same "the version" "$(grep -oP '^version = "\K[^"]*' "$root/ffi/Cargo.toml")" \
        "$(pkg-config --modversion tenlane)"

    with_flags "" cc "${strict[@]}" -o shared square.c
    with_flags --static cc "${strict[@]}" -static -o static square.c
    [[ $(readelf -d shared) == *'[libtenlane.so.1]'* ]] || fail "the example lacks the soname"
    same "the example's output" 22 "$(./shared)"
    rm -r "$prefix"
    same "the static example's output" 22 "$(./static)"

    refused "absolute" make -s install BUILD=build DESTDIR="$PWD/" PREFIX=relative
}

test_mpi() {
    product_tree
    install_here "$PWD/prefix"
    ln -s "$root/tests" .
    mpicc() { mpicc.mpich "${strict[@]}" -O2 "$@"; }
    # The ranks talk through shared memory, and to their launcher over loopback.
    mpiexec() {
        UCX_TLS=self,posix timeout 300 mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo \
            "$@" < /dev/null
    }
    elements() { od -v -A n -t f8 -w8 -j 128 "$1"; }
    # follows_one_process WORKERS OUTPUT: they all saved the same weights, which are the reference's.
    follows_one_process() {
        same "the losses" "$(cat losses)" "$2"
        same "the workers" "$(seq -f 'weights-%g.npy' 0 $(($1 - 1)))" "$(ls weights-*.npy)"
        for file in weights-*.npy; do cmp weights-0.npy "$file"; done
        paste <(elements reference.npy) <(elements weights-0.npy) |
            awk '($1 - $2) ^ 2 < 1e-20 { near++ } END { exit near != 65 }' ||
            fail "the weights of $1 workers are not those of one process"
        rm weights-*.npy
    }
    local together
    together=$(follow_page docs/interchange.md)
    mkdir alone
    (cd alone && mpiexec -n 1 ../train 1) | tee losses
    mv alone/weights-0.npy reference.npy
    awk 'NR == 1 { first = $4 } END { exit !($4 < first / 20) }' losses || fail "it did not learn"
    follows_one_process 4 "$together"
    # With this setting, MPICH takes each rank for a node of its own.
    follows_one_process 4 "$(MPIR_CVAR_NOLOCAL=1 mpiexec -n 1 ./train 1 : -n 1 ./train 3)"
}
