"""What Mesa's compilers for AMD and Intel GPUs make of kernels. They need no such GPU."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from build_tools.benchmark.gpu_counts import assembly
from build_tools.benchmark.gpu_counts.assembly import Code, Instruction
from build_tools.benchmark.gpu_counts.program import Kernel, Program, digest, run, stamp, store
from tests.e2e.support.tools import Weir

MULTIPLY_ADDS = (
    "v_fma",
    "v_mac",
    "v_mad_f",
    "v_dual_fma",
    "v_pk_fma",
    "v_dot",
    "v_wmma",
    "mad",
    "dp",
)
MATRIX_PRODUCTS = ("v_wmma", "dpas")


@dataclass(frozen=True)
class Device:
    driver: str  # As in its library's name.
    settings: dict[str, str]
    needs_mesa25: bool = False

    def find_library(self, mesa25: Path | None) -> Path | None:
        root = mesa25 if self.needs_mesa25 else Path("/")
        return next(root.glob(f"usr/lib/*/libvulkan_{self.driver}.so"), None) if root else None


DEVICES = {
    "radeon": Device("radeon", {"RADV_FORCE_FAMILY": "navi21"}),
    "arc": Device("intel", {"INTEL_NO_HW": "1"}),
    "radeon25": Device("radeon", {"RADV_FORCE_FAMILY": "navi31"}, needs_mesa25=True),
    "arc25": Device("intel", {}, needs_mesa25=True),
    "battlemage": Device("intel", {"WEIR_I915_DEVICE": "0xE20B"}, needs_mesa25=True),
}


def find_i915_double(weir: Weir) -> Path:
    return weir.bin.absolute().parent / "build_tools/benchmark/gpu_counts/libweir_i915_double.so"


def parse(listing: str) -> list[Instruction]:
    """Only branches back matter, so every instruction is taken to fall through."""
    code, labels = [], []
    for line in listing.splitlines():
        if found := re.match(r"(BB\d+|LABEL\d+):", line):
            labels.append(found[1])
        elif found := re.match(r"(?:\t|(?:\([+-]f[\w.]+\) )?)([a-z][\w]*)(\S*\s.*)", line):
            opcode, operands = found.groups()
            is_branch = opcode == "while" or opcode.startswith(("s_cbranch", "s_branch"))
            targets = re.findall(r"BB\d+|LABEL\d+", operands) if is_branch else []
            opcode = re.sub(r"_e(32|64)$", "", opcode)
            code.append(Instruction(opcode, operands, labels, targets))
            labels = []
    return code


@dataclass
class Shader:
    """The variant of a kernel that a device takes."""

    kernel: Kernel
    statistics: dict[str, int]
    code: Code

    def sum_statistics(self, *names: str) -> int:
        found = [self.statistics[name] for name in names if name in self.statistics]
        if not found:
            raise KeyError(f"the driver reports none of {names}, but {list(self.statistics)}")
        return sum(found)

    @property
    def spills(self) -> int:
        """RADV counts registers, and Intel's compiler the instructions that store them."""
        return self.sum_statistics("Spilled VGPRs", "Spill Count")

    @property
    def shared_bytes(self) -> int:
        return self.sum_statistics("LDS size", "Workgroup Memory Size")

    @property
    def uses_matrices(self) -> bool:
        return any(it.opcode.startswith(MATRIX_PRODUCTS) for it in self.code)

    @cached_property
    def main_loop(self) -> Code:
        """The smallest loop with the most multiply-adds, or else with the most instructions."""
        loops = [[self.code[at] for at in loop] for loop in assembly.find_loops(self.code)]
        best = max(loops, key=count_multiply_adds, default=[])
        return best if count_multiply_adds(best) else max(loops, key=len, default=self.code)

    def describe_main_loop(self) -> str:
        mix = assembly.describe_mix((it.opcode, 1) for it in self.main_loop)
        return f"no loop, {mix}" if self.main_loop is self.code else mix


def count_multiply_adds(code: Code) -> int:
    return sum(it.opcode.startswith(MULTIPLY_ADDS) for it in code)


def compile_shaders(
    program: Program, kernels: Sequence[Kernel], device: Device, library: Path
) -> list[Shader]:
    folder = program.cache / digest(device, stamp(library))
    manifest = {"ICD": {"api_version": "1.3.0", "library_path": str(library)}}
    store(folder / "icd.json", json.dumps({"file_format_version": "1.0.0", **manifest}))
    settings = {
        **device.settings,
        "VK_DRIVER_FILES": str(folder / "icd.json"),
        "VK_INSTANCE_LAYERS": "",
        "NODEVICE_SELECT": "1",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "LD_LIBRARY_PATH": str(library.parent),
        "LD_PRELOAD": str(find_i915_double(program.weir)) if device.driver == "intel" else "",
    }
    tool, names = program.weir.bin / "weir-shader-stats", [kernel.name for kernel in kernels]
    done = run(tool, program.module.path, folder, *names, env={**os.environ, **settings})
    files = dict(line.split(" ", 1) for line in done.stdout.splitlines())
    shaders = []
    for kernel in kernels:
        figures, _, listing = Path(files[kernel.name]).read_text().partition("\n\n")
        statistics = {name: int(value) for name, value in re.findall(r"(.*)=(\d+)", figures)}
        shaders.append(Shader(kernel, statistics, parse(listing)))
    return shaders
