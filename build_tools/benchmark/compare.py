"""Times Weir beside its peers and the machine's limits, and prints Markdown tables."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from pathlib import Path

from build_tools.benchmark import chart, harness, iree_runner, limits, onnx_runner, report, workload
from build_tools.benchmark.report import WEIR, Footprint, Result
from build_tools.benchmark.runners import Runner, WeirRunner, XlaRunner
from build_tools.benchmark.workload import Workload
from tests.e2e.support.tools import Weir

ALSO_WITH_BF16 = "gpt2_decode"
# With smaller weights, the process's own few megabytes would dominate its resident memory.
MIN_FOOTPRINT_WEIGHT_BYTES = 64 << 20


@dataclass(frozen=True)
class Peer:
    title: str
    packages: tuple[str, ...]  # The report gives the version of the first.
    # Takes the case's name, the case, a scratch folder and the cache folder. Gives None if the
    # peer does not support the case.
    prepare: Callable[[str, Workload, Path, Path], Runner | None]


PEERS = {
    "xla": Peer("XLA", ("jaxlib",), lambda _name, work, _scratch, _cache: XlaRunner(work)),
    "onnxruntime": Peer(
        "ONNX Runtime",
        onnx_runner.PACKAGES,
        lambda name, work, _scratch, cache: onnx_runner.prepare(name, work, cache),
    ),
    "iree": Peer(
        "IREE",
        iree_runner.PACKAGES,
        lambda _name, work, scratch, cache: iree_runner.IreeRunner(work, scratch, cache),
    ),
}


def footprint(runner: WeirRunner, work: Workload) -> Footprint | None:
    weight_bytes = sum(a.value.nbytes for a in work.arguments if a.is_fixed)
    if weight_bytes < MIN_FOOTPRINT_WEIGHT_BYTES:
        return None
    planned = sum(runner.module.plan()["peak_bytes"]) - sum(runner.module.report["weight_bytes"])
    return Footprint(runner.peak_resident_bytes(), weight_bytes, planned)


def measure(name: str, work: Workload, weir: Weir, options: argparse.Namespace) -> list[Result]:
    """The result of the case, and that of its bf16 variant if it has one."""
    runners: list[tuple[Result, str, Runner]] = []

    def add_runner(result: Result, system: str, prepare: Callable[[], Runner | None]) -> None:
        print(f"{result.name}: preparing {system}", file=sys.stderr)
        try:
            if runner := prepare():
                runners.append((result, system, runner))
                result.compile_seconds[system] = runner.compile_seconds
        except Exception as error:  # Peers raise their own types; none may end the run.
            result.failed.add(system)
            print(f"{result.name}: {system} failed: {error}", file=sys.stderr)

    def add_weir_runner(result: Result, program: Workload) -> Result:
        def prepare() -> Runner:
            runner = WeirRunner(program, weir)
            result.footprint = footprint(runner, program)
            return runner

        add_runner(result, WEIR, prepare)
        return result

    results = [add_weir_runner(Result(name, limits.count(work)), work)]
    if name == ALSO_WITH_BF16:
        narrow = workload.with_bf16_weights(work)
        variant = Result(f"{name}_bf16", limits.count(narrow), variant_of=results[0])
        results.append(add_weir_runner(variant, narrow))
    for peer in options.peers:
        prepare = partial(peer.prepare, name, work, weir.new_folder(), options.cache)
        add_runner(results[0], peer.title, prepare)

    times = harness.time_interleaved([runner.median_ms for _, _, runner in runners], options)
    for (result, system, _), rounds in zip(runners, times, strict=True):
        result.times[system] = rounds
        print(f"{result.name}: {system} takes {result.ms(system):.4g} ms", file=sys.stderr)
    return results


def parse_peers(text: str) -> list[Peer]:
    names = [] if text == "none" else list(dict.fromkeys(text.split(",")))
    for name in names:
        if name not in PEERS:
            raise argparse.ArgumentTypeError(f"no peer '{name}'; there are {', '.join(PEERS)}")
        if missing := [p for p in PEERS[name].packages if not any(metadata.distributions(name=p))]:
            raise argparse.ArgumentTypeError(
                f"{name} needs {', '.join(missing)}. Choose other peers, or install them all:\n"
                f"  {sys.executable} -m pip install -r build_tools/benchmark/requirements.txt"
            )
    return [PEERS[name] for name in names]


def parse_options() -> tuple[argparse.Namespace, dict[str, Callable[[], Workload]]]:
    parser = harness.make_parser(__doc__)
    workload.add_options(parser)
    parser.add_argument(
        "--peers", type=parse_peers, default=",".join(PEERS), help="none, or some of %(default)s"
    )
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also write an SVG chart")
    options = parser.parse_args()
    if not (options.bin / "weir-machine-limits").exists():
        parser.error(f"found no weir-machine-limits in {options.bin}; build that target first")
    return options, workload.choose(parser, options)


def main() -> int:
    options, cases = parse_options()
    results: list[Result] = []
    machine = None
    for name, make in cases.items():
        with harness.scratch_tools(options) as weir:
            results += measure(name, make(), weir, options)
            machine = limits.measure_machine(weir, machine)
    assert machine

    print(harness.conditions(options))
    if versions := [f"{p.packages[0]} {metadata.version(p.packages[0])}" for p in options.peers]:
        print(f"Peers: {', '.join(versions)}.")
    systems = [WEIR, *(peer.title for peer in options.peers)]
    report.print_times(results, systems)
    report.print_limits(results, machine)
    report.print_compile_times(results, systems)
    report.print_footprints(results)
    if options.chart:
        options.chart.write_text(chart.draw(results, systems))
    return any(WEIR in result.failed for result in results)


if __name__ == "__main__":
    sys.exit(main())
