"""Weights that a program dequantizes stay narrow on the device, and give JAX's results."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Array, Case, Params, Random, Tree, export
from tests.e2e.cases.narrow import F32, SPELLINGS, draw_codes, draw_scales, scale_groups, unpack
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import Module, ToolError, Weir


def count_bytes(params: Params) -> int:
    return sum(array.nbytes for array in params.values())


def assert_narrow(module: Module, stored_bytes: float) -> None:
    """No device holds a weight wide, and no call expands one."""
    assert max(module.report["weight_bytes"]) <= 1.05 * stored_bytes
    assert max(module.plan()["peak_bytes"]) < 1.5 * stored_bytes


def multiply_by_each(names: list[str], rng: Random, m: int, k: int, n: int, group: int) -> Case:
    built = {name: SPELLINGS[name](rng, k, n, group) for name in names}

    def products(params: Params, x: Array) -> Tree:
        return [
            x @ matrix({key: params[f"{name}.{key}"] for key in own})
            for name, (matrix, own) in built.items()
        ]

    params = {f"{name}.{key}": w for name, (_, own) in built.items() for key, w in own.items()}
    return Case(products, (rng.normal(m, k, scale=0.1),), params, rtol=1e-4, atol=2e-4)


def test_every_spelling_matches_jax_at_odd_sizes(each_target, rng):
    each_target.check(multiply_by_each(list(SPELLINGS), rng, 3, 72, 13, 24))


def test_every_spelling_takes_only_its_own_bits(weir, rng):
    k, n = 256, 192
    case = multiply_by_each(list(SPELLINGS), rng, 1, k, n, 64)
    module = weir.compile(export(case.function, case.params, *case.inputs), weights=case.params)
    # One nibble more for each element of one matrix would be 3% of all.
    stored_bytes = count_bytes(case.params) + k * n // 2  # With the constant codes.
    assert module.report["weight_bytes"][0] < 1.01 * stored_bytes
    assert module.plan()["peak_bytes"][0] < stored_bytes + k * n


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
def test_sixteen_bit_arithmetic_and_a_scale_after_the_product(weir, rng, dtype):
    def products(p: Params, x: Array) -> Tree:
        scales = p["s"].astype(dtype)
        return (
            x @ (p["a"].astype(dtype) * scales),
            x @ (p["b"].astype(F32) * p["s"]).astype(dtype),
            x @ p["c"].astype(dtype) * scales,
        )

    params = {key: draw_codes(rng, 130, 192, dtype=np.int8) for key in "abc"}
    params["s"] = draw_scales(rng, 192, dtype=np.float32)
    x = rng.normal(2, 130, scale=0.1).astype(dtype)
    assert_narrow(weir.check(Case(products, (x,), params, 2e-2, 3e-2)), count_bytes(params))


def test_arithmetic_that_wraps_or_rounds_still_does(weir, rng):
    def products(p: Params, x: Array) -> Tree:
        rounded = lax.reduce_precision(p["q"].astype(F32) * p["s"], 8, 3)
        wrapped = [p["q"] - p["z"], (p["q"] & 15) - p["z"], (p["q"] >> 4) * 20]
        return [x @ w.astype(F32) for w in (*wrapped, p["q"].astype(np.int8), rounded)]

    params = {"q": draw_codes(rng, 37, 9), "z": draw_codes(rng, 9), "s": rng.uniform(9)}
    weir.check(Case(products, (rng.normal(2, 37, scale=0.01),), params, 1e-4, 1e-4))


STEPS: list[Callable[[Array, int], Array]] = [
    *(getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod", "and_", "xor")),
    lambda q, c: q >> c % 8,
    lambda q, c: q << c % 5,
    lambda q, c: q.astype([np.int8, np.uint8, np.int32][c % 3]),
    lambda q, c: jnp.where(q > c, q - 2 * c, q),
    lambda q, c: jnp.clip(q, 0, c),
]


def test_random_codes_keep_their_values_for_every_byte(weir, rng):
    chains = [
        zip(rng.integers(3, high=len(STEPS)), rng.integers(3, low=1, high=17), strict=True)
        for _ in range(32)
    ]
    steps = [[(STEPS[step], int(c)) for step, c in chain] for chain in chains]

    def products(p: Params, x: Array) -> Tree:
        return [
            x @ reduce(lambda q, step: step[0](q, step[1]), chain, p["ui"[i % 2]]).astype(F32)
            for i, chain in enumerate(steps)
        ]

    every = np.arange(256).reshape(16, 16)
    params = {"u": every.astype(np.uint8), "i": every.astype(np.int8)}
    weir.check(Case(products, (np.eye(16, dtype=np.float32),), params, 0, 0))


def make_stack(rng: Random, *shape: int, group: int = 32) -> Params:
    *rows, k = shape
    return {"q": draw_codes(rng, *rows, k // 2), "s": draw_scales(rng, *rows, k // group)}


def decode(q: Array, s: Array) -> Array:
    return scale_groups(unpack(q).astype(F32) - 8, s)


def scan_over_layers(p: Params, x: Array) -> Array:
    return lax.scan(lambda x, w: (jnp.tanh(x @ decode(**w).T), None), x, p)[0]


def scan_over_decoded_layers(p: Params, x: Array) -> Array:
    return lax.scan(lambda x, w: (jnp.tanh(x @ w.T), None), x, decode(**p))[0]


def unrolled_layers(p: Params, x: Array) -> Array:
    for q, s in zip(p["q"], p["s"], strict=True):
        x = jnp.tanh(x @ decode(q, s).T)
    return x


def unrolled_decoded_layers(p: Params, x: Array) -> Array:
    for w in decode(**p):
        x = jnp.tanh(x @ w.T)
    return x


def experts(p: Params, x: Array) -> Array:
    chosen = lax.top_k(x[:, :4], 2)[1]
    return jnp.einsum("tk,tenk->ten", x, decode(p["q"][chosen], p["s"][chosen]))


def taken_experts(p: Params, x: Array) -> Array:
    chosen = lax.top_k(x[:, :4], 2)[1] + jnp.array([0, 4])  # The second is out of range.
    return jnp.einsum("tk,tenk->ten", x, decode(*(jnp.take(p[key], chosen, 0) for key in "qs")))


@pytest.mark.parametrize(
    "function", [scan_over_layers, scan_over_decoded_layers, experts, taken_experts]
)
def test_stacks_stay_narrow(weir, rng, function):
    params = make_stack(rng, 4, 192, 192)
    module = weir.check(Case(function, (rng.normal(1, 192),), params, 1e-4, 1e-4))
    assert_narrow(module, count_bytes(params))


@pytest.mark.parametrize("function", [unrolled_layers, unrolled_decoded_layers])
def test_each_stage_holds_its_own_layers(weir, rng, function):
    params = make_stack(rng, 4, 192, 192)
    module = weir.check(Case(function, (rng.normal(1, 192),), params, 1e-4, 1e-4), "--split", 2)
    assert_narrow(module, count_bytes(params) / 2)


def test_a_tied_embedding_is_held_once_for_all_lengths(each_target):
    def build(rng: Random, length: Any) -> Case:
        def model(p: Params, tokens: Array) -> Array:
            return jnp.tanh(8 * decode(p["q"][tokens], p["s"][tokens])) @ decode(**p).T

        params = make_stack(Random(), 384, 128)
        return Case(model, (rng.integers(length, high=384),), params, 1e-4, 1e-4)

    case = export_case(build, {"length": [1, 5]})
    assert_narrow(case.check(each_target), count_bytes(case.weights))


@pytest.mark.parametrize("shard", [(), ("--mesh", "model=2", "--shard", "q=_,model")])
def test_int4_arguments_are_read_from_bytes(weir, rng, shard):
    def model(p: Params, tokens: Array) -> Array:
        return p["table"][tokens].astype(F32) * p["s"][tokens, None] @ p["q"].astype(F32)

    stored = {
        "table": rng.integers(128, 256, high=16).astype(np.uint8),
        "q": rng.integers(256, 256, low=-8, high=8).astype(np.int8),
        "s": draw_scales(rng, 128, dtype=np.float32),
    }
    params = stored | {"table": stored["table"].astype("uint4"), "q": stored["q"].astype("int4")}
    tokens = rng.integers(2, high=128)
    text = export(model, params, tokens)
    module = weir.compile(text, *shard, weights=stored)
    np.testing.assert_allclose(module.run(tokens)[0], model(stored, tokens), 1e-4, 1e-4)
    assert_narrow(module, (stored["table"].size + stored["q"].size / (2 if shard else 1)) / 2)
    stored["q"][5, 7] = 8
    with pytest.raises(ToolError, match="weight 'q' has an element that 'i4' cannot hold"):
        weir.compile(text, weights=stored)


def test_codebooks_and_assigned_groups_are_not_expanded_at_load(weir, rng):
    codebook = rng.normal(16)

    def products(p: Params, x: Array) -> Tree:
        looked_up = scale_groups(jnp.asarray(codebook)[unpack(p["a"])], p["s"])
        assigned = (unpack(p["b"]).astype(F32) - 8) * p["s"][:, p["groups"]]
        return x @ looked_up.T, x @ assigned.T

    params = {key: draw_codes(rng, 96, 64) for key in "ab"}
    params |= {"s": draw_scales(rng, 96, 4), "groups": rng.integers(128, high=4)}
    module = weir.check(Case(products, (rng.normal(2, 128),), params, 1e-4, 1e-4))
    assert module.report["weight_bytes"][0] <= 1.05 * count_bytes(params)


def test_loading_needs_room_for_only_one_more_weight(weir, rng):
    def layers(p: Params, x: Array) -> Array:
        for key in "abcd":
            x = x @ decode(p[key], p["s"]).T
        return x

    params = {key: draw_codes(rng, 384, 192) for key in "abcd"} | {"s": draw_scales(rng, 384, 1)}
    case = Case(layers, (rng.normal(1, 384),), params, 1e-4, 1e-4)
    weir.check(case, devices=f"cpu:memory={int(1.27 * count_bytes(params))}")


SHARDED: dict[str, tuple[str, int, list[str]]] = {
    "columns": ("words_with_packed_zeros", 256, ["*.q=_,model", "*.s=_,model"]),
    "uneven_rows": ("per_channel", 255, ["*.q=model,_"]),
    "parts_of_groups": ("stacked_nibbles", 192, ["*.q=_,model"]),
    "looked_up_scales": ("looked_up_scales", 256, ["*.q=model,_"]),
    "looked_up_in_shards": ("looked_up_scales", 256, ["*.q=model,_", "*.s=model,_"]),
    "scales_that_must_be_gathered": ("repeated_scales", 192, ["*.q=model,_", "*.s=model,_"]),
}


@pytest.mark.parametrize("name", SHARDED)
def test_each_device_holds_its_own_shard(weir: Weir, rng: Random, name: str) -> None:
    spelling, k, rules = SHARDED[name]
    case = multiply_by_each([spelling], rng, 1, k, 384, 64)
    module = weir.check(case, "--mesh", "model=2", *(f"--shard={rule}" for rule in rules))
    # Halved groups have twice the scales.
    params = case.params or {}
    assert_narrow(module, (count_bytes(params) + (k == 192) * params[f"{spelling}.s"].nbytes) / 2)


@pytest.mark.parametrize("spelling", ["words_with_packed_zeros", "signed_nibbles_by_shifts"])
def test_codes_that_the_devices_must_gather_travel_packed(weir, rng, spelling):
    case = multiply_by_each([spelling], rng, 1, 256, 192, 64)
    rule = "*.q=model,_" if spelling.startswith("words") else "*.q=_,model"
    module = weir.check(case, "--mesh", "model=3", "--shard", rule)
    stored_bytes = count_bytes(case.params)
    assert max(module.report["weight_bytes"]) < 0.5 * stored_bytes
    assert max(module.plan()["peak_bytes"]) < 3 * stored_bytes
