"""Loops run in batches of iterations, with few launches and few reads by the host."""

import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from build_tools.benchmark.simulated import list_work
from tests.e2e.cases.case import Array, Case, Random, Tree, export
from tests.e2e.cases.streams import transfer
from tests.e2e.support.tools import ROOT, TIMEOUT_SECONDS, ToolError, Weir, assert_close
from tests.e2e.support.vulkan_counts import count_call

Settings = Callable[..., None]


def mix(x: Array, i: Array | int) -> Array:
    """One step more or less, or two steps in another order, give another result."""
    return jnp.roll(x, 1, -1) * 3 + i


def repeat(count: int, x: Array) -> Tree:
    return lax.fori_loop(0, count, lambda i, x: mix(x, i), x)


def count_to(limit: Array, x: Array, step: Callable[..., Array] = mix) -> Tree:
    return lax.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, step(c[1], c[0])), (0, x))


def scan_case(rng: Random) -> Case:
    def function(w: Array, h: Array, xs: Array) -> Tree:
        return lax.scan(lambda h, x: (jnp.tanh(h @ w / 2 + x),) * 2, h, xs)

    inputs = (rng.matrix(64, 64), rng.normal(1, 64), rng.normal(1000, 1, 64))
    return Case(function, inputs, atol=1e-4)


def loop_case() -> Case:
    def function(x: Array) -> Tree:
        return lax.while_loop(lambda x: x[0] < 1000, lambda x: x + 1, x)

    return Case(function, (np.arange(64, dtype=np.float32),))


def test_counted_loops_give_what_jax_gives(each_target: Weir, rng: Random) -> None:
    def function(x: Array) -> Tree:
        inside = [
            lax.fori_loop(0, outer, lambda i, x, n=inner: repeat(n, x + i), x)
            for outer, inner in ((7, 5), (3, 700), (90, 6))
        ]
        return [repeat(count, x) for count in (1, 2, 3, 4, 400, 1001)], inside

    each_target.check(Case(function, (rng.integers(8, high=100),)))


def holds_a_counted_loop(limit: Array, x: Array) -> Tree:
    return count_to(limit, x, lambda x, i: repeat(5, x + i))


def holds_a_long_counted_loop(limit: Array, x: Array) -> Tree:
    return count_to(limit // 8, x, lambda x, i: repeat(500, x + i))


def has_a_counted_loop_in_its_test(limit: Array, x: Array) -> Tree:
    def test(c: Tree) -> Tree:
        return lax.fori_loop(0, 4, lambda _, i: i + 2, c[0]) < limit + 8

    return lax.while_loop(test, lambda c: (c[0] + 1, mix(c[1], c[0])), (0, x))


def carries_its_flag(limit: Array, x: Array) -> Tree:
    def body(c: Tree) -> Tree:
        return c[1] + 1 < limit, c[1] + 1, mix(c[2], c[1])

    return lax.while_loop(lambda c: c[0], body, (limit > 0, 0, x))


def swaps_its_values(limit: Array, x: Array) -> Tree:
    def body(c: Tree) -> Tree:
        return c[0] + 1, c[2], mix(c[1], c[0])

    return lax.while_loop(lambda c: c[0] < limit, body, (0, x, -x))


def runs_again_in_a_counted_loop(limit: Array, x: Array) -> Tree:
    return lax.fori_loop(0, 4, lambda i, x: count_to(limit // (i + 1), x)[1], x)


def runs_in_a_while_loop(limit: Array, x: Array) -> Tree:
    return count_to(limit // 20, x, lambda x, i: count_to(3 * i, x)[1])


def holds_a_branch(limit: Array, x: Array) -> Tree:
    return count_to(limit // 8, x, lambda x, i: lax.cond(i % 3 > 0, mix, jnp.add, x, i))


def feeds_another_device(limit: Array, x: Array) -> Tree:
    _, x = count_to(transfer(limit, device=1), transfer(repeat(9, x), device=1))
    return count_to(limit, transfer(x, device=0))


@pytest.mark.parametrize(
    "function",
    [
        count_to,
        holds_a_counted_loop,
        holds_a_long_counted_loop,
        has_a_counted_loop_in_its_test,
        carries_its_flag,
        swaps_its_values,
        runs_again_in_a_counted_loop,
        runs_in_a_while_loop,
        holds_a_branch,
        feeds_another_device,
    ],
)
def test_while_loop_stops_at_the_right_step(
    each_target: Weir, rng: Random, function: Callable[..., Tree]
) -> None:
    x, jitted = rng.integers(8, high=100), jax.jit(function)
    module = each_target.compile(export(function, np.int32(0), x))
    for limit in map(np.int32, (0, 3, 11, 12, 36, 99) if function is count_to else (4, 110)):
        assert_close(module.run(limit, x), jax.tree.leaves(jitted(limit, x)))


def test_sharded_loops_give_what_jax_gives(each_target: Weir, rng: Random) -> None:
    def function(limit: Array, x: Array) -> Tree:
        summed = lax.fori_loop(0, 5, lambda i, x: mix(x, x.sum(0)), repeat(700, x))
        return count_to(limit, summed)

    mesh = Mesh(np.array(jax.devices()[:2]), ("m",))
    shardings = (NamedSharding(mesh, P()), NamedSharding(mesh, P("m")))
    inputs = (np.int32(9), rng.integers(2, 8, high=100))
    module = each_target.compile(export(function, *inputs, in_shardings=shardings))
    assert_close(module.run(*inputs), jax.jit(function)(*inputs))


@pytest.fixture
def cuda(weir: Weir, cuda_double: Settings) -> Weir:
    return replace(weir, target="cuda", stress_seed=None)


@pytest.mark.parametrize("version", [11040, 13000])
def test_scan_of_1000_steps_takes_few_graph_launches(
    cuda: Weir, cuda_double: Settings, rng: Random, version: int
) -> None:
    cuda_double(version=version, fail="cuGraphLaunch", after=10)
    cuda.check(scan_case(rng))


@pytest.mark.parametrize("call", ["cuGraphLaunch", "cuMemcpyDtoHAsync"])
def test_while_loop_of_1000_steps_takes_few_launches_and_reads(
    cuda: Weir, cuda_double: Settings, call: str
) -> None:
    cuda_double(fail=call, after=25)
    cuda.check(loop_case())


def test_simulated_gpu_never_waits_for_a_batch_of_a_while_loop(cuda: Weir) -> None:
    if not (cuda.bin.parent / "python" / "weir").exists():
        pytest.skip("this build has no Python package")
    module = cuda.check(loop_case())
    x = cuda.new_folder() / "x.npy"
    np.save(x, loop_case().inputs[0])
    script = ROOT / "tests" / "e2e" / "support" / "simulated_loop.py"
    printed = subprocess.check_output(
        [sys.executable, "-P", script, module.path, x, *list_work(module)],
        env=os.environ | {"PYTHONPATH": str(cuda.bin.parent / "python")},
        timeout=TIMEOUT_SECONDS,
    )
    call_us, kernels_us = map(float, printed.split())
    # Each step starts one IF node's body. The rest is the first steps, and the call's two ends.
    assert call_us - kernels_us - 1000 * 2 < 500


def test_while_loop_reads_each_step_on_a_driver_without_conditional_nodes(
    cuda: Weir, cuda_double: Settings
) -> None:
    cuda_double(version=12020)
    module = cuda.check(loop_case())
    cuda_double(version=12020, fail="cuMemcpyDtoHAsync", after=1000)
    with pytest.raises(ToolError, match="cuMemcpyDtoHAsync"):
        module.run(*loop_case().inputs)


def test_loop_of_two_steps_submits_no_batch(cuda: Weir, cuda_double: Settings) -> None:
    cuda_double(fail="cuGraphAddNode")
    module = cuda.compile(export(count_to, np.int32(0), np.arange(8, dtype=np.int32)))
    assert module.run(np.int32(2), np.arange(8, dtype=np.int32))[0] == 2
    with pytest.raises(ToolError, match="cuGraphAddNode"):
        module.run(np.int32(3), np.arange(8, dtype=np.int32))


def test_fault_in_a_batch_fails_the_call(cuda: Weir, cuda_double: Settings) -> None:
    cuda_double(fail="kernel", after=500)
    with pytest.raises(ToolError, match="CUDA_ERROR_LAUNCH_FAILED"):
        cuda.check(loop_case())


def test_scan_of_1000_steps_takes_few_vulkan_submissions(weir: Weir, rng: Random) -> None:
    case = scan_case(rng).export()
    module = weir.compile(case.text, "--target", "vulkan")
    call = count_call(module, *case.inputs, devices="vulkan", hold=True)
    assert_close(call.results, case.expected, case.rtol, case.atol)
    assert call.submissions[0] <= 10
    assert call.runs_while_held == call.runs
    assert call.allocations == [0]


@pytest.mark.parametrize("devices", ["vulkan", "vulkan:discrete=1"])
def test_while_loop_of_1000_steps_takes_few_vulkan_submissions(weir: Weir, devices: str) -> None:
    case = loop_case().export()
    module = weir.compile(case.text, "--target", "vulkan")
    call = count_call(module, *case.inputs, devices=devices)
    assert_close(call.results, case.expected)
    # On a discrete GPU, each read of the flag is a submission too.
    assert call.submissions[0] <= (55 if "discrete" in devices else 30)
    assert call.allocations == [0]
