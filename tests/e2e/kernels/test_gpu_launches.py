"""Merged launches on Vulkan, under the validation layer, and on the CUDA test double."""

import re
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from tests.e2e.cases.case import Case, Random, export
from tests.e2e.support.symbolic import export_case
from tests.e2e.support.tools import assert_close


def norm(x, gain):
    y = x.astype(jnp.float32)
    return (y * lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + 1e-5)).astype(x.dtype) * gain


def rotate(x, angles):
    a, b = jnp.split(x, 2, -1)
    return x * angles[0] + jnp.concatenate([-b, a], -1) * angles[1]


def feed_forward(w, x):
    h = norm(x, w["gain"])
    return x + (jax.nn.silu(h @ w["gate"].T) * (h @ w["up"].T)) @ w["down"].T


def layer(w, x, angles, keys, values, position):
    """One token through a layer of Llama."""
    h = norm(x, w["gain"])
    q, k, v = ((h @ w[name].T).reshape(len(x), 1, -1, keys.shape[-1]) for name in "qkv")
    keys = lax.dynamic_update_slice(keys, rotate(k, angles), (0, position, 0, 0))
    values = lax.dynamic_update_slice(values, v, (0, position, 0, 0))
    visible = (jnp.arange(keys.shape[1]) <= position)[None, None, None]
    mixed = jax.nn.dot_product_attention(rotate(q, angles), keys, values, mask=visible)
    return feed_forward(w, x + mixed.reshape(x.shape) @ w["o"].T), keys, values


def get_shapes(width, inner, key_width):
    shapes = dict.fromkeys("qo", (width, width)) | dict.fromkeys("kv", (key_width, width))
    return shapes | {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}


def draw_layer(rng, dtype=np.float32):
    w = {name: rng.matrix(*shape[::-1]).T for name, shape in get_shapes(256, 320, 64).items()}
    w["gain"] = rng.normal(256, scale=0.1, mean=1)
    caches = (rng.normal(1, 24, 2, 32) for _ in "kv")
    arguments = w, rng.normal(1, 256), rng.normal(2, 32, scale=0.5), *caches
    w, *inputs = jax.tree.map(lambda x: x.astype(dtype), arguments)
    return w, (*inputs, np.int32(13))


def list_commands(module):
    """Each dispatch's kernel and each copy, in the order in which a call runs them."""
    listing = module.weir.call("weir-inspect", module.path, "--disassemble")
    return re.findall(r"^ +(?:dispatch (\w+)|copy)", listing.split("\n  function ")[1], re.M)


@cache
def export_layer(dtype, tolerance):
    w, inputs = draw_layer(Random(), dtype)
    return Case(layer, inputs, w, tolerance, tolerance, donate=(3, 4)).export()


def test_a_layer_matches_xla_in_six_launches(each_gpu):
    commands = list_commands(each_gpu.check(export_layer(jnp.bfloat16, 5e-2)))
    assert len(commands) <= 6
    assert all(commands), "a cache is copied"


def test_any_configuration_of_the_members_matches_xla(each_gpu, monkeypatch):
    monkeypatch.setenv("WEIR_STRESS_CONFIGS", "1")
    each_gpu.check(export_layer(np.float32, 1e-4))


@pytest.mark.parametrize("target", ["vulkan", "cuda"])
def test_large_layers_take_seven_launches_and_share_kernels(weir, target):
    def all_layers(ws, x, angles, caches, position):
        updated = []
        for w, pair in zip(ws, caches, strict=True):
            x, *pair = layer(w, x, angles, *pair, position)
            updated.append(pair)
        return x, updated

    shaped = partial(jax.ShapeDtypeStruct, dtype=jnp.bfloat16)
    w = {name: shaped(shape) for name, shape in get_shapes(4096, 14336, 1024).items()}
    caches = [[shaped((1, 4096, 8, 128))] * 2] * 3
    ws = [w | {"gain": shaped((4096,))}] * 3
    text = export(
        all_layers, ws, shaped((1, 4096)), shaped((2, 128)), caches, np.int32(0), donate_argnums=3
    )
    commands = list_commands(weir.compile(text, "--target", target))
    assert len(commands) == 21
    assert all(commands), "a cache is copied"
    assert commands[7:13] == commands[14:20]


@pytest.mark.parametrize("width", [67, 512])
def test_a_norm_is_rounded_as_when_it_is_stored(each_gpu, rng, width):
    def both(x, gain, identity):
        h = norm(x, gain)
        return h, jnp.dot(h, identity, preferred_element_type=jnp.float32)

    inputs = [a.astype(jnp.bfloat16) for a in (rng.normal(2, width), rng.normal(width))]
    inputs.append(np.eye(width, dtype=jnp.bfloat16))
    module = each_gpu.compile(export(both, *inputs))
    stored, multiplied = module.run(*inputs)
    assert len(list_commands(module)) == 1
    assert_close([stored], [norm(*inputs[:2])], rtol=2**-6)
    assert_close([multiplied], [stored.astype(np.float32)])


def test_a_layer_norm_and_biases_match_xla(each_gpu, rng):
    def project(w, x, residual):
        x = x + residual
        h = jax.nn.standardize(x) * w["gain"] + w["bias"]
        return x, jax.nn.gelu(h @ w["a"] + w["c"]), h @ w["b"]

    w = {"a": rng.matrix(192, 100), "b": rng.matrix(192, 7), "c": rng.normal(100)}
    w |= {"gain": rng.normal(192), "bias": rng.normal(192)}
    case = Case(project, (rng.normal(3, 192), rng.normal(3, 192)), w, 1e-4, 1e-4, donate=(2,))
    assert len(list_commands(each_gpu.check(case))) <= 2


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64])
def test_a_prologue_hands_on_elements_of_any_width(each_gpu, rng, dtype):
    def spread(x):
        y = (x.sum(0) % 3).astype(dtype)
        return y[::-1], y.astype(np.int32)[:, None] * jnp.arange(40, dtype=np.int32)

    with jax.enable_x64():
        case = Case(spread, (rng.integers(5, 37, high=100),)).export()
    assert len(list_commands(each_gpu.check(case))) == 1


def test_an_update_stays_in_place_behind_readers_of_the_old_value(each_gpu, rng):
    def swap(table, row, w, position):
        updated = lax.dynamic_update_slice(table, row, (position, 0))
        return updated, table @ jnp.tanh(row @ w).T, row.sum(1)

    inputs = (rng.normal(16, 64), rng.normal(1, 64), rng.matrix(64, 64), np.int32(5))
    assert all(list_commands(each_gpu.check(Case(swap, inputs, atol=1e-4, donate=(0,)))))


def test_stacked_layers_in_a_loop_match_xla(each_gpu, rng):
    def scan(w, x, angles, keys, values, position):
        def step(x, own):
            x, *caches = layer(own[0], x, angles, *own[1:], position)
            return x, caches

        return lax.scan(step, x, (w, keys, values))

    layers = [draw_layer(rng) for _ in range(2)]
    w, (x, angles, *caches, position) = jax.tree.map(lambda *all: np.stack(all), *layers)
    case = Case(scan, (x[0], angles[0], *caches, position[0]), w, 1e-4, 1e-4, donate=(3, 4))
    assert any(name.startswith("merged_dot") for name in list_commands(each_gpu.check(case)))


@cache
def export_varying():
    def build(rng, rows):
        w, _ = draw_layer(Random())
        return Case(feed_forward, (rng.normal(rows, 256),), w, 1e-4, 1e-4)

    return export_case(build, {"rows": [1, 2, 3]})


def test_varying_rows_match_xla(each_gpu):
    assert len(list_commands(export_varying().check(each_gpu))) == 2


def test_sharded_blocks_match_xla(each_gpu, rng):
    mesh = Mesh(np.array(jax.devices()[:2]), ("m",))

    def sharded(w, x):
        specs = {"down": (None, "m"), "gain": ()}
        shardings = {k: NamedSharding(mesh, PartitionSpec(*specs.get(k, "m"))) for k in w}
        w = lax.with_sharding_constraint(w, shardings)
        return feed_forward(w, feed_forward(w, x))

    w, (x, *_) = draw_layer(rng)
    module = each_gpu.check(Case(sharded, (x,), w, 1e-4, 1e-4))
    assert sum(name.startswith("merged_dot") for name in list_commands(module)) == 2


@pytest.mark.parametrize("rows", [1, 8])
def test_a_product_of_few_rows_expands_codes_that_are_arguments(each_gpu, rng, rows):
    def project(x, codes, packed, scales):
        nibbles = jnp.stack([packed & 15, packed >> 4], -1).reshape(*scales.shape, 32)
        grouped = ((nibbles.astype(x.dtype) - 8) * scales[..., None]).reshape(len(scales), -1)
        return x @ grouped.T, x @ (scales[:, 0] * codes.astype(x.dtype))

    # Small integers times powers of two are exact, however they are rounded on the way.
    x = rng.integers(rows, 128, low=-1, high=2).astype(np.float16)
    codes = rng.integers(128, 130, low=-9, high=9).astype(np.int8)
    packed = rng.integers(130, 64, high=256).astype(np.uint8)
    scales = (2.0 ** rng.integers(130, 4, high=2)).astype(np.float16)
    module = each_gpu.check(Case(project, (x, codes, packed, scales), rtol=0, atol=0))
    assert all("dot_general" in name for name in list_commands(module))
