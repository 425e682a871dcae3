#!/bin/bash
# Train the two pretrained bases: scripts/train_bases.sh DATA [FLAG...]. docs/bases.md describes them, and their cost.
# First install the Debian packages that scripts/base_text.py lists.
set -euo pipefail
cd "$(dirname "$0")/.."
data=$1
more=("${@:2}")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# train TEXT MODEL FLAG...: with the cache but with no index or fingerprints, so that there is no corpus file.
train() {
    python -m scripts.base_text "$1" "$data" >"$scratch/$1.txt"
    python -m charlm train "$scratch/$1.txt" --raw --unit paragraph --no-carry --no-recall --no-fingerprints \
        --bptt 64 --dropout 0 "${@:3}" "${more[@]}" -o "$scratch/$2"
}

first=(--base none --epochs 1 --batch-size 32 --seed 1)
train english english-first "${first[@]}" --hidden 416 --embedding 64 --vocab-size 140
train korean korean-first "${first[@]}" --hidden 384 --embedding 128 --vocab-size 2200

second=(--epochs 3 --batch-size 64 --seed 2)
train modern english.safetensors "${second[@]}" --init "$scratch/english-first" --lr 0.004 --vocab-size 150
train korean korean.safetensors "${second[@]}" --init "$scratch/korean-first" --lr 0.003 --vocab-size 2200
cp "$scratch"/{english,korean}.safetensors charlm/bases/
