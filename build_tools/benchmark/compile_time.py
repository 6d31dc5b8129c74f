"""Times the compiler on programs of 2,000 and of 20,000 ops, placed on four devices."""

import argparse
import resource
from collections.abc import Callable
from functools import partial
from pathlib import Path

from build_tools.benchmark import harness
from tests.e2e.support.random_programs import WEIGHTS, Block, generate
from tests.e2e.support.tools import DEFAULT_BIN, Weir

DEVICES = 4
SIZES = (2_000, 20_000)
REPEATS = 3


def pipeline(block: Block, ops: int) -> None:
    """Micro-batches that each pass through all devices."""
    batch = block.visible[-1]
    while len(block.lines) < ops:
        x = batch = block.product(batch, batch)
        for device in range(1, DEVICES):
            x = block.transfer(x, device)
            x = block.add(block.product(x, x), x)
        block.visible.append(x)


def ring(block: Block, ops: int) -> None:
    """In every step, each device needs the last result of its neighbour."""
    state = [block.transfer(block.visible[-1], device) for device in range(DEVICES)]
    while len(block.lines) < ops:
        state = [
            block.add(block.product(own, block.transfer(state[device - 1], device)), own)
            for device, own in enumerate(state)
        ]
    block.visible += state


def tangle(block: Block, ops: int) -> None:
    """The random programs of the tests, with loops, branches and chains of transfers."""
    while next(block.numbers) < ops:
        block.grow(50)


def compile_seconds(weir: Weir, shape: Callable[..., None], ops: int) -> float:
    """CPU time, which other load on the machine disturbs less than wall time."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    text = generate(0, partial(shape, ops=ops), DEVICES).text
    times = []
    for _ in range(REPEATS):
        start = spent()
        weir.compile(text, weights=WEIGHTS)
        times.append(spent() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=DEFAULT_BIN, help="the folder with the tools")
    harness.print_row("Program", *(f"Seconds for {ops:,} ops" for ops in SIZES), "Growth")
    harness.print_row("---", *["---:"] * 3)
    with harness.scratch_tools(parser.parse_args()) as weir:
        for shape in (pipeline, ring, tangle):
            small, large = (compile_seconds(weir, shape, ops) for ops in SIZES)
            harness.print_row(
                shape.__name__, f"{small:.2f}", f"{large:.2f}", f"{large / small:.1f}"
            )


if __name__ == "__main__":
    main()
