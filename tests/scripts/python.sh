#!/bin/sh
# Prints the path of a Python that has PyTorch's CPU build and the other peers, which it first
# installs under build/ from conda-forge and PyPI. TENLANE_PYTHON names another to use instead.
set -euf
if [ -n "${TENLANE_PYTHON:-}" ]; then
    echo "$TENLANE_PYTHON"
    exit
fi
prefix=$(cd "$(dirname "$0")/../.." && pwd)/build/peers
packages="python=3.11 pip pytorch-cpu torchvision timm transformers safetensors onnx onnxruntime
    scikit-learn scikit-image pillow matplotlib-base onednn blis onnxruntime-cpp=*=*cpu
    sentence-transformers"
# conda-forge's gguf 0.17 rounds Q4_0 as if with an FMA, and llama.cpp's own copy does not.
wheels="onnx-ir onnxscript openvino nncf cmake sentencepiece gguf>=0.19"

if [ "$(cat "$prefix/packages" 2>/dev/null)" != "$packages $wheels" ]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "This needs micromamba, mamba or conda. Or set TENLANE_PYTHON to a Python with:" >&2
        echo "    $packages $wheels" >&2
        exit 1
    }
    [ -d "$prefix/conda-meta" ] && action=install || action=create
    "$installer" $action -y -q -p "$prefix" --override-channels -c conda-forge $packages >&2
    "$prefix/bin/python" -m pip install -q --root-user-action ignore $wheels >&2
    echo "$packages $wheels" > "$prefix/packages"
fi
echo "$prefix/bin/python"
