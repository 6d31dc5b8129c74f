#!/usr/bin/env bash
# Compiles model.mlir, shows its plan, and runs it on two devices. Arguments go to weir-run.
set -euo pipefail
sample=$(dirname "$0")
PATH=${WEIR_BIN:-$sample/../../build/bin}:$PATH
module=$(mktemp --suffix=.weir)
trap 'rm -f "$module"' EXIT

weir-compile "$sample/model.mlir" -o "$module"
weir-inspect "$module"
weir-run "$module" --input "$sample/x.npy" "$@"
