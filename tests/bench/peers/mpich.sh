#!/bin/sh
# MPICH as a contestant: see server.py. Its launcher gives each rank a session of its own, where it
# is not stopped between turns. So both ranks get each request, and sleep until the next.
set -eu
rank=$0-rank
requests=$5.requests
mkfifo "$requests"
# The ranks talk through shared memory, and to their launcher over loopback.
export UCX_TLS=self,sm
tee "$requests" | mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo -n 1 "$rank" "$@" : \
    -n 1 sh -c 'exec "$@" < "$0" > /dev/null' "$requests" "$rank" "$1" "$2" "$3" "$4" /dev/null
