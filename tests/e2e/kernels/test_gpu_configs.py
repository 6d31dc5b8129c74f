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

SEEDS = range(1, 5)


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
    for choice in ["split_k = ", "transposed = true"]:
        assert any(choice in text for text in texts)


def test_split_k_costs_what_the_whole_product_does(weir, rng):
    m, k, n = 7, 600, 130
    text = export(jnp.dot, whole(rng, m, k), whole(rng, k, n))
    module = weir.compile(text, "--target=vulkan")
    assert "split_k_2x7x130" in weir.call("weir-inspect", module.path, "--disassemble")
    partial_sums = 2 * m * n
    assert module.report["functions"][0]["totals"]["operations"] == 2 * m * k * n + partial_sums
