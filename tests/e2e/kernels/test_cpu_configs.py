"""The CPU's emitters are right for any valid configuration, and for weights that are shared."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, Random, export
from tests.e2e.kernels.test_cpu_kernels import CHANNELS_LAST, attend
from tests.e2e.support.tools import assert_close

convolve = partial(lax.conv_general_dilated, padding="SAME", dimension_numbers=CHANNELS_LAST)


def dots(rng):
    def function(params, x, batched):
        return (
            jnp.tanh(x @ params["w"] + 1),
            x[:3] @ params["narrow"].astype(np.float32).T,
            jnp.einsum("bkm,bkn->bnm", batched, batched[:, :, :5]),
        )

    params = {"w": rng.matrix(70, 83), "narrow": rng.normal(45, 70, scale=0.1).astype(np.float16)}
    return Case(function, (rng.normal(29, 70), rng.normal(2, 42, 19, scale=0.3)), params)


def convolutions(rng):
    def function(params, x, wide):
        return (
            jax.nn.relu(convolve(x, params["square"], (1, 1))),
            convolve(x, params["grouped"], (2, 1), rhs_dilation=(1, 2), feature_group_count=3),
            convolve(wide, params["stem"], (1, 1)),
        )

    params = {
        "square": rng.normal(3, 3, 33, 35, scale=0.02),
        "grouped": rng.normal(2, 3, 11, 18, scale=0.1),
        "stem": rng.normal(2, 2, 3, 9, scale=0.3),
    }
    return Case(function, (rng.normal(2, 9, 10, 33), rng.normal(2, 3, 211, 3)), params)


def attention(rng):
    return Case(attend, (rng.normal(2, 23, 24), rng.normal(2, 53, 24), rng.normal(2, 53, 20)))


def loops(rng):
    def function(x):
        return jax.nn.softmax(x), x.max(0), x.T + 1, jnp.sort(x), *lax.top_k(x, 3)

    return Case(function, (rng.normal(37, 70),))


def list_configs(weir, case):
    module = weir.compile(case.text, "--emit", "configure", weights=case.weights)
    return tuple(re.findall(r"config\(#codegen.cpu<(.*?)>\)", module.path.read_text()))


@pytest.mark.parametrize("build", [dots, convolutions, attention, loops])
def test_random_configurations_match_xla(weir, monkeypatch, build):
    case, seeds = build(Random()).export(), range(5)
    seen = {list_configs(weir, case)}
    for seed in seeds:
        monkeypatch.setenv("WEIR_STRESS_CONFIGS", str(seed))
        seen.add(list_configs(weir, case))
        weir.check(case)
    assert len(seen) == 1 + len(seeds)


@pytest.mark.parametrize("targets", ["cpu", "cpu,vulkan", "vulkan,cpu"])
def test_filters_get_a_layout_for_each_image_size(weir, rng, targets):
    def layer(params, x):
        return convolve(x, params["filters"], (1, 1)) @ params["head"]

    params = {"filters": rng.normal(3, 3, 32, 32, scale=0.02), "head": rng.matrix(32, 8)}
    images = {f"size{size}": rng.normal(1, size, size, 32) for size in (24, 7, 2)}
    texts = {name: export(layer, params, x) for name, x in images.items()}
    text = weir.compile(texts, "--emit", "assign-layouts", weights=params).path.read_text()
    emitters = re.findall(r"<(implicit_gemm|winograd), .*?(window = \d|k_block)", text)
    assert emitters == [
        ("winograd", "window = 6"),
        ("winograd", "window = 4"),
        ("implicit_gemm", "k_block"),
    ]

    module = weir.compile(texts, "--target", targets, weights=params)
    for device in targets.split(","):
        for name, x in images.items():
            found = module.run(x, function=name, devices=device)
            assert_close(found, [layer(params, x)], rtol=1e-5, atol=1e-5)


def test_a_tied_embedding_is_stored_once_for_all_its_readers(weir, rng):
    def model(params, tokens):
        logits = params["table"][tokens] @ params["table"].T
        return logits, jnp.tanh(logits) @ params["table"]

    params = {"table": rng.normal(192, 64, scale=0.1)}
    tokens = {"prefill": rng.integers(40, high=192), "decode": rng.integers(1, high=192)}
    texts = {name: export(model, params, ids) for name, ids in tokens.items()}
    module = weir.compile(texts, weights=params)
    assert module.report["weight_bytes"] == [params["table"].nbytes]
    for name, ids in tokens.items():
        assert_close(module.run(ids, function=name), model(params, ids), rtol=1e-5, atol=1e-5)


def test_copied_filters_follow_the_layout_of_the_global_that_makes_them(weir, rng):
    def model(params, small, large, x):
        shared = params["a"] @ params["b"]
        filters = jnp.tanh((params["c"] @ shared).reshape(3, 3, 32, 32)) / 16
        return x @ shared.T, convolve(small, filters, (1, 1)), convolve(large, filters, (1, 1))

    params = {"a": rng.matrix(32, 8), "b": rng.matrix(8, 1152), "c": rng.matrix(8, 32)}
    inputs = rng.normal(1, 10, 10, 32), rng.normal(1, 28, 28, 32), rng.matrix(40, 1152)
    module = weir.compile(export(model, params, *inputs), "--cpu=x86-64-v3", weights=params)
    assert_close(module.run(*inputs), model(params, *inputs), rtol=1e-5, atol=1e-5)
