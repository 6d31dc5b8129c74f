"""A case compiled for one target, and its kernels as the compiler and the module describe them."""

import hashlib
import json
import math
import re
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jax

from build_tools.benchmark.gpu_counts import shapes
from tests.e2e.cases.case import Tree, export
from tests.e2e.support.tools import TIMEOUT_SECONDS, Module, ToolError, Weir

# How safetensors spells the types. It keeps int4 in bytes.
STORED_TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "I8", "int4": "I8", "uint8": "U8"}
EXPLANATION = re.compile(r"(\w+) (\w+) on (?:cuda|vulkan): (\w+).*?; (\d+) operations")
KERNEL = re.compile(
    r"kernel (\w+): grid (\[.*?\]), (\d+) bytes of scratch(?:, workgroups of (\d+))?"
    r".*?; \d+ operations on (\d+) bytes"
)


def run(*command: object, **options: Any) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, **options)
    if done.returncode:
        raise ToolError(f"status {done.returncode} from {Path(words[0]).name}: {done.stderr}")
    return done


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def stamp(file: Path) -> tuple[str, int, int]:
    """Changes when a tool does."""
    return str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns


def store(path: Path, text: str) -> None:
    """Writes a file of the cache, which other threads and processes may be reading."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
        file.write(text)
    Path(file.name).replace(path)


@dataclass(frozen=True)
class Binding:
    space: str  # `arena`, `input`, `output` or `global`.
    size_bytes: int
    first_word: int = 0


@dataclass(frozen=True)
class Kernel:
    name: str
    kind: str  # Such as `contraction` or `attention`.
    emitter: str
    grid: tuple[int, ...]
    threads: int
    dynamic_shared_bytes: int
    size_bytes: int  # What one launch reads and writes.
    bindings: tuple[Binding, ...]  # Of its first launch.
    launches: int  # In the function, so none for a kernel that runs at load.

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def weight_bytes(self) -> int:
        return sum(binding.size_bytes for binding in self.bindings if binding.space == "global")


def write_empty_checkpoint(path: Path, params: Tree) -> None:
    """A safetensors file whose tensors are a hole, and so take no room."""
    header, end = {}, 0
    for steps, weight in jax.tree.leaves_with_path(params):
        start, end = end, end + weight.size * weight.dtype.itemsize
        header[jax.tree_util.keystr(steps, simple=True, separator=".")] = {
            "dtype": STORED_TYPES[weight.dtype.name],
            "shape": weight.shape,
            "data_offsets": [start, end],
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


class Program:
    def __init__(self, weir: Weir, cache: Path, case: shapes.Shapes, target: str) -> None:
        self.weir, self.cache, self.position = weir, cache, case.position
        folder = weir.new_folder()
        source, weights = folder / "model.mlir", folder / "weights.safetensors"
        arguments, flags = case.inputs, [*case.flags, "--target", target, "--explain"]
        if case.params is not None:
            write_empty_checkpoint(weights, case.params)
            arguments, flags = (case.params, *arguments), [*flags, "--weights", str(weights)]
        source.write_text(export(case.function, *arguments, donate_argnums=case.donate))
        self.module = Module(weir, folder / "model.weir")
        compiler = weir.bin / "weir-compile"
        self._explanation = run(compiler, source, "-o", self.module.path, *flags).stderr

    @cached_property
    def kernels(self) -> list[Kernel]:
        """In the order of their first launches. A collective's kernels are left out."""
        listing = self.weir.call("weir-inspect", self.module.path, "--disassemble")
        in_call = listing.partition("\n  function ")[2]
        # Of the dispatches that share a launch, the one with the most operations comes last.
        explained = sorted(EXPLANATION.findall(self._explanation), key=lambda line: int(line[-1]))
        roles = {name: (kind, emitter) for kind, name, emitter, _ in explained}
        described = {name: rest for name, *rest in KERNEL.findall(listing)}
        kernels: dict[str, Kernel] = {}
        for name, ranges in re.findall(r"dispatch (\w+)(\(.*)", in_call + listing):
            grid, scratch, threads, size = described[name]
            if name not in kernels:
                kernels[name] = Kernel(
                    name,
                    *roles[name],
                    grid=tuple(json.loads(grid)),
                    threads=int(threads or 0),
                    dynamic_shared_bytes=int(scratch),
                    size_bytes=int(size),
                    bindings=self._read_bindings(ranges),
                    launches=in_call.count(f"dispatch {name}("),
                )
        return list(kernels.values())

    def _read_bindings(self, ranges: str) -> tuple[Binding, ...]:
        inputs = self.module.plan()["inputs"]
        bindings = []
        for space, index, size in re.findall(r"([a-z]+)(\d+)\[\d+ \+(\d+)\]", ranges):
            is_position = space == "input" and inputs[int(index)]["type"] == "i32[]"
            bindings.append(Binding(space, int(size), self.position if is_position else 0))
        return tuple(bindings)

    @cached_property
    def ptx(self) -> tuple[str, dict[str, str]]:
        """What precedes all kernels, and each kernel's own text."""
        folder = self.weir.new_folder()
        self.weir.call("weir-inspect", self.module.path, "--extract", folder)
        text = re.sub(r"//.*", "", (folder / "cuda.ptx").read_text())
        entry = re.compile(r"^\.visible \.entry (\w+)\(.*?^}\n", re.M | re.S)
        header = re.sub(r"\n\s*\n", "\n", entry.sub("", text))
        return header, {found[1]: found[0] for found in entry.finditer(text)}

    def identify(self, kernel: Kernel) -> str:
        """A hash of a kernel's PTX, which is the same wherever the kernel is in a module."""
        header, entries = self.ptx
        text = re.sub(r"(\$L__BB|__local_depot)\d+", r"\1", entries[kernel.name])
        return digest(header, text.replace(kernel.name, ""))
