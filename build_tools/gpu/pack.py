"""Packs a folder that tests and times Weir on another machine, which needs only Python 3.8.

Copy the folder to a machine with GPUs, and run its check.py.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.e2e.cases import kernels, models, programs, streams, tensor_cores
from tests.e2e.cases.case import Case, configure_jax, export
from tests.e2e.tools import ROOT, Weir

PROGRAMS = ["bin/weir-run", "bin/weir-topology", "tests/weir-cuda-test", "tests/weir-vulkan-test"]
TEST_KERNELS = ["tests/cuda/device/*.ptx", "tests/runtime/hal/vulkan/Kernels.spv"]
# Larger cases are left out, to keep the folder under 50 MB.
MAX_CASE_BYTES = 2 << 20


def list_cases(only: list[str]) -> Iterator[tuple[str, Case]]:
    for suite in (programs.suite, streams.suite, kernels.suite, tensor_cores.suite, models.suite):
        for name in suite:
            if not only or name in only:
                size = {"size": models.SMALL_SIZES[name]} if suite is models.suite else {}
                yield name, suite.build(name, **size)


def pack_case(weir: Weir, folder: Path, case: Case, flags: list[str]) -> list[str] | None:
    """Gives the arguments that make weir-run check the case, or None if it is too large."""
    exported = case.export()
    arrays = [*exported.inputs, *exported.expected, *exported.weights.values()]
    if sum(array.nbytes for array in arrays) > MAX_CASE_BYTES:
        return None
    module = weir.compile(exported.text, *flags, weights=exported.weights)
    folder.mkdir(parents=True)
    arguments = [Path(shutil.copy(module.path, folder)).name]
    for weights in module.weights:
        arguments += ["--weights", Path(shutil.copy(weights, folder)).name]
    for flag, values in [("input", exported.inputs), ("expect", exported.expected)]:
        for index, array in enumerate(values):
            np.save(folder / f"{flag}_{index}.npy", np.asarray(array, order="C"))
            arguments += [f"--{flag}", f"{flag}_{index}.npy"]
    return [*arguments, "--rtol", str(case.rtol), "--atol", str(case.atol)]


def pack_benchmarks(weir: Weir, out: Path, size: int, flags: list[str]) -> None:
    def square(dtype: Any, side: int = size) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct((side, side), dtype)

    texts = {
        "f32": export(jnp.dot, square(jnp.float32), square(jnp.float32)),
        "bf16": export(jnp.dot, square(jnp.bfloat16), square(jnp.bfloat16)),
        "copy": export(jnp.negative, square(jnp.float32, 2 * size)),
        "launch": export(jnp.negative, square(jnp.float32, 1)),
    }
    shutil.copy(weir.compile(texts, *flags).path, out / "benchmarks.weir")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="by default, all")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a complete build")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--cuda-arch", default="sm_80")
    parser.add_argument("--size", type=int, default=4096, help="of the matrices that are timed")
    options = parser.parse_args()
    configure_jax()
    build, out = options.build.resolve(), options.out
    if (out / "manifest.json").exists():
        shutil.rmtree(out)
    out.mkdir(parents=True, exist_ok=True)

    for program in PROGRAMS:
        subprocess.run(["strip", build / program, "-o", out / Path(program).name], check=True)
    scripts = [Path(__file__).with_name(name) for name in ("check.py", "peers.py")]
    for file in [*scripts, *(file for pattern in TEST_KERNELS for file in build.glob(pattern))]:
        shutil.copy(file, out)
    flags = ["--target=cuda,vulkan", f"--cuda-arch={options.cuda_arch}"]
    cases = {}
    with tempfile.TemporaryDirectory() as scratch:
        weir = Weir(build / "bin", Path(scratch))
        pack_benchmarks(weir, out, options.size, flags)
        for name, case in list_cases(options.cases):
            if not case.refuse and (words := pack_case(weir, out / "cases" / name, case, flags)):
                cases[name] = {"devices": case.devices, "arguments": words}
    (out / "manifest.json").write_text(json.dumps({"size": options.size, "cases": cases}))
    total = sum(file.stat().st_size for file in out.rglob("*"))
    print(f"packed {len(cases)} cases, in {total / 1e6:.1f} MB; now run {out / 'check.py'}")


if __name__ == "__main__":
    main()
