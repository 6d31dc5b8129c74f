#!/usr/bin/env bash
# Runs the model of ../two_devices across processes. Arguments go to mpirun.
set -euo pipefail
sample=$(dirname "$0")/../two_devices
PATH=${WEIR_BIN:-$sample/../../build/bin}:$PATH
out=$(mktemp -d)
trap 'rm -r "$out"' EXIT
launch=(mpirun --oversubscribe --bind-to none "$@")

"${launch[@]}" -n 2 weir-topology --distributed --device cpu --json >"$out/topology.json"
weir-compile "$sample/model.mlir" --topology "$out/topology.json" -o "$out/model.weir"
"${launch[@]}" -n 2 weir-run "$out/model.weir" --distributed --device cpu --input "$sample/x.npy"
"${launch[@]}" -n 4 sample-replicas "$out/model.weir"
