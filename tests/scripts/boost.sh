#!/bin/sh
# Prints the folder of Boost's headers, which it first installs under build/ from conda-forge.
set -eu
prefix=$(cd "$(dirname "$0")/../.." && pwd)/build/boost
if [ ! -d "$prefix/include/boost" ]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Boost needs micromamba, mamba or conda. WITHOUT=boost leaves it out." >&2
        exit 1
    }
    "$installer" create -y -q -p "$prefix" --override-channels -c conda-forge libboost-headers >&2
fi
echo "$prefix/include"
