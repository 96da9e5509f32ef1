#!/bin/sh
# The C compiler for Cargo, in CI and for the outside crates. It refuses to compile Tenlane without
# optimisation. Otherwise it copies the object that make has left in TENLANE_OBJECTS, which the part
# `flags` shows to be the same machine code.
level=-O0 source= target= width= output= previous=
for argument; do
    case $argument in
    -O*) level=$argument ;;
    -DTL_TARGET=*) target=_${argument#*=} ;;
    -DTL_WIDTH=*) width=_${argument#*=} ;;
    */c/src/*.c) source=${argument##*/c/} ;;
    esac
    [ "$previous" != -o ] || output=$argument
    previous=$argument
done
if [ -n "$source" ] && [ "$level" != -O2 ] && [ "$level" != -O3 ]; then
    echo "$source would be compiled with $level" >&2
    exit 1
fi
case $source in
'' | */blis.c) exec cc "$@" ;; # each crate has its own choice of BLIS
*) exec cp "$TENLANE_OBJECTS/${source%.c}$target$width.o" "$output" ;;
esac
