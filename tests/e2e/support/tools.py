"""Weir's command-line tools, called on NumPy arrays.

Tests get a `Weir` from the `weir` fixture:

    weir.check(Case(jnp.tanh, (x,)), "--cpu", "x86-64-v3")     # compare with XLA
    module = weir.compile(text, "--split", 2, weights=params)  # or export(function, *arguments)
    (y,) = module.run(x)
    module.plan()["partitions"]
    with pytest.raises(ToolError, match="expected 2 inputs"):
        module.run()
"""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import save_file

from tests.e2e.cases.case import Case, ExportedCase

ROOT = Path(__file__).resolve().parents[3]
DEFAULT_BIN = ROOT / "build" / "bin"
TIMEOUT_SECONDS = 300


class ToolError(Exception):
    """A tool exited with status 1. The message is its standard error."""


def load_array(path: Path) -> np.ndarray:
    """Reads a .npy file, in which bfloat16 is two opaque bytes."""
    array: np.ndarray = np.load(path)
    return array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array


def assert_close(
    actual: Sequence[np.ndarray], expected: Sequence[ArrayLike], rtol: float = 0, atol: float = 0
) -> None:
    """Shapes and types must be equal, and so must integers, NaNs and infinities."""
    assert len(actual) == len(expected), f"got {len(actual)} results, expected {len(expected)}"
    for index, (found, wanted) in enumerate(zip(actual, map(np.asarray, expected), strict=True)):
        label = f"result {index}"
        assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), (
            f"{label} is {found.dtype}{found.shape}, expected {wanted.dtype}{wanted.shape}"
        )
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(found, wanted, err_msg=label)
            continue
        wide = np.complex128 if wanted.dtype.kind == "c" else np.float64
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN raises the flag.
            np.testing.assert_allclose(
                found.astype(wide), wanted.astype(wide), rtol, atol, err_msg=label
            )


def repeat_flag(flag: str, values: Iterable[object]) -> list[object]:
    return [word for value in values for word in (flag, value)]


@dataclass(frozen=True)
class Weir:
    """The tools in `bin`. Their files go under `scratch`, and stay there for debugging."""

    bin: Path
    scratch: Path
    stress_seed: int | None = None  # Puts every default device under stress.
    target: str = "cpu"  # What to compile for and run on, where a call does not say.

    def call(self, tool: str, *arguments: object) -> str:
        """Returns standard output. A crash, a hang or wrong usage is never a ToolError."""
        command = [str(word) for word in (self.bin / tool, *arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=TIMEOUT_SECONDS
        )
        if done.returncode == 1:
            raise ToolError(done.stderr)
        if done.returncode:
            raise RuntimeError(f"status {done.returncode} from {' '.join(command)}\n{done.stderr}")
        if "Validation " in done.stdout:  # Where Vulkan's validation layer reports.
            raise RuntimeError(f"from {' '.join(command)}\n{done.stdout}")
        return done.stdout

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def devices(self, count: int) -> str:
        """A `--device` list of `count` devices."""
        if self.stress_seed is None:
            return ",".join([self.target] * count)
        seeds = range(self.stress_seed, self.stress_seed + count)
        return ",".join(f"{self.target}:stress={seed}" for seed in seeds)

    def compile(
        self,
        program: str | Mapping[str, str],
        *flags: object,
        weights: Mapping[str, ArrayLike] | None = None,
    ) -> "Module":
        """Compiles StableHLO text, or several texts by function name."""
        folder = self.new_folder()
        texts = {"": program} if isinstance(program, str) else program
        sources = []
        for name, text in texts.items():
            source = folder / f"{name or 'model'}.mlir"
            source.write_text(text)
            sources.append(f"{name}={source}" if name else source)
        files = (folder / "weights.safetensors",) if weights else ()
        if weights:
            save_file({key: np.asarray(w, order="C") for key, w in weights.items()}, files[0])
        path = folder / "model.weir"
        if not any(str(flag).startswith(("--target", "--topology")) for flag in flags):
            flags = (*flags, "--target", self.target)
        start = time.perf_counter()
        self.call("weir-compile", *sources, "-o", path, *repeat_flag("--weights", files), *flags)
        return Module(self, path, files, time.perf_counter() - start)

    def check(
        self, case: Case | ExportedCase, *flags: object, devices: str | None = None
    ) -> "Module":
        """Compiles and runs a case, and asserts that it gives XLA's results."""
        if isinstance(case, Case):
            case = case.export()
        module = self.compile(case.text, *flags, weights=case.weights)
        assert_close(module.run(*case.inputs, devices=devices), case.expected, case.rtol, case.atol)
        return module


@dataclass(frozen=True)
class Module:
    """A compiled module, and the weights files that it runs with."""

    weir: Weir
    path: Path
    weights: tuple[Path, ...] = ()
    compile_seconds: float = 0

    @cached_property
    def report(self) -> dict[str, Any]:
        """What `weir-inspect --json` prints."""
        report: dict[str, Any] = json.loads(self.weir.call("weir-inspect", self.path, "--json"))
        return report

    def plan(self, function: str | None = None) -> dict[str, Any]:
        """The report on one function, by default the first."""
        return next(f for f in self.report["functions"] if function in (None, f["name"]))

    def requirements(self) -> dict[str, list[str]]:
        """What a device must have to run the kernels, for each target."""
        listing = self.weir.call("weir-inspect", self.path, "--disassemble")
        found = re.findall(r"^target (\w+):.*\n +requires \[(.*)\]", listing, re.M)
        return {target: words.split(", ") for target, words in found}

    def run_arguments(
        self, *inputs: ArrayLike, function: str | None = None, devices: str | None = None
    ) -> list[object]:
        """Writes the inputs to files, and returns the `weir-run` arguments that name them."""
        folder = self.weir.new_folder()
        files = [folder / f"input_{index}.npy" for index in range(len(inputs))]
        for file, array in zip(files, inputs, strict=True):
            np.save(file, np.asarray(array, order="C"))
        return [
            self.path,
            *("--device", devices or self.weir.devices(self.report["devices"])),
            *(("--function", function) if function else ()),
            *repeat_flag("--weights", self.weights),
            *repeat_flag("--input", files),
        ]

    def run(
        self,
        *inputs: ArrayLike,
        function: str | None = None,
        devices: str | None = None,
        flags: Sequence[object] = (),
    ) -> list[np.ndarray]:
        """Calls a function through `weir-run`, and returns its results."""
        folder = self.weir.new_folder()
        count = len(self.plan(function)["outputs"])
        outputs = [folder / f"output_{index}.npy" for index in range(count)]
        arguments = self.run_arguments(*inputs, function=function, devices=devices)
        self.weir.call("weir-run", *arguments, *repeat_flag("--output", outputs), *flags)
        return [load_array(output) for output in outputs]
