#!/usr/bin/env bash
# check-archive.sh ARCHIVE: checks that the library has no hidden state. It must have no writable or
# thread-local data and no constructor, define only tl_ globals, and import only what is listed in
# allowed-imports.txt. The check is first tried on planted faults, so that it cannot pass by accident.
set -euo pipefail
here=$(dirname "$0")

faults() {
    # Tables of pointers are in .data.rel.ro, which only the loader writes.
    readelf -SW "$1" | sed 's/\[ *[0-9]*\]//' | awk '
        /^File:/ { member = $2 }
        $7 ~ /^[A-Z]*W[A-Z]*$/ && $5 !~ /^0+$/ && $1 !~ /^\.data\.rel\.ro/ {
            print member ": writable section " $1
        }'
    nm -g --defined-only "$1" | awk 'NF == 3 && ($3 !~ /^tl_/ || $2 == "C") { print "defines " $3 }'
    # The checked forms that _FORTIFY_SOURCE calls, and the large-file forms, count as the plain ones.
    comm -23 <(nm -u "$1" | awk 'NF == 2 { print $2 }' |
        sed -E 's/^__([a-z0-9]+)_(chk|2)$/\1/; /^tl_/! s/64$//' | sort -u) \
        <({
            nm -g --defined-only "$1" | awk 'NF == 3 { print $3 }'
            sed 's/#.*//' "$here/allowed-imports.txt" | tr ' ' '\n'
        } | sort -u) | sed 's/^/imports /'
}

scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
while read -r source; do
    echo "$source" | ${CC:-cc} -w -x c -c -o "$scratch/planted.o" -
    if [ -z "$(faults "$scratch/planted.o")" ]; then
        echo "check-archive: did not notice this: $source" >&2
        exit 1
    fi
done <<'PLANTED'
int tl_next(void) { static int count; return count++; }
int tl_setting = 1;
_Thread_local int tl_last_error;
__attribute__((constructor)) static void start(void) {}
void unprefixed(void) {}
char *getenv(const char *); char *tl_home(void) { return getenv("HOME"); }
int tl_has_avx(void) { extern int __cpu_model; return __cpu_model; }
PLANTED

found=$(faults "$1")
if [ -n "$found" ]; then
    echo "$found" | sed 's/^/check-archive: /' >&2
    exit 1
fi
echo "check-archive: $1 has no hidden state"
