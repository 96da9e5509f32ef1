#!/usr/bin/env bash
# run.sh PROGRAM PART AMOUNT [SEED]: runs one part of the stress program in a directory of its own.
set -euo pipefail
directory=$(mktemp -d /dev/shm/tenlane-stress.XXXXXX)
trap 'rm -rf "$directory"' EXIT

# What glibc keeps for reuse would look like growth, and would hide it.
if [ "$2" = soak ]; then
    tunables=glibc.pthread.stack_cache_size=0:glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0
    export GLIBC_TUNABLES=$tunables:glibc.malloc.mmap_threshold=131072
fi
"$1" "$2" "$3" "${4:-$SRANDOM}" "$directory"
