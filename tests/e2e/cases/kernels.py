"""Shapes that reach each kind of GPU kernel, and the edges of its tiles, groups and runs."""

import itertools
from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.e2e.cases.case import Array, Case, Random, Suite, Tree

suite = Suite()


def whole(rng: Random, *shape: int) -> np.ndarray:
    """Small whole numbers, whose sums are exact in any order."""
    return rng.integers(*shape, low=-3, high=4).astype(np.float32)


def each(cases: Sequence[Case]) -> Case:
    """Several cases in one program, all of which must be exact."""

    def run(inputs: Tree) -> Tree:
        return [case.function(*own) for case, own in zip(cases, inputs, strict=True)]

    return Case(run, ([case.inputs for case in cases],), rtol=0, atol=0)


# Loops.


@suite.add
def vectors_and_transposes(rng: Random) -> Case:
    return each(
        [
            Case(lambda x, y: x * y + 1, (whole(rng, 4, 129, 65), whole(rng, 65))),
            Case(lambda x: x.T + 1, (whole(rng, 260, 131),)),
            Case(lambda x: x.transpose(2, 0, 1), (whole(rng, 3, 5, 11).astype(np.int8),)),
            Case(lambda x: jnp.pad(x, ((1, 2), (4, 3)))[::-1] > 0, (whole(rng, 253, 129),)),
        ]
    )


@suite.add
def views_at_odd_addresses(rng: Random) -> Case:
    def update(x: Array, y: Array, start: Array) -> Tree:
        return lax.fori_loop(0, 3, lambda _, z: z * 2 + y[1:], x[3:]).at[start].set(1)

    return Case(update, (whole(rng, 40003), whole(rng, 40001), np.int32(7)), rtol=0, atol=0)


# Reductions.


@suite.add
def rows_of_any_length(rng: Random) -> Case:
    def normalize(x: Array) -> Tree:
        return x - x.max(-1, keepdims=True) + x.sum(-1, keepdims=True), x.min(-1)

    shapes = [(300, 3), (5, 64), (37, 130), (5, 4100), (4, 70001)]
    return each([Case(normalize, (whole(rng, *shape),)) for shape in shapes])


@suite.add
def columns_and_scattered_dimensions(rng: Random) -> Case:
    sums = {(700, 12): [0], (3, 50, 7): [1], (9, 5, 24): [0, 2], (5000, 3): [0], (200000,): [0]}
    return each([Case(partial(jnp.sum, axis=a), (whole(rng, *s),)) for s, a in sums.items()])


@suite.add
def reductions_of_other_types(rng: Random) -> Case:
    x = whole(rng, 6, 300)
    return each(
        [
            Case(lambda x: (x.any(1), x.all(0)), (x > -3,)),
            Case(lambda x: (x.max(1), x.sum(0, np.int8)), ((x * 40).astype(np.int8),)),
            Case(lambda x: x.max(1), (x.astype(jnp.bfloat16),)),
        ]
    )


@suite.add
def argmax_finds_the_first_nan(rng: Random) -> Case:
    x = whole(rng, 8, 3000)
    x[1, [2999, 700, 701, 5]] = x[[2, 7], 9] = np.nan
    return Case(lambda x: (x.argmax(1), x.argmin(0), x.T[:600].argmax(0)), (x,))


# Products.


@suite.add
def tiled_products(rng: Random) -> Case:
    def product(equation: str, left: Sequence[int], right: Sequence[int]) -> Case:
        return Case(partial(jnp.einsum, equation), (whole(rng, *left), whole(rng, *right)))

    return each(
        [
            product("mk,kn->mn", (132, 40), (40, 200)),
            product("km,nk->mn", (13, 67), (35, 13)),
            product("bmhk,bnhk->bhmn", (2, 20, 3, 8), (2, 24, 3, 8)),
            product("mk,kn->mn", (7, 600), (600, 130)),  # Split-K.
        ]
    )


@suite.add
def thin_products(rng: Random) -> Case:
    sizes = [(1, 300, 64), (3, 70, 33), (50, 96, 1), (1, 70001, 1), (40, 2, 30)]
    cases = [Case(jnp.dot, (whole(rng, m, k), whole(rng, k, n))) for m, k, n in sizes]
    transposed = Case(lambda x, w: x @ w.T, (whole(rng, 2, 768), whole(rng, 37, 768)))
    return each([*cases, transposed, Case(jnp.matmul, (whole(rng, 9, 6, 5), whole(rng, 9, 5, 7)))])


@suite.add
def products_with_consumers_and_other_types(rng: Random) -> Case:
    def layer(x: Array, w: Array, bias: Array) -> Tree:
        y = x @ w + bias
        return y, jnp.maximum(y, 0).astype(jnp.bfloat16)

    x, w = whole(rng, 20, 520), whole(rng, 520, 22)
    narrow = (x[:, :50].astype(jnp.bfloat16), w[:50].astype(jnp.bfloat16))
    integers = ((x[:, :50] * 40).astype(np.int8), (w[:50] * 40).astype(np.int8))
    return each(
        [
            Case(layer, (x, w, whole(rng, 22))),
            Case(partial(jnp.dot, preferred_element_type=np.float32), narrow),
            Case(partial(jnp.dot, preferred_element_type=np.int32), integers),
        ]
    )


@suite.add
def padding_hides_no_infinity(rng: Random) -> Case:
    """A tile reads past the end of K, and must not multiply what it finds by zero."""
    x, w = whole(rng, 20, 13) + 5, whole(rng, 13, 20) + 5
    x[3, 12] = w[12, 4] = np.inf
    return Case(jnp.dot, (x, w))


@suite.add
def convolutions_in_any_layout(rng: Random) -> Case:
    def convolve(layout: str, x: Sequence[int], w: Sequence[int], **options: Tree) -> Case:
        defaults = {"window_strides": (1, 1), "padding": "SAME"}
        options = defaults | options | {"dimension_numbers": tuple(layout.split())}
        return Case(partial(lax.conv_general_dilated, **options), (whole(rng, *x), whole(rng, *w)))

    first, last = "NCHW OIHW NCHW", "NHWC HWIO NHWC"
    return each(
        [
            convolve(last, (2, 9, 10, 8), (3, 3, 8, 20), rhs_dilation=(2, 1)),
            convolve(first, (1, 3, 17, 16), (18, 3, 5, 5), window_strides=(2, 2)),
            convolve(last, (1, 8, 8, 6), (2, 2, 3, 16), feature_group_count=2),
            convolve(first, (2, 5, 7, 7), (5, 1, 3, 3), feature_group_count=5),
        ]
    )


# Sorts.


@suite.add
def stable_sorts(rng: Random) -> Case:
    def by_two_keys(x: jax.Array, y: jax.Array) -> Tree:
        return lax.sort((x, y, jnp.arange(x.size)), num_keys=2)

    argsort = partial(jnp.argsort, axis=0)
    flags = (whole(rng, 1100) > 0, whole(rng, 1100).astype(np.int8))
    shapes = [(5, 70), (100, 3), (2500, 2)]
    return each([*(Case(argsort, (whole(rng, *s),)) for s in shapes), Case(by_two_keys, flags)])


@suite.add
def records_too_wide_for_shared_memory(rng: Random) -> Case:
    def add(x: Tree, y: Tree) -> Tree:
        return jax.tree.map(lax.add, x, y)

    keys = [rng.integers(300, high=2) for _ in range(20)]
    columns, zeros = [whole(rng, 40, 12) for _ in range(10)], [np.float32(0)] * 10
    return each(
        [
            Case(partial(lax.sort, num_keys=len(keys)), (keys,)),
            Case(lambda x: lax.reduce(x, zeros, add, [0]), (columns,)),
        ]
    )


@suite.add
def top_k_of_long_and_short_lines(rng: Random) -> Case:
    sizes = [(9, 7, 1), (3, 100, 5), (2, 5000, 40), (1, 1025, 128)]
    lines = [(rng.integers(rows, n, high=n // 2).astype(np.float32), k) for rows, n, k in sizes]
    return each([Case(partial(lax.top_k, k=k), (x,)) for x, k in lines])


# Scatters.


def scatter_cases(rng: Random, count: int, places: int, columns: int) -> list[Case]:
    indices = rng.integers(count, low=-places - 2, high=places + 2)
    inputs = (whole(rng, places, columns), indices, whole(rng, count, columns))
    return [
        Case(lambda x, i, y: x.at[i].add(y, mode="drop"), inputs),
        Case(lambda x, i, y: x.at[i].set(y, mode="drop"), inputs),
    ]


@suite.add
def scatters_that_collide(rng: Random) -> Case:
    sizes = [(20, 5, 12), (200, 30, 3), (1500, 3, 4)]
    return each([*itertools.chain(*(scatter_cases(rng, *size) for size in sizes))])


@suite.add
def scatters_of_windows(rng: Random) -> Case:
    sliding = lax.ScatterDimensionNumbers((1, 2), (), (0,))
    windows = (whole(rng, 30, 6), rng.integers(25, 1, low=-2, high=31), whole(rng, 25, 4, 6))
    unique = (whole(rng, 90, 8), np.arange(80, dtype=np.int32)[::-1], whole(rng, 80, 8))
    return each(
        [
            Case(partial(lax.scatter_add, dimension_numbers=sliding), windows),
            Case(partial(lax.scatter_sub, dimension_numbers=sliding), windows),
            Case(lambda x, i, y: x.at[i].set(y, unique_indices=True), unique),
            Case(jax.vmap(partial(jnp.bincount, length=7)), (rng.integers(3, 50, high=7),)),
        ]
    )


@suite.add
def histogram_with_one_full_bin(rng: Random) -> Case:
    """More updates go to one place than lavapipe lets one thread loop over."""
    values = np.maximum(rng.integers(70000, low=-200, high=4), 0)
    count = partial(jnp.bincount, length=4)
    return each([Case(count, (values,)), Case(count, (values, whole(rng, 70000)))])


# Several launches.


@suite.add
def launches_hand_on_any_type(rng: Random) -> Case:
    """Partial sums, sorted runs and carries lie in memory between launches."""
    x, w = whole(rng, 6, 1100), whole(rng, 1100, 50)
    line = rng.normal(1500)
    line[[3, 700, 1400]] = np.nan, -0.0, np.inf
    pairs = (rng.integers(300, high=7).astype(np.uint8), rng.integers(300, high=3).astype(np.uint8))
    counts = (whole(rng, 5, 3).astype(np.float16), pairs, whole(rng, 300).astype(np.float16))
    return each(
        [
            Case(jnp.dot, ((x * 40).astype(np.int8), (w * 40).astype(np.int8))),
            Case(jnp.dot, (x.astype(np.float16), w.astype(np.float16))),
            Case(partial(lax.top_k, k=700), (line.astype(jnp.bfloat16),)),
            Case(lambda x, i, y: x.at[i].add(y, mode="drop"), counts),
        ]
    )
