# The parts that build crates outside the checkout. Each way to depend on Tenlane also tests
# one state of BLIS, and the last tests the oldest Rust.

# conda_prefix NAME PACKAGE...: prints a folder that holds just these packages of conda-forge.
conda_prefix() {
    local prefix=$kept/$1 installer
    shift
    if [ "$(cat "$prefix/packages" 2> /dev/null)" != "$*" ]; then
        installer=$(command -v micromamba || command -v mamba || command -v conda) ||
            fail "installing $* needs micromamba, mamba or conda"
        rm -rf "$prefix"
        "$installer" create -y -q -p "$prefix" --no-deps --override-channels -c conda-forge "$@" >&2 ||
            fail "could not install $*"
        echo "$*" > "$prefix/packages"
    fi
    echo "$prefix"
}

# Has every outside crate use one target folder and make's objects, and find BLIS by itself.
share_builds() {
    make -s -C "$root" BUILD="$BUILD" > /dev/null
    unset TENLANE_BLIS BLIS_DIR
    export CARGO_TARGET_DIR=$kept/target CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false \
        CC=$here/cc.sh TENLANE_OBJECTS=$kept/../obj
}

# new_crate NAME: makes the current folder a copy of that crate, which does not yet have Tenlane.
new_crate() {
    cp -r "$here/$1/." .
    if [ "$1" = outside ]; then
        cp -r "$root/rust-example/src/models" src
        cp -r "$root/rust-example/digits" .
    fi
    share_builds
}

by_path() {
    new_crate "$1"
    cargo add --quiet tenlane --path "$root/ffi/tenlane"
}

# run_tests HAS_BLIS
run_tests() {
    EXPECT_BLIS=$1 cargo test --quiet --test model
    EXPECT_BLIS=$1 cargo nextest run --cargo-quiet --test model --status-level fail
}

sys_out_dir() {
    cargo build --quiet -p tenlane-sys --message-format json-render-diagnostics | out_dir
}

# Follows the getting-started page from an empty folder.
test_path() {
    share_builds
    ln -s "$root" tenlane
    CARGO_TERM_QUIET=true follow_page docs/getting-started.md > output
    local printed tests
    printed=$(head -n 1 ../output)
    grep -qF "\`$printed\`" "$root/docs/getting-started.md" ||
        fail "the page does not say that its program prints $printed"
    tests=$(cat tests/*.rs | grep -cx '#\[test\]')
    grep -q "ok. $tests passed" ../output || fail "not all $tests tests ran: $(cat ../output)"
    cargo nextest run --cargo-quiet --status-level fail
    same "the list of dependencies" $'tenlane\nlibc\ntenlane-sys' \
        "$(cargo tree --edges normal --prefix none | tail -n +2 | cut -d ' ' -f 1)"
}

test_exporter() {
    by_path exporter
    cargo build --quiet
    ln -s "$root/ffi" "$root/include" "$CARGO_TARGET_DIR" .
    cbindgen() { command "${CBINDGEN:-cbindgen}" --quiet "$@"; }
    cc() { command cc "${strict[@]}" "$@"; }
    follow_page docs/building.md
    same "the client's output" $'-1 1 -1 1\nrefused' "$(./a.out)"
}

# weigh PROGRAM WHAT MEGABYTES: compares it, stripped, with the program `without`.
weigh() {
    strip -o with "$CARGO_TARGET_DIR/release/$1"
    local owed=$(($(stat -c %s with) - $(stat -c %s without)))
    echo "A stripped program that runs $2 owes $owed bytes to Tenlane and the model's code."
    [ $owed -lt $(($3 * 1000000)) ] || fail "that is past the budget of $3 MB"
}

test_size() {
    new_crate outside
    ln -s "$root" tenlane
    follow_page docs/rust.md
    echo 'fn main() { println!("{:?}", std::env::args()); }' | rustc -O -o without -
    strip without
    cargo run --quiet --release
    weigh outside ResNet-18 2
    cargo run --quiet --release --features tenlane/onnx --example onnx
    weigh examples/onnx "ONNX files" 4
}

test_git() {
    # A repository of the working tree. Its path and date are fixed, since Cargo keeps each commit.
    local repository=$kept/repository.git date='2000-01-01T00:00:00Z'
    rm -rf "$repository"
    git init --quiet --bare "$repository"
    (
        cd "$root"
        export GIT_DIR=$repository GIT_WORK_TREE=$root GIT_AUTHOR_DATE=$date GIT_COMMITTER_DATE=$date
        git add --all
        git -c user.name=Tenlane -c user.email= commit --quiet --no-gpg-sign --no-verify -m Snapshot
    )
    new_crate outside
    cargo add --quiet tenlane --git "file://$repository"
    mkdir nothing
    BLIS_DIR=$PWD/nothing run_tests false

    refused "no libblis.a" env BLIS_DIR="$PWD/nothing" TENLANE_BLIS=require cargo build -p tenlane-sys
    refused "must be" env TENLANE_BLIS=maybe cargo build -p tenlane-sys
    local out symbols
    out=$(TENLANE_BLIS=off sys_out_dir)
    symbols=$(nm "$out/libtenlane.a" 2> /dev/null)
    [[ $symbols != *tl_bli_* ]] || fail "TENLANE_BLIS=off did not leave BLIS out"
}

test_archives() {
    local crates=$kept/crates oldest rust blis archive name out
    oldest=$(grep -oP '^rust-version = "\K[^"]*' "$root/ffi/Cargo.toml")
    rust=$(conda_prefix rust "rust=$oldest" "rust-std-$(rustc --print host-tuple)=$oldest")
    blis=$(conda_prefix blis blis=2.0)
    new_crate outside

    rm -rf "$crates"
    cargo package --quiet -p tenlane-sys -p tenlane --allow-dirty --no-verify \
        --manifest-path "$root/ffi/Cargo.toml" --target-dir "$crates"
    echo '[patch.crates-io]' >> Cargo.toml
    for archive in "$crates"/package/*.crate; do
        name=$(basename "${archive%-*}")
        mkdir "$crates/$name"
        tar -xmf "$archive" -C "$crates/$name" --strip-components 1
        cmp "$root/LICENSE" "$crates/$name/LICENSE"
        echo "$name.path = '$crates/$name'" >> Cargo.toml
    done
    cmp "$root/docs/LICENSE.BLIS" "$crates/tenlane-sys/LICENSE.BLIS"
    diff -r "$root/include" "$crates/tenlane-sys/c/include"
    diff -r "$root/src" "$crates/tenlane-sys/c/src"
    same "the list of links" "" "$(find "$crates/tenlane" "$crates/tenlane-sys" -type l)"
    printf '[dependencies]\ntenlane = { version = "*", features = ["half", "ndarray"] }\n' >> Cargo.toml

    export PATH=$rust/bin:$PATH BLIS_DIR=$blis TENLANE_BLIS=require
    unset CARGO RUSTC
    [[ $(rustc --version) == "rustc $oldest."* ]] || fail "this is not Rust $oldest"
    run_tests true
    out=$(sys_out_dir)
    "$root/src/scripts/blis.sh" expected cc | grep -qF "$blis" || fail "BLIS_DIR was not followed"
    cmp expected/blis_kernels.o "$out/blis_kernels.o"
}

# Measures, and asserts nothing. It needs a quiet machine.
test_cold() {
    by_path outside
    cargo fetch --quiet
    unset CC
    TIMEFORMAT='tenlane-sys builds cold with 2 jobs in %1R s, and takes %1U + %1S s of CPU.'
    time CARGO_TARGET_DIR=target cargo build --quiet --jobs 2 -p tenlane-sys
}
