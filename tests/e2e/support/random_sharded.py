"""Random ops on tensors in random shardings, for comparison with the same ops unsharded.

Sizes are small, so that shards are often uneven, of one element or empty. Values are small whole
numbers, so that every order of summation gives the same bits.
"""

import random
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case, ExportedCase, export
from tests.e2e.cases.sharded import make_mesh

MESHES = [(2,), (3,), (4,), (8,), (2, 2), (2, 3), (3, 2), (2, 4), (2, 2, 2)]
SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 16]

Op = tuple[Callable[..., Array | tuple[Array, ...]], list[np.ndarray]]


class Generator(random.Random):
    def shape(self, least_rank: int = 1, most_rank: int = 3) -> list[int]:
        return self.choices(SIZES, k=self.randint(least_rank, most_rank))

    def integers(self, shape: list[int], low: int, high: int) -> np.ndarray:
        return np.random.default_rng(self.getrandbits(32)).integers(low, high, shape, np.int32)

    def floats(self, shape: list[int]) -> np.ndarray:
        return self.integers(shape, -4, 5).astype(np.float32)

    def tensor_and_dim(self) -> tuple[np.ndarray, int]:
        x = self.floats(self.shape())
        return x, self.randrange(x.ndim)

    def spec(self, rank: int, axes: tuple[str, ...]) -> P:
        dims: list[list[str]] = [[] for _ in range(rank)]
        for axis in self.sample(axes, len(axes)):
            if rank and self.random() < 0.8:
                self.choice(dims).append(axis)
        return P(*(tuple(dim) or None for dim in dims))


def elementwise(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    row = g.floats([1 if d == dim else size for d, size in enumerate(x.shape)])
    return lambda x, y: x * y + lax.broadcasted_iota(x.dtype, x.shape, dim), [x, row]


def transpose(g: Generator) -> Op:
    x = g.floats(g.shape(2))
    order = g.sample(range(x.ndim), x.ndim)
    return lambda x: x.transpose(order), [x]


def reshape(g: Generator) -> Op:
    primes = g.choices([2, 2, 2, 3, 5], k=g.randint(1, 5))

    def regroup() -> list[int]:
        shape = [1] * g.randint(1, 3)
        for prime in primes:
            shape[g.randrange(len(shape))] *= prime
        return shape

    shape = regroup()
    return lambda x: x.reshape(shape), [g.floats(regroup())]


def slice_and_reverse(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    starts = [g.randrange(size) for size in x.shape]
    limits = [g.randint(start, size) for start, size in zip(starts, x.shape, strict=True)]
    strides = g.choices([1, 1, 2, 3], k=x.ndim)
    return lambda x: (lax.slice(x, starts, limits, strides), jnp.flip(x, dim)), [x]


def pad(g: Generator) -> Op:
    x = g.floats(g.shape(1, 2))
    amounts = [(g.randint(-1, 5), g.randint(0, 5), g.choice([0, 0, 1, 2])) for _ in x.shape]
    return lambda x, filler: lax.pad(x, filler, amounts), [x, g.floats([])]


def concatenate(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    shapes = [[*x.shape[:dim], size, *x.shape[dim + 1 :]] for size in g.shape(1, 2)]
    return lambda *parts: jnp.concatenate(parts, dim), [x, *map(g.floats, shapes)]


def reduce(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    dims = tuple(g.sample(range(x.ndim), g.randint(1, x.ndim)))
    reduction = g.choice([jnp.sum, jnp.max, jnp.min, lambda x, dims: (x > -4).all(dims)])
    return lambda x: (reduction(x, dims), x.argmax(dim)), [x]


def sort_and_scan(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    return lambda x: (x.argsort(dim), x.cumsum(dim), *lax.top_k(x, 1)), [x]


def product(g: Generator) -> Op:
    formula = g.choice(["ik,kj->ij", "bik,bjk->bij", "ijk,jk->i", "i,j->ij", "ki,kj->ji"])
    sizes = dict(zip("bijk", g.choices(SIZES, k=4), strict=True))
    sides = [g.floats([sizes[c] for c in side]) for side in formula.split("->")[0].split(",")]
    return lambda a, b: jnp.einsum(formula, a, b), sides


def window(g: Generator) -> Op:
    x = g.floats([g.choice([7, 12, 16, 21]) for _ in range(2)])
    sizes, strides = g.choices([1, 2, 3], k=2), g.choices([1, 1, 2, 3], k=2)
    padding = [(g.randrange(size), g.randrange(size)) for size in sizes]
    return lambda x: lax.reduce_window(x, -np.inf, lax.max, sizes, strides, padding), [x]


def convolution(g: Generator) -> Op:
    groups, rank = g.choice([1, 1, 2, 4]), g.randint(1, 2)
    x = g.floats([g.randint(1, 4), groups * g.randint(1, 3), *g.choices([8, 11, 16], k=rank)])
    filters = g.floats(
        [groups * g.randint(1, 3), x.shape[1] // groups, *g.choices([1, 2, 3], k=rank)]
    )
    strides, spread, dilation = (g.choices([1, 1, 2], k=rank) for _ in range(3))
    padding = [(g.randint(0, 2), g.randint(0, 2)) for _ in range(rank)]
    return lambda x, filters: lax.conv_general_dilated(
        x, filters, strides, padding, spread, dilation, feature_group_count=groups
    ), [x, filters]


def convolution_gradients(g: Generator) -> Op:
    convolve, operands = convolution(g)
    weights = g.floats(list(jax.eval_shape(convolve, *operands).shape))
    return lambda weights, *operands: jax.vjp(convolve, *operands)[1](weights), [weights, *operands]


def dynamic_slices(g: Generator) -> Op:
    x = g.floats(g.shape())
    sizes = [g.choice([1, size, g.randint(1, size)]) for size in x.shape]

    def move(x: Array, update: Array, starts: Array) -> tuple[Array, ...]:
        options = {"allow_negative_indices": False}
        return (
            lax.dynamic_slice(x, list(starts), sizes, **options),
            lax.dynamic_update_slice(x, update, list(starts), **options),
        )

    return move, [x, g.floats(sizes), g.integers([x.ndim], -2, max(x.shape) + 2)]


def with_gradient(g: Generator, take: Callable[..., Array], x: np.ndarray, at: np.ndarray) -> Op:
    def both(x: Array, at: Array, weights: Array) -> tuple[Array, ...]:
        taken, pull_back = jax.vjp(lambda x: take(x, at), x)
        return taken, *pull_back(weights)

    return both, [x, at, g.floats(list(jax.eval_shape(take, x, at).shape))]


def take(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    at = g.integers(g.shape(0, 2), -3, x.shape[dim] + 3)
    return with_gradient(g, lambda x, at: jnp.take(x, at, dim, mode="clip"), x, at)


def take_along(g: Generator) -> Op:
    x, dim = g.tensor_and_dim()
    at = g.integers([*x.shape[:dim], g.choice(SIZES), *x.shape[dim + 1 :]], -3, x.shape[dim] + 3)
    mode = g.choice(["clip", "fill"])
    options = {"mode": mode, "fill_value": 9}
    return with_gradient(g, lambda x, at: jnp.take_along_axis(x, at, dim, **options), x, at)


def scatter(g: Generator) -> Op:
    x, count = g.floats(g.shape(2)), g.choice(SIZES)
    at = [g.integers([count], -20, size + 3) for size in x.shape[:2]]
    method = g.choice(["add", "max", "set"])
    if method == "set":  # Which of two colliding updates wins is unspecified.
        at[0] = np.int32(g.sample(range(20), count))

    def update(x: Array, rows: Array, columns: Array, values: Array) -> Array:
        return getattr(x.at[rows, columns], method)(values, mode="drop")

    return update, [x, *at, g.floats([count, *x.shape[2:]])]


def loop(g: Generator) -> Op:
    steps, rows, width = g.choices(SIZES[:8], k=3)

    def run(state: Array, xs: Array) -> tuple[Array, ...]:
        return lax.scan(lambda state, x: (state[::-1] + x, state.sum(0)), state, xs)

    return run, [g.floats([rows, width]), g.floats([steps, rows, width])]


OPS = [
    *(elementwise, transpose, reshape, slice_and_reverse, pad, concatenate, reduce, sort_and_scan),
    *(product, window, convolution, dynamic_slices, take, take_along, scatter, loop),
    convolution_gradients,
]


def generate(seed: int, count: int = 4) -> ExportedCase:
    """A sharded program of `count` ops. The expected results are XLA's, without sharding."""
    g = Generator(seed)
    mesh = make_mesh(**dict(zip("xyz", g.choice(MESHES), strict=False)))
    ops = [OPS[(seed * count + index) % len(OPS)](g) for index in range(count)]

    def shard(x: Array) -> Array:
        sharding = NamedSharding(mesh, g.spec(x.ndim, mesh.axis_names))
        return lax.with_sharding_constraint(x, sharding)

    def spoil_padding(x: Array) -> Array:
        """Zeros in the padding become NaN, or an index far out of range."""
        y = shard(x + 1000)
        return (y - 1000) * (y / y) if x.dtype == np.float32 else y - 1000

    def plain(operands: list[list[Array]]) -> list[Array]:
        return jax.tree.leaves([f(*xs) for (f, _), xs in zip(ops, operands, strict=True)])

    def sharded(operands: list[list[Array]]) -> list[Array]:
        results = plain(jax.tree.map(spoil_padding, operands))
        return [shard(y) if g.random() < 0.7 and y.size else y for y in results]

    inputs = ([operands for _, operands in ops],)
    case = Case(plain, inputs, rtol=0, atol=0, keep_unused=True).export()
    return replace(case, text=export(sharded, *inputs, keep_unused=True))


def convolve(x: Array, stride: int) -> Array:
    filters = jnp.float32([[[1, -2, 3, 1]]])
    return lax.conv(x[:, None], filters, [stride], [(2, 2)])[:, 0]


def scan_rows(x: Array) -> Array:
    return lax.scan(lambda total, row: (total + row, total - row), x[0], x)[1]


# Each takes a matrix of any size, and a number from 1 to 3, and gives a matrix.
STEPS: list[Callable[[Array, int], Array]] = [
    lambda x, k: x.T,
    lambda x, k: x + lax.broadcasted_iota(x.dtype, x.shape, k % 2),
    lambda x, k: x - x.max(0) + x.sum(1, keepdims=True) + x.argmin(0),
    lambda x, k: x @ x.T,
    lambda x, k: x[::k],
    lambda x, k: x[::-1],
    lambda x, k: x + x[-1] + x[:, :1],
    lambda x, k: lax.pad(x, 2.0, [(k, 1, k // 3), (0, 0, 0)]),
    lambda x, k: jnp.concatenate([*[x[:1], x, -x][:k], x[-1:]]),
    lambda x, k: jnp.pad(x, [(0, k), (0, 0)], constant_values=1)[k:],
    lambda x, k: x.reshape(-1, 1),
    lambda x, k: (x.reshape(-1) + jnp.arange(x.size)).reshape(x.shape),
    lambda x, k: jnp.repeat(x, k, 0),
    lambda x, k: x.sort(0) + lax.top_k(x, 1)[1],
    lambda x, k: x.cumsum(0),
    lambda x, k: lax.reduce_window(x, -np.inf, lax.max, (3, 1), (k, 1), [(1, 1), (0, 0)]),
    convolve,
    lambda x, k: jax.grad(lambda x: (convolve(x, 1) ** 2).sum())(x),
    lambda x, k: jnp.take(x, x[:, 0].astype(int) + k, 0, mode="clip"),
    lambda x, k: x.at[x[:, 0].astype(int) + k].add(x, mode="drop"),
    lambda x, k: x.at[jnp.arange(x.shape[0])[::-1]].set(x + k),
    lambda x, k: lax.dynamic_update_slice(x, -x[:1], [x[0, 0].astype(int), 0]),
    lambda x, k: scan_rows(x),
    lambda x, k: lax.fori_loop(0, k, lambda _, y: y + x[::-1], jnp.zeros_like(x)),
    lambda x, k: lax.cond(x[0, 0] > 0, lambda: x + k, lambda: x - x.min(0)),
]

Call = tuple[list[np.ndarray], list[np.ndarray]]


def generate_varying(seed: int, count: int = 5) -> tuple[str, list[str], list[Call]]:
    """A sharded program on a matrix whose sizes vary, its flags, and XLA's results for a few."""
    g = Generator(seed)
    mesh = make_mesh(**dict(zip("xyz", g.choice(MESHES), strict=False)))
    chains = [
        [(step, g.randint(1, 3)) for step in (g.choice(STEPS), STEPS[index % len(STEPS)])]
        for index in range(seed * count, (seed + 1) * count)
    ]

    def shard(x: Array) -> Array:
        sharding = NamedSharding(mesh, g.spec(x.ndim, mesh.axis_names))
        return lax.with_sharding_constraint(x, sharding) if g.random() < 0.7 else x

    def run(x: Array, constrain: Callable[[Array], Array]) -> list[Array]:
        results = [x] * count
        for index, chain in enumerate(chains):
            for step, k in chain:
                results[index] = step(constrain(results[index]), k) % 7
        return [constrain(y) for y in results]

    units, most = g.choices([1, 1, 2], k=2), g.choices([5, 6, 8, 12], k=2)
    shape = jax.export.symbolic_shape(f"{units[0]} * a, {units[1]} * b")
    text = export(lambda x: run(x, shard), jax.ShapeDtypeStruct(shape, np.float32))
    unsharded = jax.jit(lambda x: run(x, jnp.asarray))
    calls: list[Call] = []
    for sizes in (g.choices([1, 2, 3], k=2), [g.randint(3, size) for size in most], most):
        x = g.floats([unit * size for unit, size in zip(units, sizes, strict=True)])
        calls.append(([x], list(map(np.asarray, unsharded(x)))))
    return text, ["--dim", f"a=1..{most[0]}", "--dim", f"b=1..{most[1]}"], calls
