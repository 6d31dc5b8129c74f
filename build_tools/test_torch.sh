#!/usr/bin/env bash
# Runs the tests that need PyTorch, on what test.sh has built. Arguments go to pytest.
source "$(dirname "$0")/common.sh"
cd "$root" || exit

# PyTorch comes from conda-forge, whose build for CPUs is a fraction of the size of PyPI's. It has
# an environment of its own, so that all other tests show that Weir works without it.
prefix=${WEIR_TORCH_ENV:-$root/.cache/torch}
# The build's extension module loads only in the version of Python that it was built for.
use_venv
version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())')
conda_packages=("python=$version" pytorch-cpu=2.10.0 pip)
pip_packages=(torchax==0.0.13 flatbuffers jax pytest pytest-xdist safetensors)

pins=$(echo "${conda_packages[@]}" "${pip_packages[@]}" && cat build_tools/requirements.txt)
if [[ ! -f $prefix/pins.txt || $(<"$prefix/pins.txt") != "$pins" ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "error: micromamba is needed to install PyTorch" >&2
    exit 1
  fi
  [[ -d $prefix/conda-meta ]] && action=install || action=create
  micromamba "$action" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    "${conda_packages[@]}" >&2
  "$prefix/bin/python" -m pip install --quiet --no-compile --root-user-action ignore \
    --constraint build_tools/requirements.txt "${pip_packages[@]}" >&2
  echo "$pins" >"$prefix/pins.txt"
fi

# The tests skip themselves where one of these is missing, which here is a failure.
PYTHONPATH=build/python "$prefix/bin/python" -c 'import torch, torchax, weir'
"$prefix/bin/python" -m pytest --quiet --numprocesses "$(nproc)" --dist worksteal \
  tests/e2e/python/test_python_torch.py \
  "tests/e2e/project/test_gpu_check.py::test_times_a_peer_beside_weir[torch-PyTorch]" "$@"
