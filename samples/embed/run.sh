#!/usr/bin/env bash
# Compiles model.mlir, and runs it with the program that was built from main.c.
set -euo pipefail
sample=$(dirname "$0")
PATH=${WEIR_BIN:-$sample/../../build/bin}:$PATH
module=$(mktemp --suffix=.weir)
trap 'rm -f "$module"' EXIT

weir-compile "$sample/model.mlir" -o "$module"
sample-embed "$module"
