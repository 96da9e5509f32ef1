#!/usr/bin/env bash
# lint.sh [--fix] [FILE...]: runs every linter on the given files, or on the whole tree.
# With --fix it only reformats them.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
export TENLANE_BLIS=require # as the tests have it, so that cargo builds the C once
fix=false
if [ "${1:-}" = --fix ]; then
    fix=true
    shift
fi
if [ $# -eq 0 ]; then
    mapfile -t files < <(git ls-files --cached --others --exclude-standard)
    set -- "${files[@]}"
fi

c_files=() python_files=() manifests=()
for file; do
    [ -f "$file" ] && [ ! -L "$file" ] || continue
    case $file in
    *.c | *.h) c_files+=("$file") ;;
    *.py) python_files+=("$file") ;;
    *.rs) manifests+=("${file%%/*}/Cargo.toml") ;;
    esac
done

failed=0
run() {
    "$@" || failed=1
}

# Prints a line of arguments for each way that the build compiles each source.
compilations() {
    local file target width
    for file in "${c_files[@]}"; do
        case $file in
        src/kernels/by_*.c)
            for target in $(make -s print-TARGETS); do
                for width in 32 $([[ $file == */by_width/* ]] && echo 64); do
                    echo "$file -DTL_TARGET=$target -DTL_WIDTH=$width" $(make -s "print-FLAGS_$target")
                done
            done
            ;;
        src/kernels/blis.c) echo "$file" $(make -s print-BLIS_FLAGS) ;;
        *.c) echo "$file" ;;
        esac
    done
}

check_c_source() {
    local file=$1
    shift
    gcc $flags -O2 -Werror "$@" -S -o /dev/null "$file" &&
        clang $flags -Werror "$@" -fsyntax-only "$file" &&
        clang-tidy --quiet "$file" -- $flags "$@" 2> >(grep -v 'warnings\? generated' >&2)
}

lint_c() {
    if $fix; then
        run clang-format -i "${c_files[@]}"
        return
    fi
    run clang-format --dry-run --Werror "${c_files[@]}"
    flags="$(make -s print-BASE_FLAGS print-WARNINGS) -Itests"
    export flags
    export -f check_c_source
    run xargs -r -L 1 -P "${JOBS:-$(nproc)}" bash -c 'check_c_source "$@"' - < <(compilations)
}

lint_rust() {
    if $fix; then
        run cargo fmt --all --manifest-path "$1"
        return
    fi
    run cargo fmt --all --check --manifest-path "$1"
    run cargo clippy --quiet --workspace --all-targets --all-features --manifest-path "$1" -- -D warnings
}

lint_python() {
    local tools=build/lint file sources=()
    if [ ! -x $tools/bin/mypy ]; then
        run python3 -m venv $tools
        run $tools/bin/pip install --quiet -r tests/build/lint-requirements.txt
    fi
    if $fix; then
        run $tools/bin/ruff format --quiet "${python_files[@]}"
        return
    fi
    run $tools/bin/ruff format --quiet --check "${python_files[@]}"
    run $tools/bin/ruff check --quiet "${python_files[@]}"
    # A folder at a time, because scripts import their neighbours by plain name.
    for folder in $(dirname "${python_files[@]}" | sort -u); do
        sources=()
        for file in "${python_files[@]}"; do
            [ "$(dirname "$file")" != "$folder" ] || sources+=("$file")
        done
        run $tools/bin/mypy --no-error-summary "${sources[@]}"
    done
}

[ ${#c_files[@]} -eq 0 ] || lint_c
for manifest in $(printf '%s\n' "${manifests[@]}" | sort -u); do
    [ ! -f "$manifest" ] || lint_rust "$manifest"
done
[ ${#python_files[@]} -eq 0 ] || lint_python
exit $failed
