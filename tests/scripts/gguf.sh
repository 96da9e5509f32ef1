#!/bin/sh
# gguf.sh [NAME MODEL TYPE...]: makes build/models/NAME-f16.gguf from a Hugging Face name or a folder,
# and from that NAME-TYPE.gguf, with llama.cpp's converter and quantiser at their defaults. Files that
# exist are kept. With no arguments it makes smollm2-f16, smollm2-q8_0 and smollm2-q4_0.
set -eu
[ $# -gt 0 ] || set -- smollm2 HuggingFaceTB/SmolLM2-135M-Instruct q8_0 q4_0
scripts=$(cd "$(dirname "$0")" && pwd)
models=$scripts/../../build/models
stem=$models/$1 model=$2
shift 2
llama=$("$scripts/llama-cpp.sh")
mkdir -p "$models"

# write TYPE COMMAND...: the command writes $stem.part. What it prints is shown only if it fails.
write() {
    file=$stem-$1.gguf
    shift
    echo "  GGUF ${file##*/}"
    log=$("$@" 2>&1) || { echo "$log" >&2 && exit 1; }
    mv "$stem.part" "$file"
}

if [ ! -f "$stem-f16.gguf" ]; then
    python=$("$scripts/python.sh")
    [ -d "$model" ] && folder=$model || folder=$("$python" -c 'import sys, huggingface_hub
files = ["*.json", "merges.txt", "model.safetensors"]
print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=files, ignore_patterns="*/*"))' \
        "$model")
    write f16 "$python" "$llama/source/convert_hf_to_gguf.py" "$folder" --outtype f16 \
        --model-name "${model##*/}" --outfile "$stem.part"
fi
for type; do
    [ -f "$stem-$type.gguf" ] ||
        write "$type" "$llama/bin/llama-quantize" "$stem-f16.gguf" "$stem.part" "$type"
done
