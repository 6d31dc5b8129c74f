"""Packs a folder that tests and times Weir on another machine, which needs only Python 3.8.

Copy the folder to a machine with GPUs, and run its check.py.
"""

import argparse
import hashlib
import io
import json
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from build_tools.gpu import archive
from build_tools.gpu.candidates import compile_candidate, list_runs
from build_tools.gpu.cases import CASES, LARGE_CASES, build_large
from build_tools.gpu.timings import TIMINGS, Timing
from tests.e2e.cases.case import Case, ExportedCase, configure_jax, export
from tests.e2e.support.quantized import quantize
from tests.e2e.support.tools import ROOT, Module, Weir

PROGRAMS = ["bin/weir-run", "bin/weir-topology", "tests/weir-cuda-test", "tests/weir-vulkan-test"]
TEST_KERNELS = [
    "tests/cuda/device/*.ptx",
    *(f"tests/runtime/hal/vulkan/{name}.spv" for name in ("Kernels", "Subgroups")),
]
LIBRARIES = [
    "build_tools/gpu/archive.py",
    "build_tools/gpu/peers.py",
    "build_tools/gpu/summary.py",
    "build_tools/benchmark/torch_models.py",
]
# In a timing or a large case, an array of this many floats is drawn on the other machine.
MIN_DRAWN_COUNT = 4096
# How far a timing's results may be from XLA's in f32, as a share of their largest magnitude.
F32_TOLERANCE = 1e-4
# With 16-bit arguments, the error may be this many times that of XLA's own 16-bit results.
NARROW_TOLERANCE = 4
# As F32_TOLERANCE, for a chain of products that round their activations to 8 bits.
QUANTIZED_TOLERANCE = 0.1

Part = dict[str, Any]  # As archive.py describes it.


@dataclass(frozen=True)
class Packed:
    """An array, and the part that gives its bytes."""

    value: np.ndarray
    part: Part
    shape: tuple[int, ...]  # The shape of `value`, unless the part repeats its rows.

    def repeat(self, rows: int) -> "Packed":
        part = self.part | {"repeat_to": rows * self.value[0].nbytes}
        return Packed(self.value, part, (rows, *self.shape[1:]))

    @property
    def type(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, self.value.dtype)


def draw_like(array: np.ndarray, name: str) -> Packed:
    """Random floats with about the distribution of `array`, and above all its variance."""
    quantiles = np.quantile(array.ravel()[: 1 << 16].astype(float), (np.arange(256) + 0.5) / 256)

    def draw(scale: float, count: int) -> Packed:
        top = (quantiles * scale).astype(array.dtype).view(np.uint8).reshape(256, -1)[:, -1]
        arguments: dict[str, Any] = {
            "seed": zlib.crc32(name.encode()),
            "size_bytes": count * array.itemsize,
            "item_bytes": array.itemsize,
            "top_bytes": top.tobytes().hex(),
        }
        value = np.frombuffer(archive.draw(**arguments), array.dtype)
        return Packed(value, {"drawn": arguments}, array.shape)

    # A top byte fixes a magnitude only to within a factor of four.
    def spread_error(scale: float) -> float:
        return abs(float(draw(scale, MIN_DRAWN_COUNT).value.astype(float).std() - quantiles.std()))

    drawn = draw(min(np.linspace(0.5, 1.2, 15).tolist(), key=spread_error), array.size)
    return replace(drawn, value=drawn.value.reshape(array.shape))


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


class Packer:
    """Turns cases and timings into jobs for check.py. Equal contents are stored once."""

    def __init__(self, weir: Weir, flags: Sequence[str], members: zipfile.ZipFile) -> None:
        self.weir, self.flags, self.members = weir, flags, members
        self.files: dict[str, list[Part]] = {}

    def store(self, data: bytes) -> str:
        if (name := digest(data)) not in self.members.NameToInfo:
            self.members.writestr(name, data)
        return name

    def store_array(self, array: np.ndarray) -> Packed:
        return Packed(array, {"stored": self.store(array.tobytes())}, array.shape)

    def add_file(self, suffix: str, start: bytes, *parts: Part) -> str:
        whole = [{"stored": self.store(start)}, *parts]
        name = digest(json.dumps(whole).encode()) + suffix
        self.files[name] = whole
        return name

    def add_npy(self, array: Packed) -> str:
        header = io.BytesIO()
        fields = np.lib.format.header_data_from_array_1_0(array.value)
        fields |= {"shape": array.shape, "fortran_order": False}
        np.lib.format.write_array_header_1_0(header, fields)
        return self.add_file(".npy", header.getvalue(), array.part)

    def add_weights(self, weights: Mapping[str, Packed]) -> str:
        entries, end = {}, 0
        for key, array in weights.items():
            dtype, start, end = array.value.dtype, end, end + array.value.nbytes
            kind = {"bfloat16": "BF16", "bool": "BOOL"}.get(dtype.name)
            kind = kind or f"{dtype.kind.upper()}{8 * dtype.itemsize}"
            entries[key] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        parts = [array.part for array in weights.values()]
        return self.add_file(".safetensors", len(header).to_bytes(8, "little") + header, *parts)

    def add_job(
        self,
        text: str,
        weights: Mapping[str, Packed],
        inputs: Sequence[Packed],
        expected: Sequence[Packed],
        flags: Sequence[str] = (),
        candidates: int = 0,
    ) -> dict[str, Any]:
        values = {key: array.value for key, array in weights.items()}
        module = self.weir.compile(text, *self.flags, *flags, weights=values)
        job = {
            "module": self.add_file(".weir", module.path.read_bytes()),
            "devices": module.report["devices"],
            "weights": [self.add_weights(weights)] if weights else [],
            "input": [self.add_npy(array) for array in inputs],
            "expect": [self.add_npy(array) for array in expected],
            "candidates": self.add_candidates(module, flags, candidates),
        }
        shutil.rmtree(module.path.parent)
        return job

    def add_candidates(self, module: Module, flags: Sequence[str], count: int) -> list[Any]:
        """A run for each distinct configuration among the `count` cheapest."""
        runs = {}
        for rank in range(count):
            candidate, explained = compile_candidate(module, [*self.flags, *flags], rank)
            for run in list_runs(candidate, explained, rank):
                if (key := (run["option"], run["config"])) not in runs:
                    runs[key] = run | {
                        "module": self.add_file(".weir", candidate.path.read_bytes())
                    }
        return list(runs.values())

    def add_case(self, case: ExportedCase) -> dict[str, Any]:
        arrays = jax.tree.map(self.store_array, (case.weights, case.inputs, case.expected))
        return self.add_job(case.text, *arrays) | {"rtol": case.rtol, "atol": case.atol}

    def draw_arguments(self, case: Case) -> tuple[dict[str, Packed], list[Packed]]:
        """The weights and the flat inputs, with random floats in place of the large ones."""

        def pack(name: str, value: Any) -> Packed:
            array = np.asarray(value)
            is_drawn = array.size >= MIN_DRAWN_COUNT and array.dtype.kind not in "biu"
            return draw_like(array, name) if is_drawn else self.store_array(array)

        inputs = [pack(f"input {i}", value) for i, value in enumerate(jax.tree.leaves(case.inputs))]
        return {key: pack(key, value) for key, value in (case.params or {}).items()}, inputs

    def add_large_case(self, case: Case) -> dict[str, Any]:
        weights, inputs = self.draw_arguments(case)
        nested = jax.tree.unflatten(jax.tree.structure(case.inputs), [x.value for x in inputs])
        params: Any = {key: array.value for key, array in weights.items()}
        exported = replace(case, params=params, inputs=nested).export()
        expected = [self.store_array(y) for y in exported.expected]
        job = self.add_job(exported.text, weights, inputs, expected)
        return job | {"rtol": case.rtol, "atol": case.atol}

    def round_weights(
        self, case: Case, weights: Mapping[str, Packed], flags: Sequence[str]
    ) -> dict[str, Packed]:
        """The weights as the quantizer leaves them, each in its own type again."""
        values: Any = {key: array.value for key, array in weights.items()}
        made = quantize(self.weir, export(case.function, values, *case.inputs), values, *flags)
        shutil.rmtree(made.module.path.parent)
        made.saved.unlink()
        return {
            key: replace(array, value=np.asarray(made.decoded[key], array.value.dtype))
            for key, array in weights.items()
        }

    def add_timing(self, timing: Timing) -> dict[str, Any]:
        case = timing.case
        weights, inputs = self.draw_arguments(case)
        for index in timing.stored:
            inputs[index] = self.store_array(np.asarray(case.inputs[index]))
        leading = [weights] if weights else []
        flags = [f"--quantize={timing.quantize}"] if timing.quantize else []
        rounded = [self.round_weights(case, weights, flags)] if flags else leading
        results, atol = compute_expected(case.function, [*rounded, *inputs])
        if flags:
            atol = max(atol, QUANTIZED_TOLERANCE * float(abs(results[0].astype("f")).max()))

        # Donated inputs come back as the last results, with few elements changed.
        donated = [index - len(leading) for index in case.donate]
        expected = [self.store_array(y) for y in results[: len(results) - len(donated)]]
        for x, y in zip([inputs[i] for i in donated], results[len(expected) :], strict=True):
            changes = self.store(archive.xor(x.value.tobytes(), y.tobytes()))
            expected.append(Packed(y, x.part | {"xor": changes}, y.shape))
        if timing.rows:
            expected[0] = expected[0].repeat(timing.rows)
            for index in range(timing.row_inputs):
                inputs[index] = inputs[index].repeat(timing.rows)

        types = jax.tree.map(lambda array: array.type, [*leading, *inputs])
        jitted = jax.jit(case.function, donate_argnums=case.donate)
        text = jax.export.export(jitted)(*types).mlir_module()
        with jax.default_matmul_precision("float32"):  # Not TF32, as in Weir by default.
            for_jax = jax.export.export(jitted, platforms=["cpu", "cuda"])(*types).serialize()
        return self.add_job(text, weights, inputs, expected, flags, timing.candidates) | {
            "rtol": 0,
            "atol": atol,
            "rate": timing.rate,
            "donated": donated,
            "repeats": timing.repeats,
            "jax": self.add_file(".jax", bytes(for_jax)),
            "pytorch": timing.pytorch,
            "size": asdict(timing.size) if timing.size else {},
        }


def compute_expected(function: Any, arguments: Any) -> tuple[list[np.ndarray], float]:
    """XLA's results, computed in f32, and how far from them a right answer may be."""

    def run(arguments: Any) -> list[np.ndarray]:
        return [np.asarray(y) for y in jax.tree.leaves(jax.jit(function)(*arguments))]

    narrow = jax.tree.map(lambda array: array.value, arguments)
    native = wide = run(narrow)
    if native[0].itemsize == 2:
        wide = run(jax.tree.map(lambda x: x.astype("f") if x.itemsize == 2 else x, narrow))
    if not all(np.isfinite(y).all() for y in wide):
        raise ValueError("the drawn arguments give results that are not finite")
    pairs = list(zip(wide, native, strict=True))
    atol = max(
        max(F32_TOLERANCE * abs(y).max(), NARROW_TOLERANCE * abs(y - z.astype("f")).max())
        for y, z in pairs
    )
    return [y.astype(z.dtype) for y, z in pairs], float(atol)


def copy_programs(build: Path, out: Path) -> None:
    for program in PROGRAMS:
        subprocess.run(["strip", build / program, "-o", out / Path(program).name], check=True)
    kernels = [file for pattern in TEST_KERNELS for file in build.glob(pattern)]
    for file in [Path(__file__).with_name("check.py"), *kernels]:
        shutil.copy(file, out)
    for library in LIBRARIES:
        (out / library).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / library, out / library)


def pack_jobs(packer: Packer, names: Sequence[str], only_small: bool) -> dict[str, Any]:
    """The manifest. A job has a `small` form for software devices, if it needs one."""
    cases, timings = {}, {}
    sizes = {"small": True} if only_small else {"small": True, "full": False}
    for name in filter(names.__contains__, [*CASES, *TIMINGS]):
        print(f"packing {name}", flush=True)
        if name in TIMINGS:
            timings[name] = {key: packer.add_timing(TIMINGS[name](s)) for key, s in sizes.items()}
        elif name in LARGE_CASES:
            cases[name] = {
                key: packer.add_large_case(build_large(name, s)) for key, s in sizes.items()
            }
        else:
            cases[name] = {"full": packer.add_case(CASES[name]())}
    left_out = [name for name in (*CASES, *TIMINGS) if name not in names]
    return {"cases": cases, "timings": timings, "left_out": left_out, "files": packer.files}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="cases and timings (default: all)")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="a complete build")
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--cuda-arch", default="sm_80")
    parser.add_argument("--small", action="store_true", help="only the sizes for software devices")
    parser.add_argument(
        "--max-mib", type=float, default=54, help="fail if the folder is larger (default: 54)"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - {*CASES, *TIMINGS}:
        parser.error(f"no case or timing {', '.join(sorted(unknown))}")
    configure_jax()
    jax.config.update("jax_num_cpu_devices", 8)  # For the sharded cases.
    build, out = options.build.resolve(), options.out
    if (out / archive.ZIP_FILE).exists() or (out / archive.MANIFEST).exists():
        shutil.rmtree(out)
    out.mkdir(parents=True, exist_ok=True)

    copy_programs(build, out)
    flags = ["--target=cuda,vulkan", f"--cuda-arch={options.cuda_arch}"]
    with (
        tempfile.TemporaryDirectory() as scratch,
        zipfile.ZipFile(out / archive.ZIP_FILE, "w", zipfile.ZIP_LZMA) as members,
    ):
        packer = Packer(Weir(build / "bin", Path(scratch)), flags, members)
        manifest = pack_jobs(packer, options.names or [*CASES, *TIMINGS], options.small)
    text = json.dumps(manifest)
    mib = (len(text) + sum(file.stat().st_size for file in out.rglob("*"))) / 2**20
    if mib > options.max_mib:
        sys.exit(f"error: the folder needs {mib:.1f} MiB, but --max-mib is {options.max_mib:g}")
    # The manifest comes last, so that check.py cannot run a folder that is not whole.
    (out / archive.MANIFEST).write_text(text)
    counts = f"{len(manifest['cases'])} cases and {len(manifest['timings'])} timings"
    print(f"packed {counts}, in {mib:.1f} MiB; now run {out / 'check.py'}")


if __name__ == "__main__":
    main()
