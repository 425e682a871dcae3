#!/bin/bash
# Train the two pretrained bases: scripts/train_bases.sh DATA [FLAG...]. docs/bases.md describes them.
# First install the Debian packages that scripts/base_text.py lists. Each base takes about 35 minutes on one core.
set -euo pipefail
cd "$(dirname "$0")/.."
data=$1
more=("${@:2}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# train NAME FLAG...: one pass, with the cache but with no index or fingerprints, so that there is no corpus file.
train() {
    python -m scripts.base_text "$1" "$data" >"$scratch/$1.txt"
    python -m charlm train "$scratch/$1.txt" --base none --raw --unit paragraph --no-carry --no-recall --no-fingerprints \
        --epochs 1 --batch-size 32 --bptt 64 --dropout 0 --seed 1 "${@:2}" "${more[@]}" -o "$scratch/$1.safetensors"
    cp "$scratch/$1.safetensors" charlm/bases/
}

train english --hidden 416 --embedding 64 --vocab-size 140
train korean --hidden 384 --embedding 128 --vocab-size 2200
