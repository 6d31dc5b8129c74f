#!/usr/bin/env bash
# Builds everything and runs every test. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
cd "$root" || exit

build_with_python all
status=0
use_lavapipe || status=1
ctest --preset default --parallel "$(nproc)" || status=1
pytest --quiet --numprocesses "$(nproc)" --dist worksteal "$@" || status=1
exit "$status"
