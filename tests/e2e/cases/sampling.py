"""Sorts, scatters, running sums and long rows, as a sampler and a cache use them on a GPU."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.e2e.cases.case import Case, Random, Suite, Tree
from tests.e2e.cases.kernels import each, whole

suite = Suite()


def with_special_values(rng: Random, *shape: int) -> np.ndarray:
    """Many ties, and NaN, infinities and zeros of both signs."""
    values = rng.integers(*shape, low=-40, high=40).astype(np.float32)
    special = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0], np.float32)
    values.flat[rng.integers(15, high=values.size)] = np.tile(special, 3)
    return values


def top_p(logits: jax.Array, noise: jax.Array) -> jax.Array:
    ordered = -jnp.sort(-logits, -1)
    mass = jnp.cumsum(jax.nn.softmax(ordered), -1)
    least = jnp.min(jnp.where(mass < 0.9, ordered, jnp.inf), -1, keepdims=True)
    return jnp.argmax(jnp.where(logits >= least, logits, -jnp.inf) + noise, -1)


def write_cache(cache: jax.Array, positions: jax.Array, new: jax.Array) -> jax.Array:
    return cache.at[jnp.arange(len(cache)), positions].set(new)


@suite.add
def ties_and_nan_in_long_lines(rng: Random) -> Case:
    line = with_special_values(rng, 9001)
    return each(
        [
            Case(partial(lax.top_k, k=50), (line,)),
            Case(partial(lax.top_k, k=1100), (line,)),
            Case(jnp.argsort, (with_special_values(rng, 2, 4500),)),
        ]
    )


@suite.add
def short_lines_and_rows(rng: Random) -> Case:
    """Under stress these are cut as long ones are."""
    x = whole(rng, 3, 301)
    return each(
        [
            Case(partial(lax.top_k, k=9), (with_special_values(rng, 2, 333),)),
            Case(lambda x: jnp.argsort(x.astype(jnp.int32)), (x,)),
            Case(lambda x: (x - x.max(-1, keepdims=True), x.sum(-1), x.argmin(-1)), (x,)),
            Case(partial(lax.cumsum, axis=1, reverse=True), (x,)),
        ]
    )


@suite.add
def scatters_by_atomics(rng: Random) -> Case:
    def apply(places: int, count: int, columns: tuple[int, ...], dtype: type, how: str) -> Case:
        inputs = (
            rng.integers(places, *columns, low=-9, high=9).astype(dtype),
            rng.integers(count, low=-places - 3, high=places + 3),
            rng.integers(count, *columns, low=-(2**31), high=2**31).astype(dtype),
        )
        return Case(lambda x, i, y: getattr(x.at[i], how)(y, mode="drop"), inputs)

    return each(
        [
            apply(7, 5000, (), np.int32, "add"),
            apply(7, 301, (3,), np.int32, "min"),
            apply(7, 300, (), np.uint32, "max"),
            apply(90, 200, (), np.uint32, "min"),
            apply(90, 20, (5,), np.int32, "max"),
        ]
    )


@suite.add
def few_rows_overwrite(rng: Random) -> Case:
    cache, new = whole(rng, 40, 5, 12), whole(rng, 40, 12)
    places = rng.integers(40, low=-7, high=7)
    return each(
        [
            Case(write_cache, (cache, places, new)),
            # These count up along only one of two dimensions, and so collide.
            Case(
                lambda x, i, y: x.at[jnp.arange(4)[:, None], i].add(y),
                (cache, places.reshape(4, 10), new.reshape(4, 10, 12)),
            ),
            Case(lambda x, i, y: x.at[i].set(y, mode="drop"), (cache[0], places, new)),
        ]
    )


@suite.add
def running_results(rng: Random) -> Case:
    return each(
        [
            Case(lambda x: jnp.cumsum(x * 2, 1) + x, (whole(rng, 2, 4800),)),
            Case(partial(lax.cumsum, reverse=True), (rng.integers(4099, low=-9, high=9),)),
            Case(partial(lax.cummax, axis=1), (whole(rng, 7, 50).astype(jnp.bfloat16),)),
            Case(lambda x: jnp.cumsum(x.astype(jnp.int32), 1).max(1), (whole(rng, 3, 640),)),
        ]
    )


@suite.add
def rows_of_a_vocabulary(rng: Random) -> Case:
    def statistics(x: jax.Array) -> Tree:
        return jax.nn.log_softmax(x), jax.nn.logsumexp(x, -1)

    tied = with_special_values(rng, 2, 16390)
    cases = [
        Case(statistics, (rng.normal(2, 16411, scale=3),)),
        Case(partial(jnp.argmax, axis=-1), (tied,)),
        Case(jax.nn.softmax, (rng.normal(1, 33024, scale=3),)),
    ]
    return replace(each(cases), rtol=1e-5, atol=1e-9)


@suite.add
def rows_in_registers(rng: Random) -> Case:
    def centre(x: jax.Array, y: jax.Array) -> Tree:
        total = x + y
        return total, total - total.max(-1, keepdims=True), total.astype(jnp.float32).sum(-1)

    def case(dtype: type, *shape: int) -> Case:
        return Case(centre, (whole(rng, *shape).astype(dtype), whole(rng, shape[-1]).astype(dtype)))

    return each([case(jnp.bfloat16, 1, 4096), case(np.float16, 5, 1000), case(np.float32, 3, 777)])
