#!/bin/sh
# Fails if a public function that returns a status is in no fuzz target's code.
set -eu
cd "$(dirname "$0")"
failed=0

# The preprocessor drops comments. seeds.c only writes the first inputs.
called=$(find . -name '*.c' ! -name seeds.c -exec cat {} + | sed '/^#include/d' |
    ${CC:-cc} -w -E -P -x c - | grep -oE '\btl_[a-z0-9_]+' | sort -u)
for name in $(sed -n 's/^tl_status \(tl_[a-z0-9_]*\)(.*/\1/p' ../../../include/tenlane/*.h); do
    if ! echo "$called" | grep -qx "$name"; then
        echo "$name is never fuzzed: add a call to a file of tests/robustness/fuzz/script/" >&2
        failed=1
    fi
done
exit $failed
