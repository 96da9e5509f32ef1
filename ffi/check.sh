#!/usr/bin/env bash
# check.sh GENERATED: checks that the crates keep up with the C library. GENERATED is fresh output
# of bindgen.
set -euo pipefail
generated=$(realpath "$1")
cd "$(dirname "$0")"
failed=0
complain() {
    if [ -n "$2" ]; then
        printf '%s\n%s\n' "$1" "$2" >&2
        failed=1
    fi
}

complain "The committed bindings differ from the headers. Run \`make bindings\`." \
    "$(diff tenlane-sys/src/bindings.rs "$generated" | head -n 20 || true)"

code=$(find tenlane/src -name '*.rs' -exec sed 's|//.*||' {} +)
declared=$(grep -oP 'pub (fn|const) \K(tl|TL)_\w+' "$generated" | sort)
used=$(grep -oP '\b(tl|TL)_\w+' <<<"$code" | sort -u)
unused=$(comm -23 <(echo "$declared") <(echo "$used"))
excused=$(grep -oP '^(tl|TL)_\w+(?= +\S)' unwrapped.txt | sort || true)
complain "These have no safe counterpart. Add one, or give the reason in ffi/unwrapped.txt:" \
    "$(comm -23 <(echo "$unused") <(echo "$excused"))"
complain "These no longer belong in ffi/unwrapped.txt:" \
    "$(comm -13 <(echo "$unused") <(echo "$excused"))"

# An operation has a form with a destination. Those that only fill one have no value to start from.
operations=$(grep -rhoP '\b(?!random_)\w+(?=_into\b)' tenlane/src/{ops,layers} | sort -u)
methods=$(sed 's|//.*||' tenlane/src/value/*.rs | grep -oP '\w+' | sort -u)
complain "These operations have no method of Value. Add one in ffi/tenlane/src/value/:" \
    "$(comm -23 <(grep -vxP 'try|where' <<<"$operations") <(echo "$methods"))"

complain "The safe crate may have no global state:" \
    "$(grep -P "thread_local!|(?<!')\bstatic\b" <<<"$code" || true)"

complain "rustdoc does not check why an example fails. Move these to tenlane/tests/refused.rs:" \
    "$(grep -rn compile_fail tenlane/src ../docs || true)"
exit $failed
