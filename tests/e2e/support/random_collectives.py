"""Random programs of collectives inside `shard_map`, with loops, branches and donated inputs.

All arithmetic is on wrapping 32-bit integers, so every order of summation gives the same bits.
"""

import random
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case, ExportedCase
from tests.e2e.cases.sharded import Sharded, make_mesh

WIDTH = 8
MAX_NESTING = 2


class Block:
    """Traces random ops. Where rows of the mesh have diverged, collectives stay within a row."""

    def __init__(self, seed: int, values: list[Array], depth: int, diverged: bool) -> None:
        self.rng, self.values = random.Random(seed), list(values)
        self.depth, self.diverged = depth, diverged
        self.unused: set[int] = set()

    def pick(self) -> Array:
        index = len(self.values) - 1 - int(self.rng.expovariate(0.2)) % len(self.values)
        self.unused.discard(index)
        return self.values[index]

    def axis(self) -> str:
        return "y" if self.diverged else self.rng.choice("xyy")

    def nest(self, count: int, diverged: bool) -> Callable[..., list[Array]]:
        """A function of any values that gives `count` values, and the same ops at each call."""
        seed, captured = self.rng.getrandbits(32), [self.pick(), self.pick()]
        return lambda *values: Block(seed, [*captured, *values], self.depth + 1, diverged).grow(
            random.Random(seed).randint(1, 8), count
        )

    def make_sum(self) -> list[Array]:
        return [self.pick() + self.pick()]

    def make_product(self) -> list[Array]:
        return [self.pick() @ self.pick()]

    def make_update(self) -> list[Array]:
        return [lax.dynamic_update_slice(self.pick(), self.pick()[:2], (3, 0))]

    def make_reductions(self) -> list[Array]:
        """Several in a row, of which some are of a few elements only."""
        reduce, axis = self.rng.choice([lax.psum, lax.psum, lax.pmax]), self.axis()
        sizes = self.rng.choices([WIDTH, WIDTH, 3, 1], k=self.rng.randint(1, 3))
        return [jnp.resize(reduce(self.pick()[0:n, 0:n], axis), (WIDTH, WIDTH)) for n in sizes]

    def make_gather(self) -> list[Array]:
        return [lax.all_gather(self.pick(), self.axis(), tiled=True)[4 : 4 + WIDTH]]

    def make_scatters(self) -> list[Array]:
        axis, count = self.axis(), self.rng.randint(1, 2)
        sums = [lax.psum_scatter(self.pick(), axis, tiled=True) for _ in range(count)]
        return [jnp.resize(part, (WIDTH, WIDTH)) for part in sums]

    def make_exchange(self) -> list[Array]:
        if self.rng.random() < 0.5:
            return [lax.ppermute(self.pick(), self.axis(), [(0, 1), (1, 0)])]
        return [lax.all_to_all(self.pick(), self.axis(), 0, 0, tiled=True)]

    def make_loop(self) -> list[Array]:
        carried, diverges = [self.pick(), self.pick()], self.rng.random() < 0.4
        body = self.nest(len(carried), self.diverged or diverges)
        trips = lax.axis_index("x") * 2 + 1 if diverges else 3
        results: list[Array] = lax.fori_loop(0, trips, lambda _, values: body(*values), carried)
        return results

    def make_branch(self) -> list[Array]:
        branches = [self.nest(2, diverged=True) for _ in range(2)]
        results: list[Array] = lax.switch(lax.axis_index("x"), branches, self.pick())
        return results

    def grow(self, size: int, count: int) -> list[Array]:
        """Adds `size` ops, and gives `count` values that need them all."""
        nests = self.depth < MAX_NESTING
        odds = {
            self.make_sum: 3,
            self.make_product: 8,
            self.make_update: 2,
            self.make_reductions: 5,
            self.make_gather: 3,
            self.make_scatters: 2,
            self.make_exchange: 2 * (not self.diverged),
            self.make_loop: 1.2 * nests,
            self.make_branch: 0.8 * nests,
        }
        for make in self.rng.choices(list(odds), list(odds.values()), k=size):
            for value in make():
                self.unused.add(len(self.values))
                self.values.append(value)
        results = [self.pick() for _ in range(count)]
        for index in sorted(self.unused):
            results[self.rng.randrange(count)] += self.values[index]
        return results


def generate(seed: int) -> ExportedCase:
    """A program on a 2 x 2 mesh. The expected results are XLA's."""
    mesh, spec = make_mesh(x=2, y=2), P("x", "y")

    def program(*tiles: Array) -> list[Array]:
        return Block(seed, list(tiles), depth=0, diverged=False).grow(16, len(tiles))

    whole = jax.shard_map(program, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    inputs = np.random.default_rng(seed).integers(-99, 99, (3, 2 * WIDTH, 2 * WIDTH), np.int32)

    def using_all(*inputs: Array) -> list[Array]:
        first, *rest = whole(*inputs)
        return [first + sum(inputs), *rest] if seed % 2 else [first, *rest, sum(inputs)]

    case = Case(using_all, tuple(inputs), rtol=0, atol=0, donate=(0, 1))
    return Sharded(case, mesh, spec, spec).export()[0]
