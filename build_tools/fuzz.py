"""Builds the fuzzers in tests/fuzz, seeds them from the tests' cases, and runs each in turn."""

import argparse
import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import ml_dtypes
import numpy as np
from safetensors.numpy import save

from tests.e2e.cases import programs, sharded, varying
from tests.e2e.cases.case import Random, configure_jax
from tests.e2e.support.random_programs import WEIGHTS, generate
from tests.e2e.support.tools import DEFAULT_BIN, ROOT, Weir

BUILD = ROOT / "build-fuzz"
# MLIR's headers poison memory that its library, built without the sanitizer, goes on to use.
SANITIZER_OPTIONS = "allow_user_poisoning=0:allocator_may_return_null=1"


def device_names(_: Weir) -> Iterator[bytes]:
    yield from (b"cpu", b"cpu:1:threads=4,cpu:all:memory=8G", b"cpu:local:stress=1")


def modules(weir: Weir) -> Iterator[bytes]:
    for seed in range(20):
        yield weir.compile(generate(seed).text, weights=WEIGHTS).path.read_bytes()


def npy_files(_: Weir) -> Iterator[bytes]:
    matrix = np.ones((2, 3), np.float32)
    others = (np.ones(2, ">c8"), np.ones((), bool), np.ones((0, 3), ml_dtypes.bfloat16))
    arrays: list[np.ndarray] = [matrix, np.asfortranarray(matrix), *others]
    for array in arrays:
        file = io.BytesIO()
        np.save(file, array)
        yield file.getvalue()


def checkpoints(_: Weir) -> Iterator[bytes]:
    tensors = {"h.0.weight": np.ones((2, 3), np.float32), "é\n": np.ones((), np.bool_)}
    yield save(tensors, metadata={"format": "np"})
    yield save({"model.h.0.weight": np.ones((3, 0), np.int64)})
    yield json.dumps({"metadata": {"size": [1, None]}, "weight_map": {"w": "input"}}).encode()


def topologies(weir: Weir) -> Iterator[bytes]:
    yield weir.call("weir-topology", "--device", "cpu,cpu:memory=1G", "--json").encode()


def texts(_: Weir) -> Iterator[bytes]:
    for path in (ROOT / "tests" / "compiler").rglob("*.mlir"):
        for part in path.read_text().split("// -----"):
            yield re.sub(r"//.*\n", "", part).encode()
    for name in programs.suite:
        yield programs.suite.build(name).export().text.encode()
    for case in (export() for export in varying.suite.values()):
        text = case.text
        for index, name in enumerate(case.ranges):  # The fuzzer has ranges for these names.
            text = text.replace(f'global_constant = "{name}"', f'global_constant = "d{index}"')
        yield re.sub(r' loc\(#loc\d*\)|error_message = "[^"]*", ', "", text).encode()
    for build in sharded.suite.values():
        yield from (build(Random()).text(shardy).encode() for shardy in (True, False))


SEEDS: dict[str, Callable[[Weir], Iterator[bytes]]] = {
    "DeviceNames": device_names,
    "Module": modules,
    "Npy": npy_files,
    "Safetensors": checkpoints,
    "Topology": topologies,
    "Program": texts,
}


def fuzz(name: str, options: argparse.Namespace) -> bool:
    """Runs one fuzzer, and says whether it found nothing. Its corpus grows from run to run."""
    subprocess.run(["cmake", "--build", BUILD, "--target", f"fuzz-{name}"], check=True)
    folder = BUILD / "fuzz" / name
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[name](Weir(options.bin, folder))):
        (corpus / f"seed-{index}").write_bytes(seed)
    limits = [f"-max_total_time={options.seconds}", "-timeout=60", "-max_len=32768"]
    quiet = ["-verbosity=0", "-print_funcs=0", "-print_final_stats=1"]
    done = subprocess.run(
        [BUILD / "bin" / f"fuzz-{name}", corpus, *limits, *quiet],
        cwd=folder,
        env=os.environ | {"ASAN_OPTIONS": SANITIZER_OPTIONS},
    )
    print(f"{name}: {f'see the input in {folder}' if done.returncode else 'nothing found'}")
    return done.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(SEEDS)} (default all)")
    parser.add_argument("--seconds", type=int, default=600, help="for each fuzzer (default 600)")
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    options = parser.parse_args()
    if unknown := set(options.names) - set(SEEDS):
        parser.error(f"no fuzzer is named {', '.join(unknown)}")
    configure_jax()
    jax.config.update("jax_num_cpu_devices", 8)  # For the sharded seeds.
    subprocess.run(["cmake", "--preset", "fuzz", "--log-level=WARNING"], cwd=ROOT, check=True)
    verdicts = [fuzz(name, options) for name in options.names or SEEDS]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
