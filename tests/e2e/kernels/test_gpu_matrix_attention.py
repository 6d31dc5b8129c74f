"""Attention in 16 bits on the CUDA test double's tensor cores, and on lavapipe's matrices."""

import re
from dataclasses import replace
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import export
from tests.e2e.cases.matrix_attention import attention, hide, suite, together
from tests.e2e.kernels.test_cuda import assert_assembles_without_spills, needs_ptxas
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.variants import check_variant


@cache
def exported(name):
    return suite.build(name).export()


def list_configs(weir, text, *flags):
    program = weir.compile(text, *flags, "--emit", "configure").path.read_text()
    return re.findall(r"dispatch attention.*config\((.*?>)\)", program)


@pytest.fixture
def cuda(weir, cuda_double):
    return replace(weir, target="cuda")


@pytest.mark.parametrize("name", suite)
def test_tensor_cores_match_xla(cuda, name):
    cuda.check(exported(name))


def test_any_tiles_match_xla(cuda, monkeypatch):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", "3")
    cuda.check(exported("matrix_attention_under_masks"))


@pytest.mark.parametrize(("dtype", "stress"), [(np.float16, None), (jnp.bfloat16, "3")])
def test_cooperative_matrices_match_xla(weir, monkeypatch, rng, dtype, stress):
    """The heads are narrow, as lavapipe takes long to compile each product of fragments."""
    if stress:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", stress)
    case = attention(rng, (1, 2, 25), 70, (12, 16), hide, np.int32(45), dtype=dtype)
    check_variant(weir, monkeypatch, together([case], dtype), "matrices")


def test_the_variant_for_intel_matches_xla(weir, monkeypatch, rng):
    cases = [
        attention(rng, (1, 2, 29), 150, (20, 136), hide, np.int32(100)),
        attention(rng, (1, 7, 1), 150, (8, 16), hide, np.int32(140)),
    ]
    check_variant(weir, monkeypatch, together(cases), "intel")


def test_every_case_reaches_tensor_cores(weir):
    for name in suite:
        configs = list_configs(weir, exported(name).text, "--target=cuda")
        assert len(configs) == len(exported(name).expected)
        assert all("warp_tile" in config for config in configs)


def test_weights_that_the_program_does_not_round_stay_in_f32(weir):
    def function(q, k, v):
        weights = jax.nn.softmax(jnp.matmul(q, k.T, preferred_element_type=np.float32))
        return weights @ v, jax.nn.softmax(np.float32(2) * q @ k.T.astype(np.float32)) @ v

    x = jax.ShapeDtypeStruct((64, 64), np.float16)
    configs = list_configs(weir, export(function, x, x, x), "--target=cuda")
    assert len(configs) == 2
    assert not any("warp_tile" in config for config in configs)


def test_extreme_scores_and_values_count_as_in_xla(cuda, rng):
    """Huge scores of each sign, a NaN in a key, and an infinity in a hidden value."""
    modify = partial(hide, start=150, fill=-np.inf)
    case = attention(rng, (4, 1, 64), 256, (16, 16), lambda s: modify(s * 3e4), layout="hkd")
    q, k, v = case.inputs
    q[0], k[0] = np.abs(q[0]) * 100, np.abs(k[0]) * -100
    q[1], k[1] = q[1] * 100, k[1] * 100
    k[2, 160, 3], v[3, 255, 5] = np.nan, np.inf
    cuda.check(together([case]))


def test_rows_that_are_masked_whole_before_the_scale(cuda, rng):
    """The loop over whole blocks and the loop over the last keys must agree on the filler."""
    visible = rng.uniform(40, 200) > 0.3
    visible[3], visible[5, :192] = False, False

    def build(fill, scale):
        def modify(scores, visible):
            return scale(jnp.where(visible, scores, fill))

        return attention(rng, (1, 1, 40), 200, (16, 16), modify, visible)

    cases = [
        build(np.finfo(np.float32).min, lambda scores: scores / 4),
        build(-1e9, lambda scores: scores / 128**0.5),
        build(-2e38, lambda scores: scores * 3),
        build(-np.inf, lambda scores: scores / 4),
    ]
    cuda.check(together(cases))


def test_varying_sizes(cuda):
    def build(rng, queries, keys):
        def modify(scores):
            return hide(scores, scores.shape[-1] - 30)

        return together([attention(rng, (2, 3, queries), keys, (16, 24), modify)])

    case = export_case(build, {"queries": (1, 25, 7), "keys": (1, 300, 201)})
    case.check(cuda)


@needs_ptxas
@pytest.mark.parametrize(("width", "arch"), [(64, "sm_90"), (128, "sm_80"), (256, "sm_80")])
def test_prefill_assembles_without_spills(weir, width, arch):
    q, k = (jax.ShapeDtypeStruct((1, 2048, heads, width), jnp.bfloat16) for heads in (32, 8))
    text = export(partial(jax.nn.dot_product_attention, is_causal=True), q, k, k)
    assert_assembles_without_spills(weir.compile(text, "--target=cuda"), arch)
