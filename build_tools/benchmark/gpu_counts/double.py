"""What each line of a kernel's PTX does in a launch, by the CUDA test double's counters."""

import json
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from build_tools.benchmark.gpu_counts.program import Kernel, Program, digest, run, stamp, store
from tests.e2e.support.tools import Weir

SECTOR_BYTES = 32


@dataclass(frozen=True)
class Line:
    """The counts are for the whole grid. tests/cuda/ptx/Counters.h defines the terms."""

    text: str
    requests: float
    sectors: float
    used_bytes: float
    wavefronts: float
    bank_conflicts: float
    buffer_bytes: int  # Of the largest buffer that the line touches.

    @property
    def is_store(self) -> bool:
        return any(word.startswith("st.") for word in self.text.split()[:2])


def find_library(weir: Weir) -> Path:
    return weir.bin.absolute().parent / "tests" / "cuda" / "libcuda.so.1"


def count_sampled_blocks(kernel: Kernel) -> int:
    """Twelve blocks represent the usual parts of a merged launch, such as thirds and quarters.
    A block of a matrix product is slow on the double, and much like the others."""
    is_slow = kernel.emitter in ("gemm", "tensor_cores", "attention")
    return min(kernel.blocks, 3 if is_slow else 12)


def sample(weir: Weir, ptx: str, kernel: Kernel) -> str:
    """The counts of a few blocks, as JSON."""
    # The last binding may be cuBLASLt's workspace, which the kernel does not take.
    buffers = kernel.bindings[: len(re.findall(r"\.param\s+\.[bu]64", ptx))]
    launch = [
        ptx,
        kernel.grid,
        kernel.threads,
        kernel.dynamic_shared_bytes,
        count_sampled_blocks(kernel),
        [binding.size_bytes for binding in buffers],
        [binding.first_word for binding in buffers],
    ]
    script = Path(__file__).with_name("sample_launch.py")
    return run(sys.executable, "-IS", script, find_library(weir), input=json.dumps(launch)).stdout


def scale(ptx: str, kernel: Kernel, sampled: str) -> list[Line]:
    factor = kernel.blocks / count_sampled_blocks(kernel)
    rows = zip(ptx.split("\n"), json.loads(sampled)[1:], strict=True)
    return [
        Line(
            text,
            requests * factor,
            sectors * factor,
            used * factor,
            waves * factor,
            conflicts * factor,
            size,
        )
        for text, (requests, sectors, used, waves, conflicts, size) in rows
    ]


def profile(program: Program, kernel: Kernel) -> list[Line]:
    """The lines of the kernel's own text. `ToolError` if the double cannot run the kernel."""
    header, entries = program.ptx
    ptx = header + entries[kernel.name]
    launch = (kernel.grid, kernel.threads, count_sampled_blocks(kernel), kernel.bindings)
    key = digest(program.identify(kernel), launch, stamp(find_library(program.weir)))
    if not (path := program.cache / "double" / key).exists():
        store(path, sample(program.weir, ptx, kernel))
    return scale(ptx, kernel, path.read_text())[header.count("\n") :]


def share_of_sectors(lines: Iterable[Line]) -> float | None:
    """The share of the bytes of each sector that its request uses."""
    moving = [line for line in lines if line.sectors]
    moved = SECTOR_BYTES * sum(line.sectors for line in moving)
    return sum(line.used_bytes for line in moving) / moved if moving else None
