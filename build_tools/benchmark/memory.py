"""Prints the bytes that Weir plans for each model's temporaries, beside XLA's, in Markdown."""

import argparse
import re
from pathlib import Path

from build_tools.benchmark import harness, workload
from tests.e2e.cases import models
from tests.e2e.support.tools import DEFAULT_BIN, Weir

ARENA = re.compile(r"arena0: (\d+) bytes, (\d+) live at once")


def measure(weir: Weir, name: str) -> tuple[int, int, int]:
    """The arena's size, the most bytes live in it at once, and the size of XLA's temporaries."""
    case = models.suite.build(name).export()
    plan = weir.compile(case.text, "--emit", "commands", weights=case.weights).path.read_text()
    ((planned, live),) = ARENA.findall(plan)
    executable = workload.compile_with_xla(case.text)
    return int(planned), int(live), executable.get_compiled_memory_stats().temp_size_in_bytes


def print_sizes(name: str, planned: int, live: int, xla: int) -> None:
    ratio = f"{planned / live:.2f}" if live else ""
    harness.print_row(name, f"{planned:,}", f"{live:,}", ratio, f"{xla:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    options = parser.parse_args()
    harness.print_row(
        "Case", "Arena, bytes", "Peak live bytes", "Arena / live", "XLA's temporaries, bytes"
    )
    harness.print_row("---", *["---:"] * 4)
    rows = []
    for name in models.suite:
        with harness.scratch_tools(options) as weir:
            rows.append(measure(weir, name))
        print_sizes(name, *rows[-1])
    print_sizes("Total", *map(sum, zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
