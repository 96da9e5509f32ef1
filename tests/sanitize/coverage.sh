#!/usr/bin/env bash
# coverage.sh BUILD LEAST: reports, from the counts that run.sh left in BUILD, the lines and branches
# of each file of src/ that ran. It fails if under LEAST percent of all the lines did.
set -euo pipefail
build=$1 least=$2
counts=$build/counts.profdata

# The tools must be of the compiler's own release.
llvm() {
    "$(clang -print-prog-name="llvm-$1")" "${@:2}"
}

llvm_cov() {
    llvm cov "$@" -instr-profile="$counts" "$build/tests/sanitized" \
        -object="$build/tests/sanitized-faults" -object="$build/tenlane-shm" src
}

llvm profdata merge -o "$counts" "$build"/counts/*.profraw
llvm_cov show -show-instantiations=false > "$build/coverage.txt"

# A line or branch has run if it has in any kernel table. A source that no program links has no
# record, and is an error.
llvm_cov export -format=lcov | tee "$build/coverage.info" |
    awk -F '[:,]' -v least="$least" -v sources="$(find src -name '*.c')" '
    function share(part, whole) { return whole ? sprintf("%.1f%%", 100 * part / whole) : "-" }
    function row(name, f) {
        printf "%-36s %6d %6d %7s %9s\n", name, lines[f], lines[f] - ran[f],
            share(ran[f], lines[f]), share(taken[f], branches[f])
    }
    function count(all, some, times) {
        all[file]++; all[""]++
        if (times + 0 > 0) { some[file]++; some[""]++ }
    }
    BEGIN { printf "%-36s %6s %6s %7s %9s\n", "file", "lines", "missed", "ran", "branches" }
    $1 == "SF" { file = $0; sub(/.*\/src\//, "src/", file) }
    $1 == "DA" { count(lines, ran, $3) }
    $1 == "BRDA" { count(branches, taken, $5) }
    $1 == "end_of_record" { row(file, file) }
    END {
        row("all", "")
        for (i = split(sources, source, "\n"); i > 0; i--) {
            if (!(source[i] in lines)) { print "No test links " source[i] "."; failed = 1 }
        }
        if (100 * ran[""] < least * lines[""]) { print "That is under " least "%."; failed = 1 }
        exit failed
    }'
