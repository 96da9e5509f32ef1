#!/bin/sh
# The C compiler for the outside crates. It refuses to compile Tenlane without optimisation, and
# keeps its objects, so that the copies of tenlane-sys in different folders share one compilation.
level=-O0 source=
for argument; do
    case $argument in
    -O*) level=$argument ;;
    */c/src/*.c) source=$argument ;;
    esac
done
if [ -n "$source" ] && [ "$level" != -O2 ] && [ "$level" != -O3 ]; then
    echo "$source would be compiled with $level" >&2
    exit 1
fi
# Paths become relative to the crate's folder as Cargo spells it, which may be through a link.
cd "${CARGO_MANIFEST_DIR:-.}" || exit
CCACHE_BASEDIR=$PWD exec ccache cc "$@"
