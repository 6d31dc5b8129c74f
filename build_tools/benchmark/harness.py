"""What the benchmarks share: their options, interleaved timing, and the form of their reports."""

import argparse
import hashlib
import os
import platform
import re
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from tests.e2e.cases.case import configure_jax
from tests.e2e.support.tools import DEFAULT_BIN, ROOT, Weir

Timing = TypeVar("Timing")

CORES = len(os.sched_getaffinity(0))
DEFAULT_CACHE = ROOT / ".cache" / "benchmark"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    parser.add_argument("--rounds", type=int, default=11, help="timings of each side (default 11)")
    parser.add_argument("--seconds", type=float, default=1, help="of each timing (default 1)")
    return parser


@contextmanager
def scratch_tools(options: argparse.Namespace) -> Iterator[Weir]:
    """The tools as users run them, with no verifiers and no stress."""
    os.environ.pop("WEIR_VERIFY", None)
    configure_jax()
    with tempfile.TemporaryDirectory() as scratch:
        yield Weir(options.bin, Path(scratch))


def cached(cache: Path, key: Iterable[object], fill: Callable[[Path], None]) -> Path:
    """The folder in `cache` for `key`. If there is none yet, `fill` writes its files first."""
    folder = cache / hashlib.sha256(repr(list(key)).encode()).hexdigest()[:16]
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            unfinished = Path(scratch, "entry")
            unfinished.mkdir()
            fill(unfinished)
            unfinished.rename(folder)
    return folder


def time_interleaved(
    timers: Sequence[Callable[[float], Timing]], options: argparse.Namespace
) -> list[list[Timing]]:
    """Each timer's result in each round. The order alternates, so that drift favours none."""
    times: list[list[Timing]] = [[] for _ in timers]
    order = list(range(len(timers)))
    for _ in range(options.rounds):
        for index in order:
            times[index].append(timers[index](options.seconds))
        order.reverse()
    return times


def ratio_of_medians(numerators: Sequence[float], denominators: Sequence[float]) -> float:
    """Reports print median times, and a reader who divides two must get the ratio beside them."""
    return statistics.median(numerators) / statistics.median(denominators)


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def processor() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()


def conditions(options: argparse.Namespace) -> str:
    rounds = f"{options.rounds} rounds of {options.seconds:g} s"
    return f"{processor()}, {CORES} cores. Medians of {rounds}."


def print_titles(*titles: str) -> None:
    print()
    print_row(*titles)
    print_row("---", *["---:"] * (len(titles) - 1))


def print_header(options: argparse.Namespace, *titles: str) -> None:
    print(conditions(options))
    print_titles(*titles)
