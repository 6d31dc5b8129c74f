#!/usr/bin/env bash
# Runs Python with the pinned packages, and with this tree's modules importable.
source "$(dirname "$0")/common.sh"

use_venv
PYTHONPATH=$root:$root/build/python exec python "$@"
