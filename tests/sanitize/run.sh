#!/usr/bin/env bash
# run.sh address|thread BUILD: runs the suites under that build's sanitizers. It first sees each
# fault of planted.c fail in just the same way. targets.mk sets JOBS and ONLY.
set -euo pipefail
here=$(dirname "$0")
kind=$1 program=$2/tests/sanitized

# Reports go to files, so one counts even if its process is expected to fail, or is killed.
reports=$(mktemp -d)
trap 'rm -rf "$reports"' EXIT
options="log_path='$reports/report':halt_on_error=1:allocator_may_return_null=1"
export ASAN_OPTIONS=$options:detect_leaks=1 LSAN_OPTIONS=
export UBSAN_OPTIONS=$options:print_stacktrace=1
export TSAN_OPTIONS=$options:die_after_fork=0:atexit_sleep_ms=0

# run ONLY EXCEPT
run() {
    local status=0 report
    ONLY=$1 EXCEPT=$2 "$here/../standin/run.sh" "under $description" "$program" || status=1
    for report in "$reports"/*; do
        [ -f "$report" ] || continue
        cat "$report" >&2
        rm "$report"
        status=1
    done
    return $status
}

# planted NAME WORDS: the run of that test must fail, and say these words.
planted() {
    local output
    if output=$(LLVM_PROFILE_FILE=/dev/null run "^planted/$1\$" '' 2>&1) ||
        ! grep -qF -- "$2" <<< "$output"; then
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
    # The plain suites have their buffers end at a guard page.
    TENLANE_GUARD=before run "${ONLY:-}" '^planted/'
    ;;
thread)
    description=ThreadSanitizer
    planted race "data race"
    run "${ONLY:-}" "^planted/$(sed -n 's/^[a-z].*/|^&$/p' "$here/not-under-tsan.txt" | tr -d '\n')"
    ;;
esac
