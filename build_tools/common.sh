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

# As `build`, but also builds the Python package, for the Python of `use_venv`.
build_with_python() {
  install_packages
  use_venv
  cmake -S "$root" --preset default --log-level=WARNING \
    -DWEIR_BUILD_PYTHON=ON -DPython_EXECUTABLE="$venv/bin/python" >/dev/null
  build "$@"
}
