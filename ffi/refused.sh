#!/usr/bin/env bash
# refused.sh COMMAND...: compiles tenlane/tests/refused.rs with its offending lines, and fails unless
# the errors are exactly those that its comments name. COMMAND is `cargo rustc` with options.
set -euo pipefail
source=$(dirname "$0")/tenlane/tests/refused.rs
output=$("$@" --package tenlane --test refused --color never --message-format short \
    -- --cfg refused 2>&1 || true)
errors=$(grep -P 'refused\.rs:\d+:\d+: error' <<<"$output" || true)

failed=0 count=0
while read -r line code words; do
    place="refused\.rs:$line:[0-9]*: error\[$code\]"
    if ! grep "$place" <<<"$errors" | grep -F -- "$words" > /dev/null; then
        echo "$source:$line: expected $code with \"$words\"" >&2
        failed=1
    fi
    errors=$(grep -v "$place" <<<"$errors" || true)
    count=$((count + 1))
done < <(grep -n '; //~ ' "$source" | sed 's|:.*; //~||')

if [ $failed = 1 ] || [ -n "$errors" ] || [ $count != "$(grep -c '#\[cfg(refused)\]' "$source")" ]; then
    printf 'The errors are not those that the comments name. The compiler said:\n%s\n' "$output" >&2
    exit 1
fi
echo "$count unsound lines were each refused for the right reason."
