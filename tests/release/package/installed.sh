# The parts that build C programs against `make install`.

# Makes the current folder a tree with nothing but the product. It starts with the checkout's
# objects, so that nothing is compiled twice.
product_tree() {
    (cd "$root" && make -s BUILD="$BUILD" && cp -a --parents Makefile LICENSE docs/LICENSE.BLIS \
        include src "$OLDPWD")
    mkdir -p build/obj
    (cd "$root" && cp -a "$BUILD"/obj/{src,blis_*} "$OLDPWD/build/obj")
}

# Installs into a staging folder, moves that into place as a package manager would, and sets `prefix`.
install_here() {
    prefix="$PWD/my prefix"
    product_tree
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
    install_here
    diff -r "$root/include" "$prefix/include"
    cmp "$root/docs/LICENSE.BLIS" "$prefix/share/doc/tenlane/LICENSE.BLIS"
    "$prefix/bin/tenlane-shm" --help > /dev/null
    same "the list of exports" "$(public_functions)" \
        "$(nm -D --defined-only --format=just-symbols "$prefix/lib/libtenlane.so" | sort)"
    same "the version" "$(grep -oP '^version = "\K[^"]*' "$root/ffi/Cargo.toml")" \
        "$(pkg-config --modversion tenlane)"

    sed -n '/^```c$/,/^```$/ { /^```$/q; /^```/!p }' "$root/docs/c.md" > square.c
    with_flags "" cc "${strict[@]}" -o shared square.c
    with_flags --static cc "${strict[@]}" -static -o static square.c
    [[ $(readelf -d shared) == *'[libtenlane.so.1]'* ]] || fail "the example lacks the soname"
    same "the example's output" 22 "$(./shared)"
    rm -r "$prefix"
    same "the static example's output" 22 "$(./static)"

    refused "absolute" make -s install BUILD=build DESTDIR="$PWD/" PREFIX=relative
}

test_mpi() {
    install_here
    with_flags "" mpicc.mpich "${strict[@]}" -O2 -o train "$here/mpi/train.c"
    # The ranks talk through shared memory, and to their launcher over loopback.
    train() {
        UCX_TLS=self,posix timeout 300 mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo \
            -n "$1" ./train < /dev/null
    }
    local alone together apart
    alone=$(train 1)
    together=$(train 2)
    apart=$(MPIR_CVAR_NOLOCAL=1 train 2) # MPICH then takes each rank for a node of its own
    echo "$together"
    same "the result" "weights 1.000 2.000 3.000 4.000" "$(tail -n 1 <<<"$alone")"
    same "one node" "ranks: 2, nodes: 1"$'\n'"${alone#*$'\n'}" "$together"
    same "two nodes" "ranks: 2, nodes: 2"$'\n'"${alone#*$'\n'}" "$apart"
}
