"""Attention that reaches each of the GPU's tiles, in each layout and at its edges."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from tests.e2e.cases.case import Array, Case, Random, Suite
from tests.e2e.cases.kernels import each

suite = Suite()


def attend(q: Array, k: Array, v: Array, visible: Array, layouts: Sequence[str]) -> Array:
    """Queries are [heads, group, queries, width]. `layouts` has the keys' and the values' axes."""
    scores = jnp.einsum(f"hgqd,{layouts[0]}->hgqk", q, k.astype(q.dtype)) * q.shape[-1] ** -0.5
    weights = jax.nn.softmax(jnp.where(visible, scores, jnp.finfo(q.dtype).min))
    return jnp.einsum(f"hgqk,{layouts[1]}->hgqd", weights, v.astype(q.dtype))


def windowed(
    rng: Random,
    rows: tuple[int, int, int],
    keys: int,
    widths: tuple[int, int],
    dtype: Any = np.float32,
    layouts: Sequence[str] = ("hkd", "hkd"),
) -> Case:
    """The queries end at a position known at run time, and each sees half of the keys."""

    def function(q: Array, k: Array, v: Array, start: Array) -> Array:
        distances = start + jnp.arange(rows[2])[:, None] - jnp.arange(keys)
        return attend(q, k, v, (distances >= 0) & (distances < keys // 2), layouts)

    k, v = (
        rng.normal(*({"h": rows[0], "k": keys, "d": width}[axis] for axis in layout)).astype(dtype)
        for layout, width in zip(layouts, widths, strict=True)
    )
    return Case(function, (rng.normal(*rows, widths[0]), k, v, np.int32(keys - rows[2] - 3)))


def together(*cases: Case) -> Case:
    return replace(each(cases), rtol=1e-5, atol=1e-5)


@suite.add
def attention_of_many_rows(rng: Random) -> Case:
    return together(
        windowed(rng, (1, 2, 61), 203, (128, 128), jnp.bfloat16),
        windowed(rng, (2, 1, 29), 70, (13, 7), layouts=("hdk", "hdk")),
        windowed(rng, (1, 1, 45), 64, (40, 300), np.float16, ("khd", "khd")),
    )


@suite.add
def attention_of_few_rows(rng: Random) -> Case:
    return together(
        windowed(rng, (2, 4, 1), 1000, (128, 128), jnp.bfloat16),
        windowed(rng, (1, 7, 2), 131, (19, 5), np.float16, ("hdk", "hdk")),
        windowed(rng, (3, 1, 1), 700, (80, 512), np.int8, ("khd", "khd")),
    )
