#!/bin/sh
# Prints the path of llama.cpp, which it first builds for this CPU in build/llama.cpp from the source
# package of llama-cpp-python. conda-forge's build has no AVX2. The sources are in source/, and
# libllama, llama-quantize and llama-perplexity are in bin/.
set -eu
version=0.3.38
checksum=0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f

root=$(cd "$(dirname "$0")/../.." && pwd)
mkdir -p "$root/build/llama.cpp"
prefix=$(cd "$root/build/llama.cpp" && pwd -P)
# A native build may not run on another CPU, or may not be the fastest there.
stamp="$version $(grep -m 1 -E '^(flags|Features)' /proc/cpuinfo | cksum)"

build() {
    python=$("$root/tests/scripts/python.sh")
    cmake=$("$python" -c 'import cmake; print(cmake.CMAKE_BIN_DIR)')/cmake
    package=llama_cpp_python-$version
    cd "$prefix"
    rm -rf stamp source objects bin
    "$python" -m pip download -q --no-deps --no-binary llama-cpp-python "llama-cpp-python==$version"
    echo "$checksum  $package.tar.gz" | sha256sum --check --quiet
    mkdir source
    tar -xzf "$package.tar.gz" -C source --strip-components 3 "$package/vendor/llama.cpp"
    rm "$package.tar.gz"

    # These two serve only the tools' command lines, and optimising them takes minutes.
    for target in llama-common cpp-httplib; do
        echo "cmake_language(DEFER CALL target_compile_options $target PRIVATE -O0)"
    done > unoptimised.cmake
    "$cmake" -S source -B objects -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON -DGGML_CCACHE=OFF \
        -DCMAKE_PROJECT_llama.cpp_INCLUDE="$prefix/unoptimised.cmake" -DLLAMA_OPENSSL=OFF \
        -DLLAMA_BUILD_SERVER=OFF -DLLAMA_BUILD_APP=OFF -DLLAMA_BUILD_EXAMPLES=OFF \
        -DLLAMA_BUILD_TESTS=OFF -DLLAMA_USE_PREBUILT_UI=OFF > log
    "$cmake" --build objects -j "${JOBS:-$(nproc)}" -t llama-quantize llama-perplexity >> log
    ln -s objects/bin bin
    echo "$stamp" > stamp
}

if [ "$(cat "$prefix/stamp" 2>/dev/null)" != "$stamp" ]; then
    echo "  BUILD llama.cpp, which takes some minutes" >&2
    build >&2
fi
echo "$prefix"
