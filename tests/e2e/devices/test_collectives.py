"""Collectives, over every way that bytes take from one device to another."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax import lax
from jax.sharding import AbstractMesh, NamedSharding
from jax.sharding import PartitionSpec as P

from tests.e2e.cases import sharded
from tests.e2e.cases.case import Case, export
from tests.e2e.cases.sharded import make_mesh
from tests.e2e.devices.test_distributed import check

ALL_TARGETS = ("--target", "cpu,vulkan,cuda")
MIXES = {
    "read in place": ["cpu:stress=1", "cpu:stress=2", "cpu:stress=3", "cpu:stress=4"],
    "linked GPUs": [f"cuda:{gpu}:nccl=0" for gpu in range(4)],
    "unlinked GPUs": [f"cuda:{gpu}:nccl=0:peer=0" for gpu in range(4)],
    "mailboxes": [f"vulkan:discrete=1:stress={seed}" for seed in range(4)],
    "each GPU in two groups": ["cuda:0", "cuda:1", "cuda:0", "cuda:1"],
    "three drivers": ["cuda:0", "vulkan:discrete=1", "cpu", "cuda:1"],
}


def per_device(function, x, /, **axes):
    spec = P(tuple(axes))
    return sharded.per_device(Case(function, (x,)), make_mesh(**axes), (spec,), spec)


def export_for_many(function, x):
    """As `per_device`, for more devices than JAX has."""
    mesh = AbstractMesh((len(x),), ("x",))
    mapped = jax.shard_map(function, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=NamedSharding(mesh, P("x")))
    return jax.export.export(jax.jit(mapped), platforms=["cpu"])(shape).mlir_module()


def sum_in_order(x):
    return np.broadcast_to(np.add.accumulate(x)[-1], x.shape)


@pytest.mark.parametrize("mix", MIXES)
def test_a_small_sum_adds_its_members_in_order(weir, rng, cuda_double, mix):
    x = rng.normal(4, 2048) * 10 ** rng.normal(4, 2048)
    module = weir.compile(per_device(lambda x: lax.psum(x, "x"), x, x=4).text(), *ALL_TARGETS)
    (sums,) = module.run(x, devices=",".join(MIXES[mix]))
    np.testing.assert_array_equal(sums, sum_in_order(x))


def test_unlike_devices_get_the_same_bits(weir, cuda_double):
    """The CPU flushes subnormals to zero, and a GPU need not."""
    x = np.full((4, 8), 1e-40, np.float32)
    module = weir.compile(per_device(lambda x: lax.psum(x, "x"), x, x=4).text(), *ALL_TARGETS)
    (sums,) = module.run(x, devices=",".join(MIXES["three drivers"]))
    assert len(set(sums.view(np.uint32).flat)) == 1


def test_a_small_sum_on_eight_devices_is_one_kernel_on_each(weir, rng):
    x, trace = rng.normal(8, 2048), weir.new_folder() / "trace.json"
    module = weir.compile(per_device(lambda x: lax.psum(x, "x"), x, x=8).text())
    module.run(x, flags=("--trace", trace))
    events = json.loads(trace.read_text())["traceEvents"]
    assert sum(event.get("cat") == "collective" for event in events) == 8


@pytest.mark.parametrize("count", [17, 65])
def test_small_sums_in_large_groups(weir, rng, count):
    x = rng.normal(count, 24).round()
    module = weir.compile(export_for_many(lambda x: lax.psum(x, "x"), x))
    (sums,) = module.run(x, devices=",".join(["cpu:threads=1"] * count))
    np.testing.assert_array_equal(sums, sum_in_order(x))


def chain(x):
    """Each collective has other peers than the last, and some follow each other at once."""

    def step(x, _):
        x = lax.psum(lax.psum(x, "a") - x, "b") % 17 + x
        x = lax.ppermute(x, "a", [(0, 1), (1, 0)]) + lax.pmax(x, ("a", "b"))
        piece = lax.psum_scatter(x % 13, "b", scatter_dimension=1, tiled=True)
        x = x + lax.all_gather(piece, "a", axis=1, tiled=True)
        return lax.all_to_all(x % 11, ("a", "b"), 1, 1, tiled=True), None

    return lax.scan(step, x, length=3)[0]


@pytest.mark.parametrize("width", [8, 40_000])
@pytest.mark.parametrize("mix", MIXES)
def test_chains_of_collectives_match_xla(weir, cuda_double, mix, width):
    x = np.arange(4 * width, dtype=np.int32).reshape(4, width) ** 2 % 101
    case = per_device(chain, x, a=2, b=2).export()[0]
    weir.check(case, *ALL_TARGETS, devices=",".join(MIXES[mix]))


@pytest.mark.parametrize("width", [8, 40_000])
def test_chains_of_collectives_cross_processes(weir, cuda_double, width):
    x = np.arange(4 * width, dtype=np.int32).reshape(4, width) ** 2 % 101
    lists = ["cuda:0,vulkan:discrete=1,cpu", "cuda:1"]
    check(weir, per_device(chain, x, a=2, b=2).export()[0], lists, *ALL_TARGETS)


WAIT_FOR_A_TURN = """
import ctypes, sys, numpy as np, weir
configure = ctypes.CDLL("libcuda.so.1").weirDoubleConfigure
first, second = (weir.load(sys.argv[1], device="cuda:0,cuda:1") for _ in range(2))
x = np.arange(8, dtype=np.float32)
state, _ = second(x + 100, x)
views = state.wait().shards  # So the donation below has to move the state.
configure(b"hold=1")
busy = first(x, x)
state, total = second(state, x)
try:
    print(state.wait(0.2).numpy()[0])
except TimeoutError:
    configure(b"hold=0")
    print(state.numpy()[0])
configure(b"hold=0")
"""


def test_a_donated_input_is_not_returned_while_its_call_waits_for_another_module(weir, cuda_double):
    x = np.arange(8, dtype=np.float32)
    keep = jax.shard_map(
        lambda state, x: (state, lax.psum(x, "x")),
        mesh=make_mesh(x=2),
        in_specs=P("x"),
        out_specs=(P("x"), P()),
    )
    spread = NamedSharding(make_mesh(x=2), P("x"))
    text = export(keep, x, x, in_shardings=spread, donate_argnums=0)
    output = subprocess.check_output(
        [sys.executable, "-c", WAIT_FOR_A_TURN, weir.compile(text, "--target=cuda").path],
        env=os.environ | {"PYTHONPATH": str(weir.bin.parent / "python")},
        text=True,
        timeout=60,
    )
    assert output == "100.0\n"
