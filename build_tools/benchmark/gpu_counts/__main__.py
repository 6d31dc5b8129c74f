"""Prints what GPU kernels cost by the counts of the vendors' compilers and the CUDA test double.

No GPU is needed, and no time is measured. docs/gpu-counts.md explains the tables.
"""

import argparse
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from build_tools.benchmark import harness
from build_tools.benchmark.gpu_counts import double, mesa, nvidia, shapes, targets
from build_tools.benchmark.gpu_counts.compilers import NAMES, Compilers, Filter
from build_tools.benchmark.gpu_counts.program import Kernel
from tests.e2e.support.tools import DEFAULT_BIN, ToolError

Table = tuple[Sequence[str], list[list[str]]]  # The titles, and the rows.


def list_sass(sass: nvidia.Sass) -> list[str]:
    kernel, lines = sass.kernel, sass.lines
    shares = [
        double.share_of_sectors(line for line in lines if line.is_store == is_store)
        for is_store in (False, True)
    ]
    wavefronts = sum(line.wavefronts for line in lines)
    conflicts = sum(line.bank_conflicts for line in lines)
    return [
        f"{kernel.name}, {kernel.emitter}",
        f"{kernel.blocks} x {kernel.threads}",
        *map(str, (sass.registers, sass.spilled_bytes, sass.shared_bytes, sass.resident_warps)),
        f"{sum(line.sectors for line in lines):.3g}",
        ", ".join("-" if share is None else f"{share:.2f}" for share in shares),
        f"{conflicts:.3g} ({conflicts / wavefronts:.0%})" if conflicts else "0",
        f"{sass.count_bytes_in_flight() / 1024:.0f}" if kernel.emitter.endswith("gemv") else "-",
        sass.describe_main_loop(),
    ]


def list_shader(shader: mesa.Shader) -> list[str]:
    """Intel's compiler always has 128 registers, and reports no occupancy."""
    return [
        shader.kernel.name + (", cooperative matrices" if shader.uses_matrices else ""),
        *(str(shader.statistics.get(name, "-")) for name in ("VGPRs", "Subgroups per SIMD")),
        *map(str, (shader.spills, shader.shared_bytes)),
        shader.describe_main_loop(),
    ]


def tabulate(compilers: Compilers, case: str, compiler: str, wanted: Filter) -> Table:
    title = f"{case} on {compiler}"
    if compiler in mesa.DEVICES:
        titles = (title, "Registers", "Subgroups", "Spills", "Shared", "Main loop")
        return titles, [list_shader(it) for it in compilers.shaders(case, compiler, wanted)]
    columns = "Grid", "Registers", "Spills", "Shared", "Warps", "Sectors", "Used", "Bank conflicts"
    rows = [list_sass(sass) for sass in compilers.sass(case, wanted, compiler)]
    return (title, *columns, "KiB in flight", "Main loop"), rows


def summarize(compilers: Compilers, count: targets.Count) -> list[str]:
    value = count.measure(compilers)
    verdict = "Yes" if count.is_met(value) else "No"
    return [count.title, count.form.format(value), count.describe_target(), verdict]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all, and the summary")
    parser.add_argument(
        "--summary",
        nargs="*",
        choices=targets.COUNTS,
        metavar="COUNT",
        help="print these counts beside their targets (default: all)",
    )
    parser.add_argument("--compilers", nargs="+", choices=NAMES, help="default: all that are here")
    parser.add_argument("--kernels", default="", metavar="REGEX", help="of a name, kind or emitter")
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    parser.add_argument("--mesa25", type=Path, metavar="FOLDER", help="where that is unpacked")
    parser.add_argument(
        "--cache", type=Path, default=harness.DEFAULT_CACHE, help="keeps each kernel's counts"
    )
    options = parser.parse_args()
    if unknown := set(options.cases) - set(shapes.CASES):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are {', '.join(shapes.CASES)}")
    if not options.cases and options.summary is None:
        options.cases, options.summary = list(shapes.CASES), []
    return options


def report(compilers: Compilers, options: argparse.Namespace) -> int:
    """Returns how many parts failed."""
    failures, names = 0, []
    for name in options.compilers or NAMES:
        if missing := compilers.find_missing(name):
            print(f"left out: {missing}", file=sys.stderr)
            failures += bool(options.compilers)
        else:
            names.append(name)

    def wanted(kernel: Kernel) -> object:
        return re.search(options.kernels, f"{kernel.name} {kernel.kind} {kernel.emitter}")

    keys = [] if options.summary is None else options.summary or list(targets.COUNTS)
    with ThreadPoolExecutor(harness.CORES) as pool:
        tables = {
            f"{case} on {name}": pool.submit(tabulate, compilers, case, name, wanted)
            for case in options.cases
            for name in names
        }
        summary = {
            key: pool.submit(summarize, compilers, targets.COUNTS[key])
            for key in keys
            if targets.COUNTS[key].compiler in names
        }
        for part in [*tables, *summary]:
            if part == next(iter(summary), None):
                harness.print_titles("Count", "Weir", "Target", "Met")
            try:
                titles, rows = (
                    tables[part].result() if part in tables else ((), [summary[part].result()])
                )
            except (ToolError, ValueError) as error:
                print(f"error: {part}: {error}", file=sys.stderr)
                failures += 1
                continue
            if titles and rows:
                harness.print_titles(*titles)
            for row in rows:
                harness.print_row(*row)
    return failures


def main() -> None:
    options = parse_options()
    jax.config.update("jax_num_cpu_devices", shapes.GPUS)
    with harness.scratch_tools(options) as weir:
        mesa25 = options.mesa25 and options.mesa25.resolve()
        compilers = Compilers(weir, options.cache.resolve() / "gpu_counts", mesa25)
        sys.exit(1 if report(compilers, options) else 0)


if __name__ == "__main__":
    main()
