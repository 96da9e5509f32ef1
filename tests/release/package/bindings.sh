# The parts that check the headers, and what bindgen and cbindgen make of them.

test_headers() {
    local header compiler
    for header in "$root"/include/tenlane.h "$root"/include/tenlane/*.h; do
        printf '#include "%s"\n' "$header" "$header" > "$(basename "$header" .h).c"
    done
    # A function that has C++ linkage cannot be declared again with C's.
    { cat tenlane.c && public_functions | sed 's/.*/extern "C" decltype(&) &;/'; } > linkage.cpp
    for compiler in gcc clang; do
        $compiler "${strict[@]}" -pedantic-errors -fsyntax-only ./*.c
        $compiler -x c++ -std=c++17 -pedantic-errors -Wall -Wextra -Werror -fsyntax-only ./*.c*
    done
}

test_bindgen() {
    "${BINDGEN:-bindgen}" "$root/include/tenlane.h" > plain.rs
    declared() {
        grep -ohP "$1" "$root"/include/tenlane/*.h | sort -u
    }
    bound() {
        grep -oP "\bpub ($1) \K(tl_|TL_|DL)\w+" plain.rs | sort -u
    }
    same "the list of functions" "$(public_functions)" "$(bound fn)"
    same "the list of constants" "$(declared '^#define \KTL_\w+')" "$(bound const)"
    same "the list of types" "$(declared '^(typedef .*|\}) \K\w+(?=;)|^typedef .*?\(\*\K\w+')" \
        "$(bound 'struct|type')"
    ! grep _bindgen_ty plain.rs || fail "a type is anonymous"
    rustc --edition 2021 --test -A warnings plain.rs
    ./plain --quiet
}

# cbindgen_header SOURCE: the header for the functions in a Rust file.
cbindgen_header() {
    "${CBINDGEN:-cbindgen}" --quiet --config "$root/ffi/cbindgen.toml" "$1"
}

test_prototypes() {
    # Debian 12's cbindgen cannot parse `unsafe extern`.
    sed 's/^unsafe extern/extern/' "$root/ffi/tenlane-sys/src/bindings.rs" > bindings.rs
    cbindgen_header bindings.rs > again.c
    same "the list of prototypes" "$(public_functions)" \
        "$(grep -oP '^\w.*?\K\btl_\w+(?=\()' again.c | sort)"
    cc "${strict[@]}" -I"$root/include" -fsyntax-only again.c
    sed -i 's/int32_t axis/int64_t axis/' again.c
    refused "conflicting types" env LC_ALL=C cc -I"$root/include" -fsyntax-only again.c
}

# Reads Cargo's messages, and prints the folder that the build script of tenlane-sys wrote to.
out_dir() {
    grep -oP '"out_dir":"\K[^"]*/tenlane-sys-[^"]*'
}

# This is the build that `make test` runs, so it costs nothing after that.
test_feature() {
    cd "$root"
    local out
    out=$(TENLANE_BLIS=require cargo test --quiet --locked --manifest-path ffi/Cargo.toml \
        --all-features --no-run --message-format json-render-diagnostics | out_dir)
    cmp "$out/bindings.rs" ffi/tenlane-sys/src/bindings.rs
}
