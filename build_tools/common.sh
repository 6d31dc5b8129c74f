# shellcheck shell=bash
# Steps that the scripts in this folder share. A step with nothing to do is quick.

set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${WEIR_VENV:-$root/.venv}

# Installs the packages of packages.txt that are missing.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o Acquire::Retries=3)
  if ! command -v dpkg-query >/dev/null; then
    echo "note: this is not Debian; install the like of build_tools/packages.txt yourself" >&2
    return
  fi
  while read -r package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done < <(grep -v '^#' "$root/build_tools/packages.txt")
  ((${#missing[@]})) || return 0

  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  # An unrelated source may be out of reach; the installation is what must succeed.
  "${apt[@]}" update >&2 || true
  "${apt[@]}" install -y --no-install-recommends "${missing[@]}" >&2 || {
    echo "error: cannot install ${missing[*]}" >&2
    echo "note: Debian 12 has LLVM 22 in bookworm-security; is that among apt's sources?" >&2
    return 1
  }
}

# Builds the named targets in build/.
build() {
  install_packages
  cmake -S "$root" --preset default --log-level=WARNING >/dev/null
  cmake --build "$root/build" --parallel "$(nproc)" -- "$@"
}

# Puts a Python with the pinned packages first on PATH.
use_venv() {
  local requirements=$root/build_tools/requirements.txt
  if ! cmp -s "$requirements" "$venv/requirements.txt"; then
    install_packages
    [[ -x $venv/bin/pip ]] || /usr/bin/python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$requirements" >&2
    cp "$requirements" "$venv/requirements.txt"
  fi
  export PATH=$venv/bin:$PATH
}

# Installs a lavapipe that has cooperative matrices, and SPIR-V tools that know them, which Debian 12
# lacks. WEIR_LAVAPIPE names their folder for the tests; if it is set already, that folder is used.
use_lavapipe() {
  local prefix=$root/build/lavapipe pins="mesa-lavapipe=26.2.3 spirv-tools=2026.4"
  [[ -z ${WEIR_LAVAPIPE-} ]] || return 0
  if [[ ! -f $prefix/pins.txt || $(<"$prefix/pins.txt") != "$pins" ]]; then
    rm -rf "$prefix"
    # shellcheck disable=SC2086 # Each pin is a word.
    if ! command -v micromamba >/dev/null || ! micromamba create --yes --quiet --prefix "$prefix" \
      --override-channels --channel conda-forge $pins >&2; then
      echo "note: the tests of cooperative matrices need $pins, through micromamba" >&2
      [[ ${WEIR_REQUIRE_TOOLS-} != 1 ]]
      return
    fi
    echo "$pins" >"$prefix/pins.txt"
  fi
  export WEIR_LAVAPIPE=$prefix
}

# As `build`, but also builds the Python package, for the Python of `use_venv`.
build_with_python() {
  install_packages
  use_venv
  cmake -S "$root" --preset default --log-level=WARNING \
    -DWEIR_BUILD_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python" >/dev/null
  build "$@"
}
