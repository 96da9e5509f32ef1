#!/bin/sh
# install.sh BUILD VERSION SONAME LIBS...: installs what `make` built under $DESTDIR$PREFIX, with
# the libraries in $DESTDIR$LIBDIR.
set -eu
build=$1 version=$2 soname=$3
shift 3
for path in "$PREFIX" "$LIBDIR"; do
    case $path in
    /*) ;;
    *) echo "PREFIX and LIBDIR must be absolute paths, and '$path' is not." >&2 && exit 1 ;;
    esac
done
prefix=${DESTDIR:-}$PREFIX lib=${DESTDIR:-}$LIBDIR

install -D -m 644 -t "$prefix/include" include/tenlane.h
install -D -m 644 -t "$prefix/include/tenlane" include/tenlane/*.h
install -D -m 755 -t "$prefix/bin" "$build/tenlane-shm" "$build/tenlane-model"
install -D -m 644 -t "$prefix/share/doc/tenlane" LICENSE docs/LICENSE.BLIS
install -D -m 644 -t "$lib" "$build/libtenlane.a"
install -m 755 "$build/libtenlane.so" "$lib/libtenlane.so.$version"
ln -sf "libtenlane.so.$version" "$lib/$soname"
ln -sf "$soname" "$lib/libtenlane.so"

escaped() {
    printf '%s\n' "$1" | sed "s/[ \\\\\"'#]/\\\\&/g"
}

install -D -m 644 /dev/stdin "$lib/pkgconfig/tenlane.pc" <<END
prefix=$(escaped "$PREFIX")
includedir=\${prefix}/include
libdir=$(escaped "$LIBDIR")

Name: Tenlane
Description: Fast CPU tensor kernels and named shared memory, with no hidden global state
Version: $version
Cflags: -I\${includedir}
Libs: -L\${libdir} -ltenlane
Libs.private: $*
END
echo "Installed Tenlane $version under $prefix"
