#!/usr/bin/env bash
# Installs missing packages, builds the tools and the samples, and runs samples/two_devices.
source "$(dirname "$0")/common.sh"

build weir-compile weir-run weir-inspect weir-topology weir_static weir_samples
"$root/samples/two_devices/run.sh"
