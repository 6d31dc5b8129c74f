"""Hoisting to load time, and rematerialisation: what is kept, and what a call computes again."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import PartitionSpec as P

from tests.e2e.cases.case import Case
from tests.e2e.cases.sharded import Sharded, make_mesh
from tests.e2e.support.python_package import weir as package

MIB = 1 << 20


def peak_bytes(module):
    return max(module.plan()["peak_bytes"])


def count_dispatches(module):
    return sum(partition["dispatches"] for partition in module.plan()["partitions"])


SPREADS = {
    "gather": lambda w: w[np.arange(1024)[:, None] * jnp.arange(1024) % 64, 0],
    "product": lambda w: w.reshape(1024, 2) @ w.reshape(2, 1024),
    "pad": lambda w: jnp.pad(w, ((0, 960), (0, 992)), constant_values=1),
    "concatenation": lambda w: jnp.concatenate([jnp.concatenate([w] * 16)] * 32, 1),
}


@pytest.mark.parametrize("name", SPREADS)
def test_small_weights_are_not_kept_spread_out(weir, rng, name):
    def layers(params, x):
        for w in params.values():
            x = jnp.tanh(x @ SPREADS[name](w) / 1024)
        return x

    params = {f"w{i}": rng.normal(64, 32) for i in range(8)}
    module = weir.check(Case(layers, (rng.normal(2, 1024),), params))
    assert peak_bytes(module) < 13 * MIB  # Each layer's matrix takes 4 MiB.


def test_many_small_values_are_not_all_kept(weir, rng):
    def respond(params, x):
        for scale in range(1, 61):
            x = jnp.tanh(x @ jnp.sin(params["w"] * scale) / 512)
        return x

    module = weir.check(Case(respond, (rng.normal(1, 512),), {"w": rng.normal(512, 512)}))
    assert peak_bytes(module) < 13 * MIB  # Each step's matrix takes 1 MiB.


def test_work_that_does_not_grow_is_done_at_load(weir, rng):
    def project(params, x):
        merged = params["q"] + params["down"] @ params["up"]
        return x @ jnp.concatenate([merged, params["k"] * 2], 1)

    params = {key: rng.matrix(1024, 512) for key in "qk"}
    params |= {"down": rng.matrix(1024, 4), "up": rng.matrix(4, 512)}
    module = weir.check(Case(project, (rng.normal(2, 1024),), params, rtol=1e-4, atol=1e-4))
    assert count_dispatches(module) == 1
    assert peak_bytes(module) < 4.2 * MIB


def powers_case(rng, steps, read):
    def respond(params, x):
        power, total = params["transition"], 0
        for row in x:
            total, power = total + read(row, power), power @ params["transition"]
        return total

    rotation = np.linalg.qr(rng.normal(64, 64))[0].astype(np.float32)
    return Case(respond, (rng.normal(steps, 64),), {"transition": rotation}, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("target", ["cpu", "vulkan"])
def test_links_of_a_chain_share_those_before_them(weir, rng, target):
    case = powers_case(rng, 100, jnp.matmul)
    module = weir.check(case, "--target", target, devices=target)
    folder = weir.new_folder()
    weir.call("weir-inspect", module.path, "--extract", folder)
    code = sum(file.stat().st_size for file in folder.iterdir())
    # The commands grow in step with the chain, and its links share their kernels.
    assert module.path.stat().st_size - code < 45_000
    assert weir.call("weir-inspect", module.path, "--disassemble").count("\n  kernel ") <= 6


def test_links_that_no_call_reads_are_freed_at_load(weir, rng):
    case = powers_case(rng, 100, lambda row, power: row * power.sum(1))
    module = weir.check(case, devices="cpu:memory=256K")  # All the links take 1.6 MB.
    assert module.path.stat().st_size < 150_000
    assert peak_bytes(module) < 100_000


def test_every_device_of_a_mesh_makes_its_own_links(weir, rng):
    case = powers_case(rng, 5, lambda row, power: row @ power + power.sum(0))
    weir.check(case, "--mesh", "d=2", "--shard", "x=_,d")


LAYERS = {
    "products": lambda x, up, down: x + jnp.tanh(x @ up) @ down * 0.1,
    "elementwise": lambda x, up, down: x + jnp.sin(jnp.sin(x[..., None] * up[0, :16])).mean(-1),
}


def training_case(rng, layer, update=lambda weights, gradients: gradients):
    def loss(weights, x):
        for up, down in weights:
            x = layer(x, up, down)
        return (x * x).mean()

    weights = [(rng.matrix(32, 512), rng.matrix(512, 32)) for _ in range(12)]

    def step(weights, x):
        return update(weights, jax.grad(loss)(weights, x))

    return Case(step, (weights, rng.normal(1024, 32)), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", LAYERS)
def test_checkpoints_free_the_activations(weir, rng, name):
    module = weir.check(training_case(rng, jax.checkpoint(LAYERS[name])))
    assert peak_bytes(module) < 15 * MIB  # Each layer's activations take 2 MiB.


@pytest.mark.parametrize("donate", [(), (0,)])
def test_updates_of_the_weights_do_not_keep_the_activations(weir, rng, donate):
    def update(weights, gradients):
        rate = 0.1 / (1 + jnp.tanh(weights[0][0][0, 0]))  # Comes after the backward pass.
        return jax.tree.map(lambda w, g: w - rate * g, weights, gradients)

    case = training_case(rng, jax.checkpoint(LAYERS["products"]), update)
    assert peak_bytes(weir.check(replace(case, donate=donate))) < 15 * MIB


def test_a_stage_does_not_recompute_before_its_cotangent_comes_back(weir, rng):
    def loss(weights, x):
        for up, down in weights:
            x = jax.checkpoint(LAYERS["products"])(x, up, down)
        return (package.transfer(x, 1) ** 2).mean()

    weights = [(rng.matrix(32, 512), rng.matrix(512, 32)) for _ in range(12)]
    case = Case(jax.grad(loss), (weights, rng.normal(1024, 32)), rtol=1e-4, atol=1e-4)
    assert peak_bytes(weir.check(case)) < 15 * MIB


@pytest.mark.parametrize("weights", [P(), P("data")], ids=["replicated", "sharded"])
def test_checkpoints_free_the_activations_on_a_mesh(weir, rng, weights):
    case = training_case(rng, jax.checkpoint(LAYERS["products"]))
    module = weir.check(Sharded(case, make_mesh(data=2), (weights, P("data"))).export()[0])
    assert peak_bytes(module) < 9 * MIB  # Each layer's activations take 1 MiB on a device.


def test_any_value_passes_an_optimization_barrier(weir, rng):
    def update(params, x, z, empty):
        w, y, z, empty, one = lax.optimization_barrier((params["w"], x, z * 2, empty, 1))
        return y.at[0].set(x[::-1, 1] @ w), z, empty, one

    inputs = rng.normal(4, 4), rng.normal(3).astype(np.complex64), rng.normal(0, 2)
    weir.check(Case(update, inputs, {"w": rng.matrix(4, 4)}, donate=(1,)))
