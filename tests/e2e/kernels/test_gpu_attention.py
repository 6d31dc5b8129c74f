"""Attention's tiles on Vulkan and on the CUDA test double. test_attention.py has its masks."""

import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import pytest

from tests.e2e.cases.attention_tiles import attend, suite
from tests.e2e.cases.case import export
from tests.e2e.kernels.test_cuda import assert_assembles_without_spills, needs_ptxas

LAVAPIPE_ITERATIONS = 65535


@cache
def exported(name):
    return suite.build(name).export()


@pytest.mark.parametrize("name", suite)
def test_tiles_match_xla(each_gpu, name):
    each_gpu.check(exported(name))


@pytest.mark.parametrize("name", suite)
def test_any_configuration_matches_xla(each_gpu, monkeypatch, name):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", {"vulkan": "1", "cuda": "2"}[each_gpu.target])
    each_gpu.check(exported(name))


def export_long(queries, group=4, keys=8192):
    """Gives the text, and the bytes of the operands and the result."""
    q = jax.ShapeDtypeStruct((2, group, queries, 128), jnp.bfloat16)
    k = jax.ShapeDtypeStruct((2, keys, 128), jnp.bfloat16)
    mask = jax.ShapeDtypeStruct((queries, keys), bool)
    text = export(partial(attend, layouts=("hkd", "hkd")), q, k, k, mask)
    return text, 2 * 2 * (q.size + k.size)


@pytest.mark.parametrize("queries", [1, 40, 8192])
def test_8192_tokens_take_little_memory_and_fit_lavapipes_loops(weir, queries):
    text, operand_bytes = export_long(queries)
    module = weir.compile(text, "--target=vulkan,cuda")
    assert module.plan()["temporary_bytes"][0] <= operand_bytes / 2
    requirements = " ".join(module.requirements()["vulkan"])
    assert int(re.search(r"maxLoopIterations>=(\d+)", requirements)[1]) <= LAVAPIPE_ITERATIONS
    assert int(re.search(r"SharedMemorySize>=(\d+)", requirements)[1]) <= 32768


@needs_ptxas
@pytest.mark.parametrize("queries", [1, 512])
def test_kernels_assemble_without_spills(weir, queries):
    text, _ = export_long(queries, group=8)
    assert_assembles_without_spills(weir.compile(text, "--target=cuda"), "sm_80")
