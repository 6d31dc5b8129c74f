"""Temporaries of any total size, on a Vulkan device that limits the size of one buffer."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.e2e.cases.case import Case, export
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import ToolError

MIB = 1 << 20
DEVICE = f"vulkan:max_buffer={MIB}:stress=1"
WORDS = MIB // 4


@pytest.fixture
def weir(weir):
    return replace(weir, target="vulkan")


def spread(x, shares=(1.0, 0.8, 0.55, 0.3, 0.7, 0.45, 0.6)):
    """Temporaries of these shares of 1 MiB, which outlive each other in two overlapping rounds."""

    def make(seed, share):
        rows = int(share * WORDS) // x.size
        return jnp.cumsum(seed + jnp.arange(rows, dtype=x.dtype)[:, None] % 7, axis=0)

    def fold(parts):
        total = sum(part[::-1].max(0) for part in parts)
        return sum(((part + total) % 11).min(0) + part[-2] for part in parts)

    first = [make(x + i, share) for i, share in enumerate(shares)]
    middle = fold(first)
    second = [make(middle + i, share * 0.9) for i, share in enumerate(shares)]
    return fold(second + first[2:4])


def in_loop_and_branch(x):
    def body(y):
        return lax.cond(y[1][0] % 2 == 0, spread, jnp.negative, y[1])

    return lax.while_loop(lambda y: y[0] < x[1] % 2 + 2, lambda y: (y[0] + 1, body(y)), (0, x))[1]


def across_devices(x):
    sent = [transfer(jnp.cumsum(jnp.tile(x + i, (40, 1)), axis=0), device=1) for i in range(4)]
    total = sum(part.max(0) for part in sent)
    return sum((part ^ total).sum(0) for part in sent)


def temporary_bytes(module):
    """A lower bound for each device, as the tests' inputs, results and weights are small."""
    return min(module.plan()["peak_bytes"]) - MIB // 2


@pytest.fixture
def x(rng):
    return rng.integers(4096, high=100)


@pytest.mark.parametrize("targets", ["vulkan", "cpu,vulkan"])
def test_temporaries_pass_the_limit_together(weir, x, targets):
    module = weir.check(Case(spread, (x,)), "--target", targets, devices=DEVICE)
    assert temporary_bytes(module) > 3 * MIB


def test_in_a_loop_and_a_branch_on_a_discrete_device(weir, x):
    weir.check(Case(in_loop_and_branch, (x,)), devices=f"{DEVICE}:discrete=1")


def test_in_transfers_between_devices_with_different_limits(weir, x):
    flags = ("--target", "cpu,vulkan")
    module = weir.check(Case(across_devices, (x,)), *flags, devices=f"cpu,{DEVICE}")
    assert module.plan()["peak_bytes"][1] > 2 * MIB


def test_in_collectives_between_devices_with_different_limits(weir, rng):
    def function(x, w):
        parts = [(x + i) @ w for i in range(4)]
        total = sum(part.max(0) for part in parts)
        return sum((part ^ total).sum(0) for part in parts)

    case = Case(function, (rng.integers(48, 4, high=9), rng.integers(4, 4096, high=9)))
    flags = ("--mesh", "model=2", "--shard", "x=_,model", "--shard", "w=model,_")
    module = weir.check(case, *flags, devices=f"vulkan,{DEVICE}")
    assert temporary_bytes(module) > 2 * MIB


def test_in_work_that_is_done_at_load(weir, x):
    weir.check(Case(lambda params, y: spread(params["w"]) + y, (x,), {"w": x}), devices=DEVICE)


def test_weights_pass_the_limit_together(weir, rng):
    params = {f"w{i}": rng.integers(WORDS, high=9) for i in range(3)}
    case = Case(lambda p, y: sum(p.values(), y), (rng.integers(WORDS, high=9),), params)
    weir.check(case, devices=DEVICE)


LARGE = np.ones(WORDS + 1, np.int32)
SCALAR = np.int32(1)


def large_temporary(y):
    return jnp.sort(y * jnp.arange(LARGE.size) % 5)[7]


@pytest.mark.parametrize(
    ("function", "argument", "weights", "cause"),
    [
        (lambda _, y: y.sum(), LARGE, None, r"input 0 \('y'\) of 'main'"),
        (lambda _, y: y + jnp.arange(LARGE.size), SCALAR, None, "output 0 of 'main'"),
        (lambda _, y: large_temporary(y), SCALAR, None, r"'main': a temporary at test_\w+\.py:\S+"),
        (lambda p, y: p["w"][y], SCALAR, {"w": LARGE}, "weight 'w'"),
    ],
    ids=["input", "output", "temporary", "weight"],
)
def test_one_tensor_over_the_limit_is_named(weir, function, argument, weights, cause):
    module = weir.compile(export(function, weights, argument), weights=weights)
    with pytest.raises(
        ToolError, match=rf"{cause} has \d+ bytes, but .* allows {MIB} in one buffer"
    ):
        module.run(argument, devices=DEVICE)
