#!/usr/bin/env bash
# run.sh BUILD address|thread [short]: runs the suites under that build's sanitizers, after it has
# seen each fault of planted.c fail in just the same way. A short run leaves out the tests that
# slow.txt lists. targets.mk sets JOBS and ONLY.
set -euo pipefail
here=$(dirname "$0")
build=$(realpath "$1") kind=$2
left_out='^planted/'
[ "${3:-}" != short ] ||
    left_out+=$(sed -En "s/^(both|$kind) +(.*)/|^\2\$/p" "$here/slow.txt" | tr -d '\n')

# Reports go to files, so one counts even if its process is expected to fail, or is killed.
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
options="log_path='$reports/report':halt_on_error=1:allocator_may_return_null=1"
unset LLVM_PROFILE_FILE
export ASAN_OPTIONS=$options:detect_leaks=1 LSAN_OPTIONS=
[ "${3:-}" != short ] || ASAN_OPTIONS+=:malloc_context_size=5:quarantine_size_mb=32
export UBSAN_OPTIONS=$options:print_stacktrace=1
# By default, it ends a child of a threaded process that starts a thread.
export TSAN_OPTIONS=$options:die_after_fork=0:atexit_sleep_ms=0

# Old runtimes cannot start where addresses are as random as some newer kernels make them.
unrandomised=(setarch --addr-no-randomize)
"${unrandomised[@]}" true 2> /dev/null || unrandomised=()

# run PROGRAM ONLY EXCEPT
run() {
    local status=0 report
    ONLY=$2 EXCEPT=$3 "$here/../../platforms/standin/run.sh" "under $description" \
        "${unrandomised[@]}" "$build/tests/$1" || status=1
    for report in "$reports"/*; do
        [ -f "$report" ] || continue
        # Some tests ask for more memory than there is, and that malloc said no is not a finding.
        ! grep -v '^==[0-9]*==WARNING: .*Sanitizer failed to allocate 0x' "$report" >&2 || status=1
        rm "$report"
    done
    return $status
}

# planted NAME WORDS: the run of that test must fail, and say these words.
planted() {
    local output
    if output=$(run sanitized "^planted/$1\$" '' 2>&1) || ! grep -qF -- "$2" <<< "$output"; then
        printf '%s\n' "$output" "planted/$1 did not fail with '$2'." >&2
        exit 1
    fi
}

case $kind in
address)
    description="AddressSanitizer and UndefinedBehaviorSanitizer"
    planted leak "detected memory leaks"
    planted overflow "heap-buffer-overflow"
    planted overflow_in_a_child_that_no_one_checks "heap-buffer-overflow"
    planted use_of_a_cached_block "use-after-poison"
    planted undefined_behaviour "runtime error: signed integer overflow"
    planted write_at_a_guard_after SEGV
    planted write_at_a_guard_before SEGV

    rm -rf "$build/counts"
    mkdir "$build/counts"
    export LLVM_PROFILE_FILE=$build/counts/%m%c.profraw
    export TENLANE_GUARD=before # `make test` has the guards after
    run sanitized "${ONLY:-}" "$left_out"
    [ -n "${ONLY:-}" ] || run sanitized-faults '' ''
    ;;
thread)
    description=ThreadSanitizer
    planted race "data race"
    run sanitized "${ONLY:-}" "$left_out"
    ;;
esac
