"""Products that reach each tile, layout, staging copy and type of factor of the tensor cores."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.typing import DTypeLike

from tests.e2e.cases.case import Array, Case, Random, Suite, Tree
from tests.e2e.cases.kernels import each, whole

suite = Suite()  # Of f16 or bf16.
of_bytes = Suite()


def product(
    rng: Random, dtype: DTypeLike, equation: str, left: Sequence[int], right: Sequence[int]
) -> Case:
    operands = (whole(rng, *left).astype(dtype), whole(rng, *right).astype(dtype))
    return Case(partial(jnp.einsum, equation, preferred_element_type=np.float32), operands)


@suite.add
def layouts(rng: Random, dtype: DTypeLike = jnp.bfloat16) -> Case:
    """Rows that allow copies of 16, 8, 4 and 2 bytes, along K and across it."""
    case = partial(product, rng, dtype)
    return each(
        [
            case("mk,kn->mn", (40, 136), (136, 72)),
            case("km,nk->mn", (44, 20), (70, 44)),
            case("mk,nk->nm", (33, 70), (19, 70)),
            case("km,kn->mn", (35, 67), (35, 13)),
            case("bmhk,bnhk->bhmn", (2, 20, 3, 16), (2, 24, 3, 16)),
            case("mk,kn->mn", (9, 1000), (1000, 56)),  # Split-K.
        ]
    )


@suite.add
def large_tiles(rng: Random, dtype: DTypeLike = jnp.bfloat16) -> Case:
    """The large tiles are chosen only for a product that has about a hundred of them."""
    case = partial(product, rng, dtype, "mk,kn->mn")
    sizes = [(1100, 40, 1496), (760, 8, 1096), (500, 8, 760)]
    return each([case((m, k), (k, n)) for m, k, n in sizes])


@suite.add
def fused_neighbours(rng: Random, dtype: DTypeLike = jnp.bfloat16) -> Case:
    def layer(x: Array, w: Array, bias: Array) -> Tree:
        return jnp.maximum(x.astype(dtype) @ w + bias, 0)

    def sliced(x: Array, stack: Array, index: Array) -> Tree:
        return x.ravel()[1:-47].reshape(19, 48) @ stack[index]

    x, w = whole(rng, 20, 48), whole(rng, 3, 48, 24).astype(dtype)
    # A tile reaches past the end of K, and must not multiply what it finds there by zero.
    infinite = (x[:, :40].astype(dtype) + 5, w[0, :40] + 5)
    infinite[0][3, 39] = infinite[1][39, 4] = np.inf
    return each(
        [
            Case(layer, (x, w[0], w[1, 0])),
            Case(sliced, (x.astype(dtype), w, np.int32(2))),
            Case(partial(jnp.dot, preferred_element_type=np.float32), infinite),
        ]
    )


@suite.add
def convolutions(rng: Random, dtype: DTypeLike = jnp.bfloat16) -> Case:
    def convolve(layout: str, x: Sequence[int], w: Sequence[int], stride: int) -> Case:
        function = partial(
            lax.conv_general_dilated,
            window_strides=(stride, stride),
            padding="SAME",
            dimension_numbers=layout.split(),
            preferred_element_type=np.float32,
        )
        operands = (whole(rng, *x).astype(dtype), whole(rng, *w).astype(dtype))
        return Case(lambda x, w: function(x, w), operands)

    return each(
        [
            convolve("NHWC HWIO NHWC", (2, 9, 10, 8), (3, 3, 8, 24), 1),
            convolve("NCHW OIHW NCHW", (1, 3, 16, 16), (18, 3, 5, 5), 2),
        ]
    )


def draw_bytes(rng: Random, dtype: DTypeLike, *shape: int) -> np.ndarray:
    return rng.integers(*shape, high=256).astype(np.uint8).view(dtype)


@of_bytes.add
def integer_factors(rng: Random) -> Case:
    """Both signs, in rows that allow copies of 16, 8, 4 and 1 bytes, along K and across it."""
    s8, u8 = partial(draw_bytes, rng, np.int8), partial(draw_bytes, rng, np.uint8)

    def case(equation: str, left: Array, right: Array) -> Case:
        def multiply(x: Array, y: Array) -> Array:
            return jnp.einsum(equation, x.astype(np.int32), y.astype(np.int32))

        return Case(multiply, (left, right))

    def convolve(x: Array, w: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=layout, preferred_element_type=np.int32
        )

    return each(
        [
            case("mk,nk->mn", s8(40, 144), u8(72, 144)),
            case("km,kn->mn", u8(72, 48), s8(72, 40)),
            case("km,nk->mn", u8(67, 35), u8(20, 67)),
            Case(lambda x, y: (x >> 1) @ y, (s8(9, 1000), s8(1000, 48))),  # Wraps, with split-K.
            Case(convolve, (s8(1, 9, 10, 16), s8(3, 3, 16, 24))),
        ]
    )


@of_bytes.add
def widened_factors(rng: Random) -> Case:
    """Every number of each type, NaN and infinities included, alone in a row of its own."""
    multiply = partial(jnp.dot, preferred_element_type=np.float32)
    codes = np.zeros((256, 32), np.uint8)
    codes[np.arange(256), np.arange(256) % 32] = np.arange(256)

    def case(dtype: DTypeLike, other: DTypeLike) -> Case:
        return Case(
            lambda x, y: multiply(x.astype(np.float32), y.astype(np.float32)),
            (codes.view(dtype), whole(rng, 32, 16).astype(other)),
        )

    e4m3, e5m2 = jnp.float8_e4m3fn, jnp.float8_e5m2
    x, y = whole(rng, 40, 76).astype(e4m3), whole(rng, 76, 19).astype(e4m3)
    return each(
        [
            case(e4m3, e5m2),
            case(e5m2, jnp.bfloat16),
            case(jnp.float8_e4m3fnuz, np.int8),
            case(np.int8, jnp.bfloat16),
            case(np.uint8, np.float16),
            Case(multiply, (x, y)),
        ]
    )
