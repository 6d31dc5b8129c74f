"""What `ptxas` makes of kernels, and how often each instruction of that runs.

The test double counts the runs of each line of PTX, and `ptxas` says which line each of its own
instructions came from. So a loop inside a loop, or a branch that is seldom taken, gets its weight.
"""

import json
import math
import os
import re
import shutil
import statistics
import sysconfig
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from build_tools.benchmark.gpu_counts import assembly, double
from build_tools.benchmark.gpu_counts.assembly import Code, Instruction
from build_tools.benchmark.gpu_counts.program import Kernel, Program, digest, run, stamp, store

WARP = 32
WEIGHT_BYTES = 1 << 18  # A buffer of a matrix-vector product is a weight if it is this large.
# The instructions that `ptxas` makes one of, for each copy of one in the PTX.
ANCHORS = ("LDG", "STG", "LDS", "STS", "FFMA", "HMMA", "IMMA", "QMMA", "IDP", "SHFL", "BAR")
BRANCHES = ("BRA", "BRX", "EXIT")
STATEMENT = re.compile(
    r"^(\.L_x_\d+):|, line (\d+)|^\s+/\*\w+\*/\s+(@!?\w+ +)?([\w.]+) *(.*?) *;", re.M
)


@dataclass(frozen=True)
class Gpu:
    multiprocessors: int
    shared_bytes: int  # Of each multiprocessor.


GPUS = {"sm_80": Gpu(108, 164 << 10), "sm_90": Gpu(132, 228 << 10)}  # An A100 and an H100.


def find_tool(name: str) -> Path | None:
    """Looks in NVIDIA's wheels, on PATH, and in the toolkit."""
    wheels = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    found = shutil.which(
        name, path=os.pathsep.join([str(wheels), *os.get_exec_path(), str(toolkit)])
    )
    return Path(found) if found else None


def count_multiply_adds(it: Instruction) -> int:
    """Of one warp, in one run of an instruction."""
    if shape := re.match(r"[HIQ]MMA\.(16|8)8(\d+)", it.opcode):
        return int(shape[1]) * 8 * int(shape[2])
    if it.operands.count("RZ") > 1:  # `ptxas` moves constants with HFMA2.
        return 0
    return WARP * {"FFMA": 1, "HFMA2": 2, "IDP": 4}.get(it.opcode.partition(".")[0], 0)


def count_loaded_bytes(it: Instruction) -> int:
    bits = re.search(r"\.[US]?(8|16|64|128)\b", it.opcode)
    return int(bits[1]) // 8 if bits else 4


def parse(listing: str, first_line: int) -> list[Instruction]:
    """Leaves out subroutines and the code for diverged warps, which are slow paths."""
    code, labels, line = [], [], 0
    for label, new_line, guard, opcode, operands in STATEMENT.findall(listing):
        if label:
            labels.append(label)
        elif new_line:
            line = int(new_line) - first_line
        else:
            is_branch = opcode.startswith(BRANCHES) and ".DIV" not in opcode
            targets = re.findall(r"\.L_x_\d+", operands) if is_branch else []
            goes_on = not is_branch or bool(guard or re.match(r"!?U?P\d", operands))
            code.append(Instruction(opcode, operands, labels, targets, goes_on, bool(guard), line))
            labels = []
    return assembly.drop_unreachable(code)


@dataclass
class Sass:
    program: Program
    kernel: Kernel
    gpu: Gpu
    registers: int
    spilled_bytes: int
    shared_bytes: int
    _code: Code

    @property
    def warps_in_block(self) -> int:
        return math.ceil(self.kernel.threads / WARP)

    @property
    def resident_blocks(self) -> int:
        """The most that one multiprocessor holds. It has four files of 16,384 registers."""
        warps = min(64, 4 * (16384 // (math.ceil(self.registers / 8) * 8 * WARP)))
        shared_bytes = math.ceil(self.shared_bytes / 128) * 128 + 1024
        return min(32, warps // self.warps_in_block, self.gpu.shared_bytes // shared_bytes)

    @property
    def resident_warps(self) -> int:
        return self.resident_blocks * self.warps_in_block

    @cached_property
    def lines(self) -> list[double.Line]:
        return double.profile(self.program, self.kernel)

    @cached_property
    def loops(self) -> list[list[int]]:
        return assembly.find_loops(self._code)

    @cached_property
    def code(self) -> Code:
        """The instructions, with their runs. Unrolled copies share the runs of their line."""
        code, in_loops = self._code, {at for loop in self.loops for at in loop}
        known = [0 < it.ptx_line < len(self.lines) for it in code]
        copies = Counter((it.ptx_line, it.opcode) for it in code)
        starts = [
            at
            for at, it in enumerate(code)
            if at == 0 or it.labels or code[at - 1].opcode.startswith(BRANCHES)
        ]
        for start, end in pairwise([*starts, len(code)]):
            block = [code[at] for at in range(start, end) if known[at]]
            plain = [it for it in block if not it.is_predicated]
            telling = [it for it in plain if it.opcode.startswith(ANCHORS)] or plain or block
            shares = [
                self.lines[it.ptx_line].requests / copies[it.ptx_line, it.opcode] for it in telling
            ]
            runs = statistics.median_high(shares or [0])
            if start not in in_loops:
                runs = min(runs, self.kernel.blocks * self.warps_in_block)
            for it in code[start:end]:
                it.runs = runs
        return code

    @cached_property
    def main_loops(self) -> list[Code]:
        """The outermost loops that have 5% or more of the multiply-adds of a product or of
        attention, or of the instructions of any other kernel. If those have less than half in
        all, the whole kernel stands for them."""
        work = [it.runs * count_multiply_adds(it) for it in self.code]
        if self.kernel.kind not in ("contraction", "attention") or not any(work):
            work = [it.runs for it in self.code]
        chosen: list[Code] = []
        covered: set[int] = set()
        for loop in reversed(self.loops):
            if covered.isdisjoint(loop) and sum(work[at] for at in loop) > 0.05 * sum(work):
                chosen.append([self.code[at] for at in loop])
                covered.update(loop)
        return chosen if sum(work[at] for at in covered) > sum(work) / 2 else [self.code]

    @property
    def main_code(self) -> Code:
        return [it for loop in self.main_loops for it in loop]

    def describe_main_loop(self) -> str:
        """The instructions of an average trip."""
        trips = sum(loop[0].runs for loop in self.main_loops) or 1
        mix = ((_shorten(it.opcode), it.runs / trips) for it in self.main_code)
        return ("no loop, " if self.main_loops[0] is self.code else "") + assembly.describe_mix(mix)

    def loads_weights(self, it: Instruction) -> bool:
        return it.opcode.startswith("LDG") and self.lines[it.ptx_line].buffer_bytes >= WEIGHT_BYTES

    def count_bytes_in_flight(self) -> float:
        """Of weights, on a multiprocessor, by Little's law: a thread's bytes over its waits, in
        the innermost loop that loads many. A wait is a use of a pending load, and ends all."""
        loaded = [self.loads_weights(it) * it.runs * count_loaded_bytes(it) for it in self.code]
        heavy = (loop for loop in self.loops if sum(loaded[at] for at in loop) > sum(loaded) / 4)
        loop = next(heavy, None)
        # A loop's first trip is not counted: it only leaves loads pending for the next.
        trip = [it for it in ([self.code[at] for at in loop] if loop else self.code) if it.runs]
        pending = set[int]()
        for _ in range(2 if loop else 1):
            size_bytes = waits = 0
            for it in trip:
                registers = [int(number) for number in re.findall(r"\bR(\d+)", it.operands)]
                sources = registers[1:] if it.operands.startswith("R") else registers
                if not pending.isdisjoint(sources):
                    waits, pending = waits + 1, set()
                if it.opcode.partition(".")[0] == "LDG":
                    size_bytes += self.loads_weights(it) * count_loaded_bytes(it)
                    words = math.ceil(count_loaded_bytes(it) / 4)
                    pending.update(range(registers[0], registers[0] + words))
        blocks = min(self.resident_blocks, self.kernel.blocks / self.gpu.multiprocessors)
        return size_bytes / max(waits, 1) * blocks * self.kernel.threads


def _shorten(opcode: str) -> str:
    """Keeps only the width of a load or a store."""
    name, *modifiers = opcode.split(".")
    widths = [word for word in modifiers if re.fullmatch(r"[US](8|16)|64|128", word)]
    return ".".join([name, *widths]) if name.startswith(("LD", "ST")) else name


def _assemble_into(paths: dict[str, Path], program: Program, arch: str) -> None:
    """Takes all the kernels at once, since `nvdisasm` needs half a second to start."""
    (text, entries), folder = program.ptx, program.weir.new_folder()
    first_lines = {}
    for name in paths:
        first_lines[name] = text.count("\n") + 1
        text += entries[name]
    source, binary = folder / "kernels.ptx", folder / "kernels.cubin"
    source.write_text(text)
    log = run(find_tool("ptxas"), "-v", "-lineinfo", f"-arch={arch}", source, "-o", binary).stderr
    listing = run(find_tool("nvdisasm"), "--print-code", "--print-line-info-ptx", binary).stdout
    logs = {part.partition("'")[0]: part for part in log.split("entry function '")}
    for part in listing.split("\n.text.")[1:]:
        name = part.partition(":")[0]
        figures = [
            int(found[1]) if (found := re.search(rf"(\d+) {unit}", logs[name])) else 0
            for unit in ("registers", "bytes spill stores", "bytes smem")
        ]
        store(paths[name], json.dumps([*figures, first_lines[name], re.sub(" +", " ", part)]))


def assemble(program: Program, kernels: Sequence[Kernel], arch: str) -> list[Sass]:
    folder = program.cache / digest(arch, stamp(find_tool("ptxas") or Path("ptxas")))
    paths = {kernel.name: folder / program.identify(kernel) for kernel in kernels}
    if missing := {name: path for name, path in paths.items() if not path.exists()}:
        _assemble_into(missing, program, arch)
    results = []
    for kernel in kernels:
        registers, spilled, shared, first_line, listing = json.loads(paths[kernel.name].read_text())
        shared += kernel.dynamic_shared_bytes
        code = parse(listing, first_line)
        results.append(Sass(program, kernel, GPUS[arch], registers, spilled, shared, code))
    return results
