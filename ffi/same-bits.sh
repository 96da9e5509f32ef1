#!/usr/bin/env bash
# same-bits.sh RUNS COMMAND...: runs the parallel tests RUNS times with 1 test thread and with 16,
# and fails unless every run passes and prints the same bits. COMMAND is `cargo test` with options.
set -euo pipefail
runs=$1
shift
first=
for threads in 1 16; do
    for run in $(seq "$runs"); do
        output=$("$@" --test problems -- parallel:: --show-output --test-threads=$threads 2>&1) || {
            echo "$output" >&2
            exit 1
        }
        bits=$(grep '^bits ' <<<"$output" | sort)
        first=${first:-$bits}
        if ! diff <(echo "$first") <(echo "$bits") >&2; then
            echo "Run $run with $threads test threads gave other bits than the first." >&2
            exit 1
        fi
    done
done
echo "$(wc -l <<<"$first") results had the same bits in $runs runs each with 1 and 16 test threads."
