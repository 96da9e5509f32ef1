#!/usr/bin/env bash
# run.sh [PART...]: runs these parts of `make package-test`, or all but `cold`. A part is a function
# test_PART in one of the scripts beside this one, and starts in an empty folder outside the checkout.
set -euo pipefail
shopt -s inherit_errexit
root=$(cd "$(dirname "$0")/../../.." && pwd)
here=$root/tests/release/package
kept=$(cd "$root" && realpath -m "$BUILD/package")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$kept"
read -ra strict <<<"$WARNINGS -Werror -std=c11"

fail() {
    echo "package-test: $*" >&2
    exit 1
}

# same WHAT EXPECTED ACTUAL
same() {
    diff <(echo "$2") <(echo "$3") >&2 || fail "$1 is not as expected"
}

# refused WORDS COMMAND...: the command must fail, and say these words.
refused() {
    local output
    ! output=$("${@:2}" 2>&1) || fail "this should have failed: ${*:2}"
    grep -qF -- "$1" <<<"$output" || fail "no '$1' in: $output"
}

# follow_page PAGE [SED_SCRIPT]: runs, in this shell, the blocks of a page of the manual that are
# marked as tried by the calling script, after that edit.
follow_page() {
    local steps
    steps=$(python3 -B "$root/tests/release/manual/tried.py" "${BASH_SOURCE[1]}" "$root/$1")
    eval "$(sed "${2:-}" <<< "$steps")"
}

public_functions() {
    "$root/src/scripts/exports.sh" "$root"/include/tenlane/*.h | grep -o 'tl_\w*' | sort
}

for script in bindings installed crates builds; do
    source "$here/$script.sh"
done

[ $# -ne 0 ] || set -- headers bindgen prototypes feature install mpi path exporter size git archives \
    flags foreign musl symlinks family cross
for part; do
    declare -F "test_$part" > /dev/null ||
        fail "no part '$part'; there are" $(compgen -A function test_ | sed 's/^test_//')
    start=$SECONDS
    (
        cd "$(mktemp -d -p "$scratch")"
        "test_$part"
    )
    echo "package-test: $part passed in $((SECONDS - start)) s"
done
