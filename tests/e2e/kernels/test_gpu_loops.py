"""Loops over narrow types, on Vulkan and on the CUDA test double."""

import re
import subprocess
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, export
from tests.e2e.kernels.test_cuda import extract_ptx
from tests.e2e.support.variants import extract

HALVES = [jnp.bfloat16, jnp.float16]


def every_value(dtype):
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    return np.arange(1 << 16).astype(bits).view(dtype).reshape(256, 256)


def move(x, rows, keep, xp):
    padded = xp.concatenate([x[rows], x[::-1], xp.ones((8, 256), x.dtype)])
    return x.T, padded, xp.where(keep, x, x[:1])


@pytest.mark.parametrize("dtype", [*HALVES, jnp.float8_e4m3fn])
def test_moves_keep_every_bit(each_gpu, rng, dtype):
    bits = f"u{np.dtype(dtype).itemsize}"

    def on_bits(x, rows, keep):
        # The barriers put the moves in dispatches of their own, and .npy has no f8.
        x = lax.optimization_barrier(lax.bitcast_convert_type(x, dtype))
        moved = lax.optimization_barrier(move(x, rows, keep, jnp))
        return [lax.bitcast_convert_type(y, bits) for y in moved]

    x, rows, keep = every_value(dtype), rng.integers(40, high=256), rng.normal(256, 256) > 0
    inputs = x.view(bits), rows, keep
    results = each_gpu.compile(export(on_bits, *inputs)).run(*inputs)
    for found, wanted in zip(results, move(x, rows, keep, np), strict=True):
        np.testing.assert_array_equal(found, wanted.view(bits))


@pytest.mark.parametrize("dtype", HALVES)
def test_exp_is_nearly_correctly_rounded_for_every_value(each_gpu, dtype):
    x = every_value(dtype)
    (found,) = each_gpu.compile(export(jnp.exp, x)).run(x)
    with np.errstate(all="ignore"):
        exact = np.exp(x.astype(np.float64))
        low, high = (np.float32(exact * (1 + side * 2.0**-15)).astype(dtype) for side in (-1, 1))
        is_flushed = (exact < np.finfo(np.float32).tiny) & (found == 0)
        is_right = (found == low) | (found == high) | is_flushed
        assert np.where(np.isnan(exact), np.isnan(found), is_right).all()


@pytest.mark.parametrize("seed", [None, 1, 2])
def test_transposes_of_any_shape_match_xla(each_gpu, rng, monkeypatch, seed):
    if seed:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))

    def function(a, b, c, d, e):
        turned = jnp.swapaxes(c, 1, 2)
        return a.T + b, turned * turned[::-1], d.T, -e

    shapes = (200, 168), (168, 200), (3, 108, 102), (260, 131), (24, 40)
    arguments = [rng.integers(*shape, high=9).astype(jnp.bfloat16) for shape in shapes]
    each_gpu.check(Case(function, tuple(arguments)))


def test_cuda_uses_its_own_instructions_for_bf16(weir):
    x = jax.ShapeDtypeStruct((1024, 1024), jnp.bfloat16)
    text = extract_ptx(weir.compile(export(jax.nn.silu, x), "--target=cuda")).read_text()
    assert text.count("ex2.approx.ftz.f32") == 8
    assert text.count("cvt.rn.bf16x2.f32") == 4
    assert re.search(r"ld\.global\S*\.v4\.b32", text)
    assert re.search(r"st\.global\S*\.v4\.b32", text)


@pytest.mark.parametrize("seed", [None, 1])
def test_booleans_need_no_narrow_storage(weir, rng, monkeypatch, seed):
    if seed:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))

    def function(odd, pairs, rows):
        odd = lax.optimization_barrier(~odd)
        return odd[1:] ^ odd[:-1], odd.T, ~pairs, odd.any(1), odd.at[rows].set(odd[:3])

    arguments = rng.normal(11, 301) > -2.5, rng.normal(3, 2) > 0, np.int32([7, 0, 4])
    module = replace(weir, target="vulkan").check(Case(function, arguments))
    assert not [name for name in module.requirements()["vulkan"] if "BitAccess" in name]


@pytest.mark.parametrize("dtype", [jnp.float8_e4m3fn, jnp.float8_e5m2])
def test_vulkan_decodes_every_f8_weight_without_subnormal_halves(weir, dtype):
    def function(x, codes):
        weights = lax.optimization_barrier(lax.bitcast_convert_type(codes, dtype))
        return x @ weights.astype(np.float32).T

    x, codes = np.ones((1, 256), np.float32), np.zeros((256, 256), np.uint8)
    np.fill_diagonal(codes, np.arange(256))
    module = replace(weir, target="vulkan").compile(export(function, x, codes))
    (found,) = module.run(x, codes)
    np.testing.assert_array_equal(found[0], codes.diagonal().copy().view(dtype).astype(np.float32))
    for file in extract(module):
        assert b"UnpackHalf2x16" not in subprocess.check_output(["spirv-dis", file])
