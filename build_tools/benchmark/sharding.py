"""Times sharded models on two one-thread devices against one, and compiling for 2 and for 256.

Two cores may share caches, memory or a physical core, and then do less than twice the work of
one. So each speed-up stands beside what two unrelated processes achieve together.
"""

import argparse
import resource
import statistics
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from build_tools.benchmark import harness, workload
from build_tools.benchmark.runners import WeirRunner
from tests.e2e.cases import models
from tests.e2e.cases.case import export
from tests.e2e.support.tools import Weir

DEVICE = "cpu:threads=1"
# For each model, the axis of its mesh and its `--shard` flags.
PLANS = {
    "gpt2_prefill": ("model", models.GPT2_TENSOR_PARALLEL),
    "minilm": ("data", ("--shard", "input_ids=data,_")),
}
COMPILE_REPEATS = 3


def print_speed_up(name: str, weir: Weir, options: argparse.Namespace) -> None:
    axis, rules = PLANS[name]
    work = workload.generate(models.suite, name)
    one = WeirRunner(work, weir, DEVICE)
    two = WeirRunner(work, weir, f"{DEVICE},{DEVICE}", ("--mesh", f"{axis}=2", *rules))

    def independent(seconds: float) -> float:
        with ThreadPoolExecutor(2) as pool:
            return 1 / sum(1 / ms for ms in pool.map(one.median_ms, [seconds] * 2))

    times = harness.time_interleaved([one.median_ms, two.median_ms, independent], options)
    harness.print_row(
        name,
        *(f"{statistics.median(side):.4g}" for side in times[:2]),
        *(f"{harness.ratio_of_medians(times[0], side):.2f}" for side in times[1:]),
    )


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_compile_cost(name: str, weir: Weir) -> None:
    """The larger mesh has the same rules, and shards the batch as well."""
    size = {"gpt2_prefill": models.GPT2_SMALL, "minilm": models.MINILM_L6}[name]
    case = models.suite.build(name, size=replace(size, batch=512))
    text, rules = export(case.function, case.params, *case.inputs), PLANS[name][1]
    meshes = ("data=2,model=1", "data=256,model=1")
    if name == "gpt2_prefill":
        meshes, rules = ("data=1,model=2", "data=64,model=4"), (*rules, *PLANS["minilm"][1])
    costs = []
    for mesh in meshes:
        seconds = []
        for _ in range(COMPILE_REPEATS):
            start = processor_seconds()
            module = weir.compile(text, "--mesh", mesh, *rules, weights=case.params)
            seconds.append(processor_seconds() - start)
        costs.append((min(seconds), module.path.stat().st_size / 1024))
    for unit, few, many in zip(("seconds", "KiB"), *costs, strict=True):
        harness.print_row(f"{name}, {unit}", f"{few:.3g}", f"{many:.3g}", f"{many / few:.2f}")


def main() -> None:
    options = harness.make_parser(__doc__).parse_args()
    with harness.scratch_tools(options) as weir:
        titles = (
            "One device, ms",
            "Two devices, ms",
            "Speed-up",
            "Speed-up that two unrelated processes reach (the limit)",
        )
        harness.print_header(options, "Model", *titles)
        for name in PLANS:
            print_speed_up(name, weir, options)
        print()
        harness.print_row("Compiling", "2 devices", "256 devices", "Growth")
        harness.print_row("---", *["---:"] * 3)
        for name in PLANS:
            print_compile_cost(name, weir)


if __name__ == "__main__":
    main()
