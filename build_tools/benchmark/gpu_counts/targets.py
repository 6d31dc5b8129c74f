"""The counts that fast kernels need, each with its target. A count is that of the worst kernel."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from build_tools.benchmark.gpu_counts import double, mesa, nvidia, shapes
from build_tools.benchmark.gpu_counts.assembly import Code
from build_tools.benchmark.gpu_counts.compilers import Compilers
from build_tools.benchmark.gpu_counts.program import Kernel
from tests.e2e.cases import models

LAYER_WEIGHTS = sum(map(math.prod, shapes.MATRICES.values()))


@dataclass(frozen=True)
class Count:
    title: str
    measure: Callable[[Compilers], float]
    form: str  # For `str.format`.
    most: float | None = None
    least: float | None = None
    compiler: str = "sm_90"

    def describe_target(self) -> str:
        if self.least is not None:
            return f"{self.form.format(self.least)} or more"
        return self.form.format(self.most) + (" or less" if self.most else "")

    def is_met(self, value: float) -> bool:
        return (self.least or 0) <= value <= (math.inf if self.most is None else self.most)


def is_product(kernel: Kernel) -> bool:
    return kernel.kind == "contraction" and kernel.launches > 0


def is_attention(kernel: Kernel) -> bool:
    return kernel.kind == "attention"


def sum_runs(code: Code, prefix: str = "") -> float:
    return sum(it.runs for it in code if it.opcode.startswith(prefix))


def sum_multiply_adds(code: Code) -> float:
    return sum(it.runs * nvidia.count_multiply_adds(it) for it in code)


def count_bytes_of_weight(case: str) -> int:
    return 1 if case.endswith("int8") else 2


def find_layer_products(compilers: Compilers, case: str) -> list[nvidia.Sass]:
    """The kernels that multiply by the layer's matrices. They must read the weights themselves,
    at their stored size, and not a copy that another kernel has widened."""
    products = compilers.sass(case, is_product)
    read = sum(sass.kernel.weight_bytes * sass.kernel.launches for sass in products)
    if not 1 <= read / (LAYER_WEIGHTS * count_bytes_of_weight(case)) < 1.1:
        raise ValueError(f"the products of {case} read {read} bytes of {LAYER_WEIGHTS} weights")
    return products


def instructions_for_each_score(compilers: Compilers) -> float:
    """A score takes a multiply-add for each element of its query, and of its value."""
    code = [it for sass in compilers.sass("prefill", is_attention) for it in sass.main_code]
    scores = sum_multiply_adds([it for it in code if "MMA." in it.opcode] or code) / (
        2 * shapes.HEAD_WIDTH
    )
    return nvidia.WARP * sum_runs(code) / scores


def kilobytes_in_flight(compilers: Compilers) -> float:
    return (
        min(sass.count_bytes_in_flight() for sass in find_layer_products(compilers, "decode"))
        / 1024
    )


def instructions_for_each_weight(case: str, compilers: Compilers) -> float:
    def count(sass: nvidia.Sass) -> float:
        share = sum_multiply_adds(sass.main_code) / sum_multiply_adds(sass.code)
        weights = sass.kernel.weight_bytes / count_bytes_of_weight(case)
        return nvidia.WARP * sum_runs(sass.main_code) / (share * weights)

    return max(map(count, find_layer_products(compilers, case)))


def fewest_blocks(compilers: Compilers) -> float:
    large = compilers.kernels("decode", lambda k: k.launches and k.size_bytes > 4 << 20)
    return min(kernel.blocks for kernel in large)


def launches(compilers: Compilers) -> float:
    partitions = compilers.program("decode").module.plan()["partitions"]
    return float(sum(partition["dispatches"] + partition["copies"] for partition in partitions))


def instructions_for_each_hmma(case: str, compilers: Compilers) -> float:
    loops = [sass.main_code for sass in find_layer_products(compilers, case)]
    return max(sum_runs(code) / n if (n := sum_runs(code, "HMMA")) else math.inf for code in loops)


def resident_warps(compilers: Compilers) -> float:
    return min(sass.resident_warps for sass in compilers.sass("mm_f32", is_product))


def share_of_sectors(case: str, compilers: Compilers) -> float:
    """Of the loads or of the stores, whichever is less. In a layer, of the output projection,
    which is the product after attention."""
    kernels = compilers.kernels(case, lambda kernel: kernel.launches)
    if attention := [at for at, kernel in enumerate(kernels) if is_attention(kernel)]:
        kernels = [next(filter(is_product, kernels[attention[-1] :]))]
    shares = [
        double.share_of_sectors(line for line in lines if line.is_store == is_store)
        for lines in (double.profile(compilers.program(case), kernel) for kernel in kernels)
        for is_store in (False, True)
    ]
    return min(share for share in shares if share is not None)


def share_of_multiply_adds(compilers: Compilers) -> float:
    loops = [shader.main_loop for shader in compilers.shaders("mm_f32", "radeon", is_product)]
    return min(mesa.count_multiply_adds(loop) / len(loop) for loop in loops)


def spills_on_arc(compilers: Compilers) -> float:
    return sum(shader.spills for shader in compilers.shaders("mm_f32", "arc", is_product))


def list_spills(compilers: Compilers, case: str, compiler: str) -> list[int]:
    if compiler in nvidia.GPUS:
        return [sass.spilled_bytes for sass in compilers.sass(case, arch=compiler)]
    return [shader.spills for shader in compilers.shaders(case, compiler)]


def share_that_spill(compiler: str, compilers: Compilers) -> float:
    spills = [count for case in models.suite for count in list_spills(compilers, case, compiler)]
    return sum(map(bool, spills)) / len(spills)


def _for_each_weight(title: str, case: str) -> Count:
    measure = partial(instructions_for_each_weight, case)
    return Count(f"Instructions for each {title} weight, decode", measure, "{:.2f}", most=3)


def _for_each_hmma(title: str, case: str, most: float) -> Count:
    measure = partial(instructions_for_each_hmma, case)
    return Count(f"Instructions for each `HMMA`, {title} weights, prefill", measure, "{:.2f}", most)


def _sectors(title: str, case: str) -> Count:
    measure = partial(share_of_sectors, case)
    return Count(f"Share of each sector used, {title}", measure, "{:.2f}", least=0.9)


def _spilling(title: str, compiler: str, most: float = 0) -> Count:
    measure = partial(share_that_spill, compiler)
    return Count(
        f"Kernels of `models` that spill, {title}", measure, "{:.1%}", most, None, compiler
    )


KERNEL_COUNTS = {
    "attention": Count(
        "Instructions for each attention score, prefill",
        instructions_for_each_score,
        "{:.1f}",
        most=20,
    ),
    "in_flight": Count(
        "Weight bytes in flight on a multiprocessor, decode",
        kilobytes_in_flight,
        "{:.0f} KiB",
        least=32,
    ),
    "bf16_weight": _for_each_weight("bf16", "decode"),
    "int8_weight": _for_each_weight("int8", "decode_int8"),
    "blocks": Count(
        "Fewest blocks in a decode kernel that reads over 4 MB", fewest_blocks, "{:.0f}", least=128
    ),
    "launches": Count("Launches for a decode layer", launches, "{:.0f}", most=9),
    "bf16_hmma": _for_each_hmma("bf16", "prefill", 2.6),
    "int8_hmma": _for_each_hmma("int8", "prefill_int8", 4),
    "warps": Count("Warps on a multiprocessor, f32 product", resident_warps, "{:.0f}", least=16),
    "projection_sectors": _sectors("output projection", "prefill"),
    "int8_sectors": _sectors("int8 product", "mm_i8"),
    "f8_sectors": _sectors("f8 product", "mm_f8"),
    "transpose_sectors": _sectors("transpose", "transpose"),
    "radeon_product": Count(
        "Multiply-adds in the f32 product's loop, Radeon",
        share_of_multiply_adds,
        "{:.0%}",
        least=0.85,
        compiler="radeon",
    ),
    "arc_product": Count(
        "Spills in the f32 product, Arc", spills_on_arc, "{:.0f}", 0, compiler="arc"
    ),
}
MODEL_COUNTS = {
    "sm_80_spills": _spilling("sm_80", "sm_80"),
    "sm_90_spills": _spilling("sm_90", "sm_90"),
    "radeon_spills": _spilling("Radeon", "radeon"),
    "arc_spills": _spilling("Arc", "arc", 0.02),
    "radeon25_spills": _spilling("Radeon, Mesa 25", "radeon25"),
    "arc25_spills": _spilling("Arc, Mesa 25", "arc25", 0.02),
    "battlemage_spills": _spilling("Battlemage, Mesa 25", "battlemage", 0.02),
}
COUNTS = KERNEL_COUNTS | MODEL_COUNTS
