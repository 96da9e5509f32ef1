#!/usr/bin/env bash
# lint.sh [--fix] [FILE...]: runs every linter on the given files, or on the whole tree.
# With --fix it only reformats them.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
export TENLANE_BLIS=require # as the tests have it, so that cargo builds the C once
fix=false
if [ "${1:-}" = --fix ]; then
    fix=true
    shift
fi
if [ $# -eq 0 ]; then
    mapfile -t files < <(git ls-files --cached --others --exclude-standard)
    set -- "${files[@]}"
fi

c_files=() python_files=() manifests=() outside_crates=()
for file; do
    [ -f "$file" ] && [ ! -L "$file" ] || continue
    case $file in
    *.c | *.h) c_files+=("$file") ;;
    *.py) python_files+=("$file") ;;
    tests/bench/*.rs) manifests+=(tests/bench/Cargo.toml) ;;
    tests/release/package/*/*.rs) outside_crates+=("$(cut -d / -f 4 <<< "$file")") ;;
    tests/robustness/stress/*.rs) manifests+=(tests/robustness/stress/Cargo.toml) ;;
    tests/release/interface/*.rs) manifests+=(ffi/Cargo.toml) ;;
    *.rs) manifests+=("${file%%/*}/Cargo.toml") ;;
    esac
done

failed=0
run() {
    "$@" || failed=1
}

# Prints a line for each way that the build compiles each source: how deep to look, and arguments.
# A kernel gets the slow checks on its portable form, and the other instruction sets' headers get
# them through one small kernel.
compilations() {
    local file target width depth small=src/kernels/movement/transpose.width.c
    local arm_headers=/usr/aarch64-linux-gnu/include
    local -A target_flags
    for target in $(make -s print-TARGETS); do
        target_flags[$target]=$(make -s "print-FLAGS_$target")
    done
    for file in "${c_files[@]}"; do
        case $file in
        tests/release/package/*.c) ;; # `make package-test` has their headers, and compiles them with -Werror
        *.isa.c | *.width.c)
            for width in 32 $([[ $file == *.width.c ]] && echo 64); do
                for target in "${!target_flags[@]}"; do
                    depth=syntax
                    [ "$target" != portable ] && [ "$file" != $small ] || depth=all
                    echo $depth "$file -DTL_TARGET=$target -DTL_WIDTH=$width" ${target_flags[$target]}
                done
                if [ "$file" = $small ] && [ -d $arm_headers ]; then
                    echo tidy "$file -DTL_TARGET=neon -DTL_WIDTH=$width" \
                        --target=aarch64-linux-gnu -isystem $arm_headers
                fi
            done
            ;;
        src/kernels/gemm/blis.c) echo all "$file" $(make -s print-BLIS_FLAGS) ;;
        tests/bench/peers/*) ;; # their headers come with the peers, which only `make bench` installs
        *.c) echo all "$file" ;;
        esac
    done
}

# With WERROR set, CI's other builds compile these folders with gcc and with clang, and fail on a
# warning. clang-tidy gives clang's warnings too.
check_c_source() {
    local depth=$1 file=$2 built=false
    shift 2
    case ${WERROR:+$file} in src/* | tests/unit/* | tests/support/* | tests/robustness/faults/*) built=true ;; esac
    if [ "$depth" = syntax ]; then
        $built || { gcc $flags -Werror "$@" -fsyntax-only "$file" &&
            clang $flags -Werror "$@" -fsyntax-only "$file"; }
        return
    fi
    $built || [ "$depth" = tidy ] || gcc $flags -O2 -Werror "$@" -S -o /dev/null "$file" || return
    clang-tidy --quiet "$file" -- $flags -Werror "$@" \
        ${ANALYZER_NODES:+-Xclang -analyzer-config -Xclang max-nodes=$ANALYZER_NODES} 2> >(grep -v 'warnings\? generated' >&2)
}

lint_c() {
    if $fix; then
        run clang-format -i "${c_files[@]}"
        return
    fi
    run clang-format --dry-run --Werror "${c_files[@]}"
    flags="$(make -s print-BASE_FLAGS print-FINAL_FLAGS print-WARNINGS) -Itests"
    export flags
    export -f check_c_source
    run xargs -r -L 1 -P "${JOBS:-$(nproc)}" bash -c 'check_c_source "$@"' - < <(compilations)
}

lint_rust() {
    if $fix; then
        run cargo fmt --all --manifest-path "$1"
        return
    fi
    run cargo fmt --all --check --manifest-path "$1"
    if [ "$1" = rust-example/Cargo.toml ]; then
        # Built, so as to share its 300 crates with its tests. `cargo clippy` would check them anew.
        run env RUSTC_WORKSPACE_WRAPPER=clippy-driver CLIPPY_ARGS=-Dwarnings \
            cargo build --quiet --all-targets --all-features --manifest-path "$1"
        return
    fi
    local left_out=()
    [ "$1" != tests/bench/Cargo.toml ] ||
        left_out=(--exclude bench-candle --exclude bench-iceoryx2 --exclude bench-rten) # minutes to build
    # Nothing is linked, so the crates' users need not compile the C library again.
    local no_c=()
    [ "$1" = ffi/Cargo.toml ] ||
        no_c=(--config "target.$(rustc -vV | sed -n 's/^host: //p').tenlane.rustc-link-lib=[]")
    run cargo clippy --quiet "${no_c[@]}" --workspace "${left_out[@]}" --all-targets --all-features \
        --manifest-path "$1" -- -D warnings
}

# Completes a crate of tests/release/package as crates.sh does, but from hard links, which --fix writes to.
lint_outside_crate() {
    local crate=build/lint-crates/$1
    rm -rf "$crate"/{examples,src,tests}
    mkdir -p "$crate"
    cp -rl "tests/release/package/$1/"*/ "$crate"
    [ "$1" != outside ] || cp -rl rust-example/src/models "$crate/src"
    printf '[dependencies]\ntenlane = { path = "../../../ffi/tenlane", features = ["onnx"] }\n' |
        cat "tests/release/package/$1/Cargo.toml" - > "$crate/Cargo.toml"
    lint_rust "$crate/Cargo.toml"
}

lint_python() {
    local tools=build/lint file sources=()
    if [ ! -x $tools/bin/mypy ]; then
        run python3 -m venv $tools
        run $tools/bin/pip install --quiet -r tests/scripts/lint-requirements.txt
    fi
    if $fix; then
        run $tools/bin/ruff format --quiet "${python_files[@]}"
        return
    fi
    run $tools/bin/ruff format --quiet --check "${python_files[@]}"
    run $tools/bin/ruff check --quiet "${python_files[@]}"
    # A folder at a time, because scripts import their neighbours by plain name.
    for folder in $(dirname "${python_files[@]}" | sort -u); do
        sources=()
        for file in "${python_files[@]}"; do
            [ "$(dirname "$file")" != "$folder" ] || sources+=("$file")
        done
        run $tools/bin/mypy --no-error-summary "${sources[@]}"
    done
}

[ ${#c_files[@]} -eq 0 ] || lint_c
$fix || [ ${#c_files[@]} -eq 0 ] || run python3 tests/scripts/structure.py
for manifest in $(printf '%s\n' "${manifests[@]}" | sort -u); do
    [ ! -f "$manifest" ] || lint_rust "$manifest"
done
for crate in $(printf '%s\n' "${outside_crates[@]}" | sort -u); do
    lint_outside_crate "$crate"
done
[ ${#python_files[@]} -eq 0 ] || lint_python
exit $failed
