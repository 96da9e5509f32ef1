#!/usr/bin/env bash
# coverage.sh BUILD LEAST SOURCE...: reports, from the counts that run.sh left in BUILD, the lines and
# branches of each file of src/ that ran. It fails if under LEAST percent of all the lines did, or if
# no test links one of the SOURCEs.
set -euo pipefail
build=$1 least=$2
counts=$build/counts.profdata
clang=$("$(dirname "$0")/compiler.sh")

# The tools must be of the compiler's own release.
llvm() {
    "$("$clang" -print-prog-name="llvm-$1")" "${@:2}"
}

llvm_cov() {
    llvm cov "$1" -instr-profile="$counts" "$build/tests/sanitized" \
        -object="$build/tests/sanitized-faults" -object="$build/tenlane-shm" \
        -object="$build/tenlane-model" "${@:2}"
}

llvm profdata merge -o "$counts" "$build"/counts/*.profraw
llvm_cov show -show-instantiations=false src > "$build/coverage.txt"

# A file has several records if ccache took objects from another checkout. A file that no program
# links has no record. Neither has a kernel that is all macros, so kernels are not among the SOURCEs.
llvm_cov export -format=lcov -ignore-filename-regex=include/tenlane/ | tee "$build/coverage.info" |
    awk -F '[:,]' -v least="$least" -v sources="${*:3}" '
    function share(part, whole) { return whole ? sprintf("%.1f%%", 100 * part / whole) : "-" }
    function row(name, f) {
        return sprintf("%-36s %6d %6d %7s %9s", name, lines[f], lines[f] - ran[f],
            share(ran[f], lines[f]), share(taken[f], branches[f]))
    }
    function add(counts) { counts[file]++; counts[""]++ }
    $1 == "SF" { file = $0; sub(/.*\/src\//, "src/", file) }
    $1 == "DA" && !seen[file, $2]++ { add(lines) }
    $1 == "DA" && $3 > 0 && !reached[file, $2]++ { add(ran) }
    $1 == "BRDA" { add(branches) }
    $1 == "BRDA" && $5 + 0 > 0 { add(taken) }
    END {
        printf "%-36s %6s %6s %7s %9s\n", "file", "lines", "missed", "ran", "branches"
        fflush()
        for (file in lines) { if (file != "") print row(file, file) | "sort" }
        close("sort")
        print row("all", "")
        for (i = split(sources, source, " "); i > 0; i--) {
            if (!(source[i] in lines)) { print "No test links " source[i] "."; failed = 1 }
        }
        if (100 * ran[""] < least * lines[""]) { print "That is under " least "%."; failed = 1 }
        exit failed
    }'
