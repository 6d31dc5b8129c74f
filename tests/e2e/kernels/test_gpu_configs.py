"""A GPU emitter must write any valid configuration, and not only the one that is cheapest."""

from dataclasses import replace
from functools import cache, partial

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, Random, export
from tests.e2e.cases.kernels import each, whole
from tests.e2e.cases.tensor_cores import product
from tests.e2e.support.tools import assert_close

SEEDS = range(14, 18)  # With and without split-K, each with and without swapped operands.


@cache
def exported():
    rng = Random(0)
    layer = (whole(rng, 21, 200), whole(rng, 200, 36), whole(rng, 36))
    cases = [
        Case(lambda x, w, bias: jnp.maximum(x @ w + bias, 0), layer),
        product(rng, np.float16, "km,nk->mn", (136, 40), (22, 136)),
        product(rng, np.float32, "mk,nk->mn", (2, 300), (13, 300)),
        Case(partial(lax.top_k, k=5), (whole(rng, 2, 150),)),
    ]
    return each(cases).export()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_any_configuration_matches_xla(weir, cuda_double, monkeypatch, target, seed):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
    replace(weir, target=target).check(exported())


def test_seeds_reach_different_configurations(weir, monkeypatch):
    texts = set()
    for seed in SEEDS:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
        module = weir.compile(exported().text, "--target=cuda", "--emit=configure")
        texts.add(module.path.read_text())
    assert len(texts) == len(SEEDS)
    for choice in ["split_k = ", "swap = true"]:
        assert any(choice in text for text in texts)


def test_split_k_costs_what_the_whole_product_does(weir, rng):
    m, k, n = 7, 600, 130
    text = export(jnp.dot, whole(rng, m, k), whole(rng, k, n))
    module = weir.compile(text, "--target=vulkan")
    assert "split_k_2x7x130" in weir.call("weir-inspect", module.path, "--disassemble")
    partial_sums = 2 * m * n
    assert module.report["functions"][0]["totals"]["operations"] == 2 * m * k * n + partial_sums


@pytest.mark.parametrize("k", [400, 2000])
def test_split_k_does_not_round_a_narrow_product_before_its_epilogue(each_target, k):
    x, y = np.full((8, k), 200, np.float16), np.ones((k, 8), np.float16)
    module = each_target.compile(export(lambda x, y: x @ y / 64, x, y))
    assert_close(module.run(x, y), [np.full((8, 8), 200 * k / 64, np.float16)])


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_a_long_sort_moves_positions_in_place_of_wide_payloads(weir, cuda_double, rng, target):
    def function(first, key, *others):
        key, first, *others = lax.sort((key, first, *others), dimension=0)
        return first, key, others[-1]

    arrays = tuple(whole(rng, 4200, 2) for _ in range(6))
    module = replace(weir, target=target).check(Case(function, arrays))
    # The keys and the positions, as one merge reads them and writes them.
    assert module.plan()["temporary_bytes"][0] <= 4.1 * arrays[0].nbytes
