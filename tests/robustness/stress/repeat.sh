#!/usr/bin/env bash
# repeat.sh RUNS COMMAND...: runs the Rust tests RUNS times at 16 test threads, and fails if any run
# does. COMMAND is `cargo test` with options. rustdoc compiles its examples anew each time, so only
# the first run and every twentieth include them.
set -euo pipefail
runs=$1
shift
"$@" --quiet --no-run
failures=0
for run in $(seq "$runs"); do
    selection=(--tests)
    [ "$run" != 1 ] && [ $((run % 20)) != 0 ] || selection=()
    # A run that hangs is a failure too. `timeout` ends its whole process group.
    if ! output=$(timeout 20m "$@" --quiet "${selection[@]}" -- --test-threads=16 2>&1); then
        printf 'Run %d failed:\n%s\n' "$run" "$output" >&2
        failures=$((failures + 1))
    fi
    [ "$run" != "$runs" ] && [ $((run % 20)) != 0 ] || echo "$failures of $run runs failed."
done
[ $failures = 0 ]
