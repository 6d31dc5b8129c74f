"""Times products with experts, beside plain products of the same rows and beside XLA."""

import statistics
from collections.abc import Iterator

import jax.numpy as jnp
import numpy as np
from jax import lax

from build_tools.benchmark import harness, workload
from build_tools.benchmark.runners import Runner, WeirRunner, XlaRunner
from tests.e2e.cases.case import Array, Case, Params, Random, Tree

EXPERTS, PER_TOKEN = 16, 2
TOLERANCE = 1e-4


def gathered(params: Params, x: Array, experts: Array) -> Array:
    return jnp.einsum("td,tkdf->tkf", x, params["w"][experts])


def ragged(params: Tree, x: Tree, sizes: Tree) -> Array:
    return lax.ragged_dot(x, params["w"], sizes)


def plain(params: Params, *groups: Array) -> Tree:
    return [x @ w for x, w in zip(groups, params.values(), strict=True)]


def list_cases(rng: Random, width: int, tokens: int) -> Iterator[tuple[str, list[Case]]]:
    """Each form, then one dense product, and a plain one for each expert that has rows."""
    w = rng.matrix(EXPERTS, width, width)
    experts = rng.uniform(tokens, EXPERTS).argsort()[:, :PER_TOKEN].astype(np.int32)
    sizes = np.bincount(experts.ravel(), minlength=EXPERTS).astype(np.int32)
    rows = rng.normal(tokens * PER_TOKEN, width)
    groups = tuple(x for x in np.split(rows, sizes.cumsum()) if len(x))
    references = [
        Case(plain, (rows,), {"w": w[0]}, TOLERANCE, TOLERANCE),
        Case(plain, groups, {f"{i:02}": w[i] for i in range(len(groups))}, TOLERANCE, TOLERANCE),
    ]
    yield "ragged_dot", [Case(ragged, (rows, sizes), {"w": w}, TOLERANCE, TOLERANCE), *references]
    if len(rows) <= 8 * EXPERTS:  # XLA copies an expert for each row.
        case = Case(gathered, (rows[:tokens], experts), {"w": w}, TOLERANCE, TOLERANCE)
        yield "w[experts]", [case, *references]


def main() -> None:
    parser = harness.make_parser(__doc__)
    parser.add_argument("--width", type=int, default=1024, help="of an expert (default 1024)")
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 32, 256, 1024])
    options = parser.parse_args()
    harness.print_header(
        options, "Form", "Tokens", "Weir, ms", "One dense product", "Known groups", "XLA"
    )
    with harness.scratch_tools(options) as tools:
        for tokens in options.tokens:
            for name, cases in list_cases(Random(), options.width, tokens):
                loads = [workload.read_signature(case.export()) for case in cases]
                runners: list[Runner] = [WeirRunner(load, tools) for load in loads]
                runners.append(XlaRunner(loads[0]))
                times = harness.time_interleaved([r.median_ms for r in runners], options)
                medians = (f"{statistics.median(rounds):.3g}" for rounds in times)
                harness.print_row(f"`{name}`", f"{tokens:,}", *medians)


if __name__ == "__main__":
    main()
