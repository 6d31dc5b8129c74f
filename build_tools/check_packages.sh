#!/usr/bin/env bash
# check_packages.sh [CHECK...]: builds Weir as others would, and runs a model with each result.
# The checks are the `check_` functions below. They need root, and check the last commit.
# shellcheck disable=SC2317 # The checks are called by name.
source "$(dirname "$0")/common.sh"
work=${WEIR_CHECK_FOLDER:-/tmp/weir-packages}
sample=$root/samples/embed
expected="2 6 12 20"
cpu_only=(-DWEIR_BUILD_CUDA=OFF -DWEIR_BUILD_MPI=OFF -DWEIR_BUILD_VULKAN=OFF)
# A build folder beside build/ lets pip share the compiler cache with it.
export SKBUILD_BUILD_DIR=build-wheel

need() {
  dpkg-query -W "$@" >/dev/null 2>&1 || apt-get install -y --no-install-recommends "$@"
}

# Makes $system a new Debian 12 with nothing but apt, and this machine's sources of packages.
make_system() {
  if [[ ! -e $work/debian/etc/debian_version ]]; then
    need debootstrap
    debootstrap --variant=minbase bookworm "$work/debian" >"$work/debootstrap.log"
    rm "$work/debian/etc/apt/sources.list"
    grep -rlZ bookworm-security /etc/apt/sources.list* |
      xargs -0 cp --parents -t "$work/debian"
  fi
  system=$work/system
  rm -rf --one-file-system "$system"
  cp -a "$work/debian" "$system"
  cp -r "$sample" "$system/embed"
  # A network that inspects traffic has certificates of its own.
  install -D /etc/ssl/certs/ca-certificates.crt "$system/host.crt"
}

# Runs the script on standard input in $system, which shares only ccache's folder with this machine.
in_system() {
  local cache
  cache=$(ccache --get-config cache_dir)
  mkdir -p "$cache" "$system/root/.cache/ccache"
  cat >"$system/script"
  # shellcheck disable=SC2016
  unshare --mount bash -ec '
    mount --rbind /dev "$0/dev" && mount --rbind /proc "$0/proc" && mount --rbind /sys "$0/sys"
    mount --bind "$1" "$0/root/.cache/ccache"
    exec env -i HOME=/root PATH=/usr/sbin:/usr/bin:/sbin:/bin PIP_CERT=/host.crt \
      DEBIAN_FRONTEND=noninteractive chroot "$0" bash -euo pipefail /script' "$system" "$cache"
}

# A script for a Python that has the package and NumPy, run in a copy of the sample.
use_python='
import pathlib, numpy, weir
y = weir.compile(pathlib.Path("model.mlir"))(numpy.arange(1.0, 5.0))
assert y.numpy().tolist() == [2, 6, 12, 20]'

# The .deb files, with pkg-config and with CMake.
check_deb() {
  build all
  cpack --config "$root/build/CPackConfig.cmake" -B "$work/packages" >/dev/null
  make_system
  cp "$work"/packages/*.deb "$system"
  in_system <<END
apt-get update -qq
apt-get install -qq --no-install-recommends /weir-runtime*.deb gcc libc6-dev pkgconf cmake make
! dpkg-query -W 'libllvm*' 'libmlir*' || exit
apt-get install -qq --no-install-recommends /weir-compiler*.deb
cd /embed
weir-compile model.mlir -o model.weir
cc main.c \$(pkg-config --cflags --libs weir) -o embed
cmake -B build && cmake --build build
[[ \$(./embed) == "$expected" ]]
[[ \$(build/sample-embed) == "$expected" ]]
weir-run model.weir --input random
END
}

# A wheel, on a system that has MLIR's library and no compiler.
check_wheel() {
  use_venv
  pip wheel --quiet --no-deps --wheel-dir "$work/wheel" "$root"
  make_system
  cp "$work"/wheel/*.whl "$system"
  in_system <<END
apt-get update -qq
apt-get install -qq --no-install-recommends python3-venv libmlir-22
python3 -m venv /venv && /venv/bin/pip install --quiet /*.whl
cd /embed
/venv/bin/python -c '$use_python'
/venv/bin/weir-compile model.mlir -o model.weir
/venv/bin/weir-run model.weir --input random
END
}

# pip's own clone and build folder are gone by the time that the package runs.
check_git() {
  rm -rf "$work/venv"
  /usr/bin/python3 -m venv "$work/venv"
  "$work/venv/bin/pip" install --quiet "git+file://$root"
  cp -rT "$sample" "$work/embed"
  # shellcheck disable=SC2016
  (cd "$work/embed" && unshare --mount bash -ec 'mount -t tmpfs none "$0" && exec "$@"' \
    "$root" "$work/venv/bin/python" -c "$use_python")
}

# g++ builds the runtime as a part of another project, with neither LLVM nor a GPU's headers.
check_subdirectory() {
  build weir-compile
  mkdir -p "$work/outer"
  cd "$work/outer" || exit
  cat >CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.25)
project(Outer C CXX)
add_subdirectory($root weir)
add_subdirectory($sample embed)
END
  cmake -G Ninja -B build -DCMAKE_CXX_COMPILER=g++ "${cpu_only[@]}" >/dev/null
  cmake --build build --parallel "$(nproc)" -- --quiet
  "$root/build/bin/weir-compile" "$sample/model.mlir" -o model.weir
  [[ $(build/embed/sample-embed) == "$expected" ]]
}

# The library, stripped, with the CPU driver alone and with all drivers.
check_size() {
  build weir
  cmake -S "$root" --preset runtime -B "$root/build-cpu" "${cpu_only[@]}" >/dev/null
  cmake --build "$root/build-cpu" --parallel "$(nproc)" --target weir -- --quiet
  local limit folder size
  for limit in build-cpu=500000 build=900000; do
    folder=${limit%=*}
    strip -o "$work/libweir.so" "$root/$folder/lib/libweir.so"
    size=$(stat -c %s "$work/libweir.so")
    echo "$folder/lib/libweir.so: $size bytes"
    ((size < ${limit#*=}))
  done
}

# The end-to-end cases, compiled here for AArch64 and run on an emulator.
check_aarch64() {
  need g++-aarch64-linux-gnu qemu-user
  build weir-compile weir-inspect
  cmake -S "$root" -B "$work/arm" -G Ninja --toolchain "$root/build_tools/cmake/Aarch64.cmake" \
    -DWEIR_BUILD_COMPILER=OFF -DWEIR_BUILD_SAMPLES=OFF -DWEIR_BUILD_TESTS=OFF >/dev/null
  cmake --build "$work/arm" --parallel "$(nproc)" --target weir weir-run -- --quiet
  mkdir -p "$work/emulated"
  cd "$work/emulated" || exit
  wrap() { printf '#!/bin/sh\nexec %s "$@"\n' "$2" >"$1" && chmod +x "$1"; }
  wrap weir-compile "$root/build/bin/weir-compile --cpu neoverse-n1"
  wrap weir-inspect "$root/build/bin/weir-inspect"
  wrap weir-run "qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu $work/arm/bin/weir-run"
  use_venv
  cd "$root" || exit
  pytest --quiet --bin "$work/emulated" \
    tests/e2e/programs/test_cases.py::test_matches_xla_and_gets_its_schedule
}

# The README's two commands. WEIR_TEST_ARGUMENTS go to the second.
check_readme() {
  make_system
  git clone --quiet "$root" "$system$root"
  in_system <<END
cd $root
build_tools/setup.sh
build_tools/test.sh ${WEIR_TEST_ARGUMENTS:-}
END
}

(($#)) || set -- size subdirectory aarch64 deb wheel git readme
mkdir -p "$work"
install_packages
for check in "$@"; do
  if ! declare -F "check_$check" >/dev/null; then
    echo "error: there is no check '$check'" >&2
    exit 2
  fi
  ("check_$check")
  echo "$check: passed"
done
