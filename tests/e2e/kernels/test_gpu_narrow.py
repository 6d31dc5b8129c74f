"""Narrow products on Vulkan, under the validation layer, and on the CUDA test double."""

import re
from dataclasses import replace
from functools import cache

import jax.numpy as jnp
import numpy as np
import pytest

from tests.e2e.cases.case import Case, Random
from tests.e2e.cases.narrow_products import draw, export_narrow, suite
from tests.e2e.kernels.test_cuda import assert_assembles_without_spills, extract_ptx, needs_ptxas
from tests.e2e.support.tools import assert_close


@cache
def exported(name):
    return suite[name](Random())


@pytest.mark.parametrize("name", [name for name in suite if name != "narrow_gemm_bf16"])
def test_products_match_xla(each_gpu, name):
    each_gpu.check(exported(name))


def test_products_on_tensor_cores_match_xla(weir, cuda_double):
    module = replace(weir, target="cuda").check(exported("narrow_gemm_bf16"))
    assert "mma.sync" in extract_ptx(module).read_text()


@pytest.mark.parametrize(("name", "seed"), [("narrow_gemv", 14), ("narrow_gemm_bf16", 15)])
def test_any_configuration_matches_xla(each_gpu, monkeypatch, name, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    each_gpu.check(exported(name))


def test_cuda_rounds_activations_in_blocks_and_keeps_nan(weir, cuda_double, rng):
    x, w = rng.normal(2, 256), draw(rng, (256, 12), "ui4", 0, (32, 1), rounds=True)
    x[1, 77] = np.nan
    case = export_narrow(Case(jnp.dot, (x, w)))
    blocks = x.reshape(2, -1, 32)
    steps = np.abs(blocks).max(-1, keepdims=True) / 127
    rounded = (np.round(blocks / steps) * steps).reshape(x.shape)
    module = replace(weir, target="cuda").compile(case.text)
    assert_close(module.run(*case.inputs), [rounded @ w.values], atol=1e-4)


@needs_ptxas
@pytest.mark.parametrize(("rows", "dtype"), [(1, np.float32), (128, jnp.bfloat16)])
def test_words_are_loaded_in_vectors_and_never_expanded(weir, rng, rows, dtype):
    w = draw(rng, (256, 1024), "ui4", 1, (1, 32), dtype, rounds=True)
    case = export_narrow(Case(lambda x, w: x @ w.T, (np.zeros((rows, 1024), dtype), w)))
    module = weir.compile(case.text, "--target=cuda")
    text = extract_ptx(module).read_text()
    assert ("dp4a" if rows == 1 else "mma.sync") in text
    assert re.search(r"ld\.global\.nc\.v4\.b32", text)
    assert_assembles_without_spills(module, "sm_80")
