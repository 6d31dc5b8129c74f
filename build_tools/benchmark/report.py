"""What `compare` measured, as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from build_tools.benchmark import harness
from build_tools.benchmark.limits import Cost, Machine

WEIR = "Weir"
# This case measures call overhead, which is unfair to the peers, since Python calls them.
NOT_IN_MEAN = "tiny_mlp"


@dataclass(frozen=True)
class Footprint:
    resident_bytes: int
    weight_bytes: int
    planned_bytes: int  # Inputs, results and temporaries.


@dataclass
class Result:
    """The measurements of one case, by system. A system that does not support it is left out."""

    name: str
    cost: Cost
    times: dict[str, list[float]] = field(default_factory=dict)  # Milliseconds in each round.
    compile_seconds: dict[str, float] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)
    footprint: Footprint | None = None
    variant_of: "Result | None" = None  # The f32 case, which Weir ran in the same rounds.

    def ms(self, system: str) -> float:
        return statistics.median(self.times[system])

    def speed_up(self) -> float | None:
        """How many times as fast Weir is as the fastest peer."""
        if WEIR not in self.times:
            return None
        peers = (times for system, times in self.times.items() if system != WEIR)
        return min((harness.ratio_of_medians(t, self.times[WEIR]) for t in peers), default=None)


def figure(value: float | None) -> str:
    """Three significant digits, or all the digits of a larger whole number."""
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def print_table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print()
    harness.print_row(*titles)
    harness.print_row("---", *["---:"] * (len(titles) - 1))
    for row in rows:
        harness.print_row(*row)


def print_times(results: Sequence[Result], systems: Sequence[str]) -> None:
    def cell(result: Result, system: str) -> str:
        if system in result.times:
            return figure(result.ms(system))
        return "failed" if system in result.failed else ""

    print_table(
        ["Case", *(f"{system}, ms" for system in systems), "Speed-up over the fastest peer"],
        ([r.name, *(cell(r, s) for s in systems), figure(r.speed_up())] for r in results),
    )
    ratios = [ratio for r in results if r.name != NOT_IN_MEAN and (ratio := r.speed_up())]
    if ratios:
        print(
            f"\nThe speed-up has a geometric mean of {statistics.geometric_mean(ratios):.2f} "
            f"and a minimum of {min(ratios):.2f}, over {len(ratios)} cases without {NOT_IN_MEAN}."
        )
    for result in results:
        if (base := result.variant_of) and WEIR in result.times and WEIR in base.times:
            ratio = harness.ratio_of_medians(base.times[WEIR], result.times[WEIR])
            print(f"Weir runs {result.name} {ratio:.2f} times as fast as {base.name}.")


def print_limits(results: Sequence[Result], machine: Machine) -> None:
    def row(result: Result) -> list[str]:
        limit_ms, cause = machine.limit_ms(result.cost)
        counts = (result.cost.flops / 1e9, result.cost.bytes_read / 1e6, limit_ms)
        shares = (f"{limit_ms / ms:.0%}" for ms in (result.ms(WEIR), min(result.times[WEIR])))
        return [result.name, *map(figure, counts), cause, *shares]

    print(
        f"\nThe machine peaks at {machine.flops_per_second / 1e9:.0f} GFLOP/s in f32, "
        f"and reads {machine.bytes_per_second / 1e9:.1f} GB/s from memory."
    )
    print_table(
        [
            "Case",
            "GFLOP",
            "MB read",
            "Roofline, ms",
            "Bound by",
            "Roofline / Weir's median",
            "Roofline / Weir's best round",
        ],
        (row(result) for result in results if WEIR in result.times),
    )


def print_compile_times(results: Sequence[Result], systems: Sequence[str]) -> None:
    def total(system: str) -> str:
        if any(system not in result.compile_seconds for result in cases):
            return ""
        return figure(sum(result.compile_seconds[system] for result in cases))

    cases = [result for result in results if not result.variant_of]
    rows = [[r.name, *(figure(r.compile_seconds.get(s)) for s in systems)] for r in cases]
    print_table(
        ["Case", *(f"{system} compiles, s" for system in systems)],
        [*rows, ["Total", *map(total, systems)]],
    )


def print_footprints(results: Sequence[Result]) -> None:
    def row(name: str, f: Footprint) -> list[str]:
        sizes = (figure(size / 1e6) for size in (f.resident_bytes, f.weight_bytes, f.planned_bytes))
        return [name, *sizes, f"{(f.resident_bytes - f.planned_bytes) / f.weight_bytes:.2f}"]

    if rows := [row(result.name, result.footprint) for result in results if result.footprint]:
        titles = [
            "Peak resident, MB",
            "Weights, MB",
            "Inputs, results and temporaries, MB",
            "Copies of the weights held",
        ]
        print_table(["Case", *titles], rows)
