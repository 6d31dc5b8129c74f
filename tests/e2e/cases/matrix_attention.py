"""Attention in 16 bits, which reaches the tiles of tensor cores and of cooperative matrices."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.e2e.cases.case import Array, Case, Random, Suite
from tests.e2e.cases.kernels import each

suite = Suite()
Modify = Callable[..., Array]


def get_distances(scores: Array, start: Array | int) -> Array:
    """How far each key is behind each query, if the first query is at `start`."""
    return start + jnp.arange(scores.shape[-2])[:, None] - jnp.arange(scores.shape[-1])


def hide(scores: Array, start: Array, window: int = 1 << 20, fill: float = -2e38) -> Array:
    distances = get_distances(scores, start)
    return jnp.where((distances >= 0) & (distances < window), scores, fill)


def attention(
    rng: Random,
    rows: tuple[int, int, int],
    keys: int,
    widths: tuple[int, int],
    modify: Modify,
    *extras: Any,
    dtype: Any = np.float16,
    layout: str = "khd",
) -> Case:
    """`rows` is [heads, group, queries]. As in JAX's own attention, the scores are f32."""

    def function(q: Array, k: Array, v: Array, *extras: Array) -> Array:
        scores = jnp.einsum(f"hgqd,{layout}->hgqk", q, k, preferred_element_type=np.float32)
        weights = jax.nn.softmax(modify(scores * widths[0] ** -0.5, *extras))
        return jnp.einsum(f"hgqk,{layout}->hgqd", weights.astype(v.dtype), v)

    k, v = (
        rng.normal(*({"h": rows[0], "k": keys, "d": width}[axis] for axis in layout)).astype(dtype)
        for width in widths
    )
    return Case(function, (rng.normal(*rows, widths[0]).astype(dtype), k, v, *extras))


def together(cases: Sequence[Case], dtype: Any = np.float16) -> Case:
    """The weights and the result are each rounded once, and so are XLA's."""
    epsilon = 2.0**-10 if dtype == np.float16 else 2.0**-7
    return replace(each(cases), rtol=2 * epsilon, atol=epsilon)


@suite.add
def matrix_attention_under_masks(rng: Random) -> Case:
    """The first rows of the second case see nothing, and so weigh all keys alike."""

    def slide(scores: Array, start: Array) -> Array:
        return hide(scores, start, window=250)

    def cap(scores: Array, bias: Array, visible: Array) -> Array:
        capped = jnp.where(visible, 5 * jnp.tanh(scores / 5) + bias, -1e9)
        return capped + jnp.where(get_distances(scores, 150) >= 0, 0, -jnp.inf)

    extras = rng.normal(2, 1, 1, 200), rng.uniform(37, 200) > 0.3
    return together(
        [
            attention(rng, (1, 2, 45), 331, (80, 96), slide, np.int32(280)),
            attention(rng, (1, 1, 140), 150, (24, 16), hide, np.int32(-3)),
            attention(rng, (2, 1, 37), 200, (13, 7), cap, *extras, layout="hdk"),
        ]
    )


@suite.add
def matrix_attention_in_bfloat16(rng: Random) -> Case:
    """Prefill, decode with split keys, and the widest heads."""
    bf16 = jnp.bfloat16
    cases = [
        attention(rng, (1, 4, 17), 192, (128, 128), hide, np.int32(170), dtype=bf16),
        attention(rng, (2, 4, 1), 600, (64, 64), hide, np.int32(333), dtype=bf16),
        attention(rng, (1, 1, 40), 40, (256, 272), lambda scores: scores, dtype=bf16),
    ]
    return together(cases, bf16)


@suite.add
def matrix_attention_with_other_weights(rng: Random) -> Case:
    """A cold softmax with a sink over a cache of bytes, and linear weights."""

    def with_sink(q: Array, k: Array, v: Array) -> Array:
        k, v = k.astype(q.dtype), v.astype(q.dtype)
        scores = jnp.matmul(q, k.T, preferred_element_type=np.float32) / 64
        powers = jnp.exp2((scores - scores.max(-1, keepdims=True)) * 3)
        return (powers / (powers.sum(-1, keepdims=True) + 0.5)).astype(q.dtype) @ v / 8

    def linear(q: Array, k: Array, v: Array) -> Array:
        weights = jnp.tril(jnp.matmul(q, k.T, preferred_element_type=np.float32) / 4, 100)
        return (weights / jnp.abs(weights).sum(-1, keepdims=True)).astype(q.dtype) @ v

    q, k, v = (rng.normal(rows, 32).astype(jnp.bfloat16) for rows in (33, 192, 192))
    codes = rng.integers(2, 192, 32, low=-16, high=16).astype(np.int8)
    return together([Case(with_sink, (q, *codes)), Case(linear, (q, k, v))], jnp.bfloat16)
