"""Times Weir beside IREE on the same Vulkan device, and prints a Markdown table."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import metadata

from build_tools.benchmark import harness, iree_runner, limits, report, workload
from build_tools.benchmark.report import WEIR, Result
from build_tools.benchmark.runners import Runner, WeirRunner
from build_tools.benchmark.workload import Workload
from tests.e2e.support.tools import Weir

IREE = "IREE"


def measure(name: str, work: Workload, weir: Weir, options: argparse.Namespace) -> Result:
    target = iree_runner.Target(
        compile_flags=(
            "--iree-hal-target-device=vulkan",
            f"--iree-vulkan-target={options.iree_target}",
            "--iree-opt-level=O3",
        ),
        run_flags=("--device=vulkan",),  # IREE's caching allocator fails on lavapipe.
        batches=1,  # A call can take a minute on lavapipe.
    )
    factories: dict[str, Callable[[], Runner]] = {
        WEIR: lambda: WeirRunner(work, replace(weir, target="vulkan")),
        IREE: lambda: iree_runner.IreeRunner(work, weir.new_folder(), options.cache, target),
    }
    result = Result(name, limits.count(work))
    runners = {}
    for system, prepare in factories.items():
        try:
            runners[system] = prepare()
        except Exception as error:  # Systems raise their own types; none may end the run.
            result.failed.add(system)
            print(f"{name}: {system} failed: {error}", file=sys.stderr)
    times = harness.time_interleaved([runner.median_ms for runner in runners.values()], options)
    result.times = dict(zip(runners, times, strict=True))
    for system in runners:
        print(f"{name}: {system} takes {result.ms(system):.4g} ms", file=sys.stderr)
    return result


def main() -> int:
    parser = harness.make_parser(__doc__)
    workload.add_options(parser)
    parser.add_argument(
        "--iree-target",
        default="vp_android_baseline_2022",
        help="the GPU that IREE compiles for, such as rdna3 (default: its own, %(default)s)",
    )
    options = parser.parse_args()
    for package in iree_runner.PACKAGES:
        if not any(metadata.distributions(name=package)):
            parser.error(f"needs {package}, from build_tools/benchmark/requirements.txt")

    results = []
    for name, make in workload.choose(parser, options).items():
        with harness.scratch_tools(options) as weir:
            results.append(measure(name, make(), weir, options))
    print(harness.conditions(options))
    print(f"Peer: {iree_runner.PACKAGES[0]} {metadata.version(iree_runner.PACKAGES[0])}.")
    report.print_times(results, [WEIR, IREE])
    return any(WEIR in result.failed for result in results)


if __name__ == "__main__":
    sys.exit(main())
