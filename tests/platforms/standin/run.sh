#!/usr/bin/env bash
# run.sh DESCRIPTION COMMAND...: runs each test of a program that is linked with runner.c in a
# process of its own, JOBS at a time. ONLY and EXCEPT are patterns for the tests' titles.
set -euo pipefail
description=$1
shift

fail() {
    echo "$1" >&2
    exit 1
}

# run_test COMMAND... TITLE: prints a line if the test passed.
run_test() {
    timeout 1800 "$@" >&2
    case $? in
    0) echo ;;
    77) echo "SKIPPED: ${*: -1}" >&2 ;;
    *) echo "FAILED: ${*: -1}" >&2 && exit 1 ;;
    esac
}
export -f run_test

titles=$("$@" | grep -E -- "${ONLY:-}" | grep -Ev -- "${EXCEPT:-^$}" | sort) ||
    fail "No test matches '${ONLY:-}'."
passed=$(xargs -n 1 -P "${JOBS:-$(nproc)}" bash -c 'run_test "$@"' - "$@" <<< "$titles" | wc -l) ||
    fail "Tests failed $description."
echo "$passed tests passed $description."
