#!/bin/sh
# Fails if a public function that returns a status has no case in this folder, or if the library may
# import a function for memory, threads or files that can fail and that inject.c does not wrap.
set -eu
cd "$(dirname "$0")"
failed=0

cases=$(grep -ohE '\b(CALL|EACH|TRY)\(tl_[a-z0-9_]+' ./*.c | sed 's/.*(//')
for name in $(sed -n 's/^tl_status \(tl_[a-z0-9_]*\)(.*/\1/p' ../../../include/tenlane/*.h); do
    if ! echo "$cases" | grep -qx "$name"; then
        echo "$name has no fault case: add a line to a file of tests/robustness/faults/" >&2
        failed=1
    fi
done

# Allocation fails through the hooks. The rest cannot fail as the library calls them, or, in the case
# of close, only after fsync has. kill and poll only ask whether a process has ended.
left_alone='free posix_memalign clock_gettime getauxval geteuid getpid getrlimit time close
            pthread_self pthread_sigmask sched_yield sigfillset kill poll'
for name in $(sed -n '/^# Memory/,$ { /^#/!p; }' ../../scripts/allowed-imports.txt); do
    if ! grep -q "^WRAP([^,]*, $name," inject.c && ! echo "$left_alone" | grep -qw "$name"; then
        echo "$name is never made to fail: wrap it in tests/robustness/faults/inject.c" >&2
        failed=1
    fi
done
exit $failed
