"""The ways in which programs spell quantized weights.

Each gives a function from its parameters to a matrix of `k` rows and `n` columns, and those
parameters. `k` is a multiple of `group`, and `group` of 8.
"""

from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import ml_dtypes
import numpy as np
from jax import lax

from tests.e2e.cases.case import Array, Params, Random

Spelling: TypeAlias = tuple[Callable[[Params], Array], Params]
SPELLINGS: dict[str, Callable[[Random, int, int, int], Spelling]] = {}
F32 = jnp.float32


def spelling(build: Callable[[Random, int, int, int], Spelling]) -> Callable[..., Spelling]:
    SPELLINGS[build.__name__] = build
    return build


def draw_codes(rng: Random, *shape: int, dtype: type = np.uint8) -> np.ndarray:
    """Any bits at all."""
    return rng.integers(*shape, low=-(2**31), high=2**31 - 1).astype(dtype)


def draw_scales(rng: Random, *shape: int, dtype: type = np.float16) -> np.ndarray:
    return rng.uniform(*shape, low=-0.01, high=0.02).astype(dtype)


def unpack(packed: Array) -> Array:
    """The nibbles of each byte along the last axis, low one first."""
    return jnp.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)


def scale_groups(codes: Array, scales: Array) -> Array:
    groups = codes.reshape(*scales.shape, codes.shape[-1] // scales.shape[-1])
    return (groups * scales[..., None].astype(F32)).reshape(codes.shape)


@spelling
def per_tensor(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: (p["q"].astype(F32) - p["z"]) * p["s"], {
        "q": draw_codes(rng, k, n),
        "z": np.array(117, np.uint8),
        "s": np.array(0.01, np.float32),
    }


@spelling
def per_channel(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: p["q"].astype(F32) * p["s"], {
        "q": draw_codes(rng, k, n, dtype=np.int8),
        "s": draw_scales(rng, n, dtype=np.float32),
    }


@spelling
def no_scale(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: p["q"].T.astype(F32), {"q": draw_codes(rng, n, k, dtype=np.int8)}


@spelling
def divided_with_integer_zeros(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: ((p["q"].astype(np.int32) - p["z"]).astype(F32) / p["s"]).T, {
        "q": draw_codes(rng, n, k, dtype=np.int8),
        "z": draw_codes(rng, n, 1, dtype=np.int8),
        "s": rng.uniform(n, 1, low=50, high=99),
    }


@spelling
def repeated_scales(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: p["q"] * jnp.repeat(p["s"].astype(F32), group, 0), {
        "q": draw_codes(rng, k, n, dtype=np.int8),
        "s": draw_scales(rng, k // group, n),
    }


@spelling
def looked_up_scales(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: p["q"].astype(F32) * p["s"][jnp.arange(k) // group], {
        "q": draw_codes(rng, k, n, dtype=np.int8),
        "s": draw_scales(rng, k // group, n),
    }


@spelling
def stacked_nibbles(rng: Random, k: int, n: int, group: int) -> Spelling:
    return lambda p: scale_groups(unpack(p["q"]).astype(F32) - 8, p["s"]).T, {
        "q": draw_codes(rng, n, k // 2),
        "s": draw_scales(rng, n, k // group),
    }


@spelling
def nibbles_stacked_as_floats(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        halves = [half.astype(F32) - 8 for half in (p["q"] // 16, p["q"] % 16)]
        return jnp.stack(halves, 1).reshape(k, n) * p["s"]

    return matrix, {"q": draw_codes(rng, k // 2, n), "s": draw_scales(rng, n)}


@spelling
def concatenated_nibbles_with_offsets(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        codes = jnp.concatenate([p["q"] & 15, p["q"] >> 4], -1)
        return (codes.astype(F32) * p["s"] - p["m"]).reshape(n, k).T

    return matrix, {
        "q": draw_codes(rng, n, k // group, group // 2),
        "s": draw_scales(rng, n, k // group, 1),
        "m": draw_scales(rng, n, k // group, 1),
    }


@spelling
def halves_scaled_on_their_own(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        wide = p["q"].astype(np.int32)
        halves = [(half.astype(F32) - 8) * p["s"] for half in (wide % 16, wide // 16)]
        return jnp.concatenate(halves, -1).reshape(n, k).T

    return matrix, {
        "q": draw_codes(rng, n, k // group, group // 2),
        "s": draw_scales(rng, n, k // group, 1),
    }


@spelling
def two_bits_set_into_zeros(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        codes = jnp.zeros((k, n), np.uint8)
        for i in range(4):
            codes = codes.at[i::4].set(p["q"] >> 2 * i & 3)
        return (codes.astype(F32) - 1.5) * p["s"]

    return matrix, {"q": draw_codes(rng, k // 4, n), "s": draw_scales(rng, n)}


@spelling
def signed_nibbles_by_shifts(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        codes = jnp.stack([(p["q"] << 4) >> 4, p["q"] >> 4], -1).reshape(n, k)
        return scale_groups(codes, p["s"]).T

    return matrix, {
        "q": draw_codes(rng, n, k // 2, dtype=np.int8),
        "s": draw_scales(rng, n, k // group),
    }


@spelling
def signed_nibbles_by_select(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        codes = unpack(p["q"]).astype(np.int8)
        return scale_groups(jnp.where(codes > 7, codes - 16, codes), p["s"]).T

    return matrix, {"q": draw_codes(rng, n, k // 2), "s": draw_scales(rng, n, k // group)}


@spelling
def words_with_packed_zeros(rng: Random, k: int, n: int, group: int) -> Spelling:
    """As GPTQ stores them."""

    def matrix(p: Params) -> Array:
        shifts = jnp.arange(0, 32, 4)
        codes = (p["q"][:, None] >> shifts[:, None] & 15).reshape(-1, group, n)
        zeros = (p["z"][..., None] >> shifts & 15).reshape(k // group, 1, -1)[..., :n] + 1
        return ((codes - zeros) * p["s"][:, None].astype(F32)).reshape(k, n)

    return matrix, {
        "q": draw_codes(rng, k // 8, n, dtype=np.int32),
        "z": draw_codes(rng, k // group, -(-n // 8), dtype=np.int32),
        "s": draw_scales(rng, k // group, n),
    }


@spelling
def words_along_columns_with_float_zeros(rng: Random, k: int, n: int, group: int) -> Spelling:
    """In AWQ's order."""

    def matrix(p: Params) -> Array:
        shifts = 4 * np.array([0, 4, 1, 5, 2, 6, 3, 7], np.int32)
        codes = (p["q"][..., None] >> shifts & 15).reshape(k, -1)[:, :n].astype(F32)
        return (codes - jnp.repeat(p["z"], group, 0)) * jnp.repeat(p["s"], group, 0)

    return matrix, {
        "q": draw_codes(rng, k, -(-n // 8), dtype=np.int32),
        "z": rng.uniform(k // group, n, high=15).astype(np.float16),
        "s": draw_scales(rng, k // group, n),
    }


@spelling
def bitcast_to_int4(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        codes = lax.bitcast_convert_type(p["q"], jnp.int4).reshape(n, k)
        return scale_groups(codes.astype(F32), p["s"]).T

    return matrix, {"q": draw_codes(rng, n, k // 2), "s": draw_scales(rng, n, k // group)}


@spelling
def constant_uint4(rng: Random, k: int, n: int, group: int) -> Spelling:
    codes = rng.integers(k, n, high=16).astype(jnp.uint4)
    return lambda p: jnp.asarray(codes).astype(F32) * p["s"], {"s": draw_scales(rng, n)}


@spelling
def f8_in_square_blocks(rng: Random, k: int, n: int, group: int) -> Spelling:
    def matrix(p: Params) -> Array:
        return p["q"].astype(F32) * jnp.repeat(jnp.repeat(p["s"], group, 0), group, 1)[:, :n]

    return matrix, {
        "q": rng.normal(k, n, scale=30).astype(ml_dtypes.float8_e4m3fn),
        "s": draw_scales(rng, k // group, -(-n // group), dtype=np.float32),
    }


@spelling
def f4_with_powers_of_two(rng: Random, k: int, n: int, group: int) -> Spelling:
    """MXFP4."""

    def matrix(p: Params) -> Array:
        codes = lax.bitcast_convert_type(p["q"], jnp.float4_e2m1fn).reshape(n, k)
        scales = lax.bitcast_convert_type(p["s"], jnp.float8_e8m0fnu)
        return scale_groups(codes.astype(F32), scales).T

    return matrix, {
        "q": draw_codes(rng, n, k // 2),
        "s": rng.integers(n, k // group, low=120, high=126).astype(np.uint8),
    }
