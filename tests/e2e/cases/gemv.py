"""Products of a few rows with matrices that are large enough for the packed GEMV."""

from functools import partial
from typing import Any

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from tests.e2e.cases.case import Array, Case, Random, Suite, Tree
from tests.e2e.cases.kernels import each, whole

suite = Suite()
einsum = partial(jnp.einsum, preferred_element_type=np.float32)


def product(x: np.ndarray, dims: str, w: np.ndarray) -> Case:
    return Case(lambda x, w: einsum(f"mk,{dims}->mn", x, w.astype(x.dtype)), (x, w))


def drawn(rng: Random, m: int, dims: str, shape: tuple[int, int], dtype: Any) -> Case:
    x = whole(rng, m, shape[dims.index("k")]).astype(dtype)
    return product(x, dims, whole(rng, *shape).astype(dtype))


@suite.add
def gemv_in_both_layouts(rng: Random) -> Case:
    """K ends inside a tile and inside a chunk, and N inside a group's columns."""
    return each(
        [
            drawn(rng, 1, "nk", (37, 9000), jnp.bfloat16),
            drawn(rng, 3, "kn", (1301, 40), np.float16),
            drawn(rng, 4, "nk", (133, 68), np.float32),
            drawn(rng, 11, "nk", (35, 1400), np.float32),
            drawn(rng, 8, "kn", (150, 100), np.float32),
        ]
    )


@suite.add
def gemv_of_every_byte(rng: Random) -> Case:
    """A result has one term that is not zero. A column has all of a word's positions in turn."""

    def case(stored: Any, dtype: Any, dims: str) -> Case:
        codes = np.zeros((256, 4, 64), np.uint8)
        for position in range(4):
            codes[:, position, 20 + position] = np.arange(256)
        w = codes.reshape(1024, 64).view(stored)
        x = (2 * whole(rng, 1, 64) + 1).astype(dtype)
        return product(x, dims, w if dims == "nk" else w.reshape(256, 4, 64).T.reshape(64, -1))

    return each(
        [
            case(np.int8, jnp.bfloat16, "nk"),
            case(np.uint8, np.float32, "kn"),
            case(ml_dtypes.float8_e4m3fn, jnp.bfloat16, "nk"),
            case(ml_dtypes.float8_e5m2, np.float16, "nk"),
            case(ml_dtypes.float8_e4m3fnuz, np.float32, "kn"),
        ]
    )


@suite.add
def gemv_through_views(rng: Random) -> Case:
    def layer(x: Array, stack: Array, index: Array, bias: Array) -> Tree:
        return jnp.maximum(stack[index] @ x.T.reshape(-1) + bias, 0)

    def experts(x: Array, stack: Array, indices: Array) -> Tree:
        return einsum("k,enk->en", x, stack.at[indices].get(mode="clip"))

    def at_an_odd_address(x: Array, flat: Array) -> Tree:
        w = lax.optimization_barrier(flat[1:].reshape(64, 512))
        return einsum("k,nk->n", x, w.astype(x.dtype))

    stack, x = whole(rng, 3, 44, 256), whole(rng, 256)
    return each(
        [
            Case(layer, (whole(rng, 32, 8), stack, np.int32(2), whole(rng, 44))),
            Case(experts, (x, stack, np.array([2, 0], np.int32))),
            Case(at_an_odd_address, (whole(rng, 512), whole(rng, 32769).astype(np.int8))),
        ]
    )
