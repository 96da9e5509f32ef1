#!/bin/sh
# Prints a linker version script that exports the functions in the given headers and nothing else.
set -eu
echo '{ global:'
grep -hv '^ *\(/\?\*\|typedef\)' "$@" | grep -o '\btl_[a-z0-9_]*(' | sort -u | sed 's/($/;/'
echo 'local: *; };'
