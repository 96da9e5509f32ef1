#!/usr/bin/env bash
# run.sh PROGRAMS KEPT SECONDS|short TARGET...: runs fuzz targets, and prints a line for each.
# KEPT gets their logs, the inputs that broke them and, but for a short run, their corpora.
set -uo pipefail
here=$(dirname "$0") programs=$1 kept=$2 length=$3
shift 3

# Saving a file waits for the disk, so the targets' files go to memory where there is any.
[ -w /dev/shm ] && parent=/dev/shm || parent=${TMPDIR:-/tmp}
scratch=$(mktemp -d "$parent/tenlane-fuzz-XXXXXX") || exit
trap 'rm -rf "$scratch"' EXIT
export TMPDIR=$scratch
export ASAN_OPTIONS=quarantine_size_mb=16:malloc_context_size=2:max_malloc_fill_size=0
export UBSAN_OPTIONS=print_stacktrace=1

fuzz() {
    local target=$1 seeds=$scratch/$1 corpus=$kept/corpus/$1 runs
    local options=(-timeout=900 -report_slow_units=900 -print_final_stats=1 -print_funcs=0 -reload=0
        -entropic_scale_per_exec_time=1 "-artifact_prefix=$kept/$target-")
    case $target in
    safetensors | index) runs=8000 options+=("-dict=$here/json.dict" -max_len=4096) ;;
    gguf) runs=8000 options+=("-dict=$here/gguf.dict" -max_len=10000) ;;
    npy) runs=8000 options+=("-dict=$here/npy.dict" -max_len=2048) ;;
    onnx) runs=2000 options+=(-max_len=20000) ;;
    graph) runs=3000 options+=(-max_len=400) ;;
    program) runs=1500 options+=(-max_len=160) ;;
    cgroup) runs=4000 options+=(-max_len=12000) ;;
    dlpack) runs=8000 options+=(-max_len=160) ;;
    *) runs=2000 options+=(-max_len=1024) ;;
    esac
    if [ "$length" = short ]; then
        corpus=$seeds.found
        options+=(-seed=1 "-runs=$runs" -entropic=0)
    else
        export CPU_SECONDS=$length
    fi
    mkdir -p "$seeds" "$corpus" && "$programs/seeds" "$target" "$seeds" &&
        "$programs/$target" "${options[@]}" "$corpus" "$seeds"
}

mkdir -p "$kept"
failed=0
TIMEFORMAT='CPU seconds: %1U user, %1S system'
for target; do
    log=$kept/$target.log
    # Through a pipe, because some targets limit the size of the files that they write.
    if { time (fuzz "$target"); } 2>&1 | cat > "$log"; then
        echo "$target: $(sed -n 's/^stat::number_of_executed_units: *//p' "$log") inputs," \
            "$(grep -o 'cov: [0-9]*' "$log" | tail -n 1 | cut -c 6-) edges; $(tail -n 1 "$log")"
    else
        grep -av '^#[0-9]' "$log" | tail -n 60
        echo "$target: FAILED. To see it again: TRACE=1 $programs/$target INPUT"
        failed=1
    fi
done
exit $failed
