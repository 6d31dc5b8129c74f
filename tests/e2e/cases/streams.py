"""Programs that place work on devices by hand, and the schedules that they must get.

A schedule may state:

    partitions  how many there are on each device
    transfers   every transfer, as [source, destination, device whose partition runs it]
    depth       the longest chain of partitions that wait for one another
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from tests.e2e.cases.case import Array, Case, Params, Random, Suite, Tree

suite = Suite()


@partial(lax.composite, name="weir.transfer")
def transfer(x: Array, *, device: int) -> Array:
    return x


@partial(lax.composite, name="weir.barrier")
def barrier(x: Array) -> Array:
    return x


def stay(x: Array, **_: int) -> Array:
    return x


def stage(params: Params, index: int, x: Array) -> Array:
    return jnp.tanh(x @ params[f"w{index}"])


def join(a: Array, b: Array) -> Array:
    return jnp.tanh(a @ b * a.shape[1] ** -0.5)


def placed(
    rng: Random, function: Callable[..., Tree], devices: int, width: int = 64, **schedule: Any
) -> Case:
    params = {f"w{index}": rng.matrix(width, width) for index in range(4)}
    inputs = (rng.normal(width, width),)
    return Case(function, inputs, params, atol=5e-5, devices=devices, schedule=schedule)


# Where a partition ends, and which one runs a transfer.


@suite.add
def chain_is_one_partition(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return stage(params, 1, stage(params, 0, x))

    return placed(rng, program, 1, partitions=[1], transfers=[])


@suite.add
def barrier_splits_one_device(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return stage(params, 1, barrier(stage(params, 0, x)))

    return placed(rng, program, 1, partitions=[2], transfers=[], depth=2)


@suite.add
def incoming_transfer_runs_at_destination(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return stage(params, 0, transfer(x, device=1))

    return placed(rng, program, 2, partitions=[0, 1], transfers=[[0, 1, 1]])


@suite.add
def intermediate_transfer_runs_at_producer(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return stage(params, 1, transfer(stage(params, 0, x), device=1))

    return placed(rng, program, 2, partitions=[1, 1], transfers=[[0, 1, 0]], depth=2)


@suite.add
def ending_transfer_runs_at_producer(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return transfer(stage(params, 0, x), device=1)

    return placed(rng, program, 2, partitions=[1, 0], transfers=[[0, 1, 0]])


@suite.add
def barrier_after_transfer(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return stage(params, 1, barrier(transfer(stage(params, 0, x), device=1)))

    return placed(rng, program, 2, partitions=[1, 1], transfers=[[0, 1, 0]], depth=2)


@suite.add
def transfer_to_own_device_is_free(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        return stage(params, 1, transfer(stage(params, 0, x), device=0))

    return placed(rng, program, 1, partitions=[1], transfers=[])


# Devices that must work at the same time.

EXCHANGE = {
    "partitions": [3, 2],
    "transfers": [[0, 1, 1], [0, 1, 0], [1, 0, 1], [1, 0, 1]],
    "depth": 3,
}


def swap_results(mark: Callable[[Array], Array], params: Params, x: Array) -> Array:
    a, b = stage(params, 0, x), stage(params, 1, transfer(x, device=1))
    on_first = mark(join(mark(a), transfer(b, device=0)))
    on_second = join(transfer(a, device=1), mark(b))
    return join(on_first, transfer(on_second, device=0))


@suite.add
def exchange(rng: Random) -> Case:
    return placed(rng, lambda params, x: swap_results(barrier, params, x), 2, **EXCHANGE)


@suite.add
def exchange_without_barriers(rng: Random) -> Case:
    return placed(rng, lambda params, x: swap_results(stay, params, x), 2, **EXCHANGE)


@suite.add
def fan_out_and_in(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        y = stage(params, 0, x)
        a, b, c = (transfer(stage(params, d, transfer(y, device=d)), device=0) for d in (1, 2, 3))
        return a + b + c

    moves = [[0, d, 0] for d in (1, 2, 3)] + [[d, 0, d] for d in (1, 2, 3)]
    return placed(rng, program, 4, transfers=moves)


def eight_batches(
    rng: Random, move: Callable[..., Array], devices: int, width: int, **schedule: Any
) -> Case:
    def program(params: Params, batches: list[Array]) -> list[Array]:
        return [stage(params, 1, move(stage(params, 0, x), device=1)) for x in batches]

    params = {f"w{index}": rng.matrix(width, width) for index in range(2)}
    inputs = (list(rng.normal(8, width // 4, width)),)
    return Case(program, inputs, params, atol=5e-5, devices=devices, schedule=schedule)


@suite.add
def pipeline(rng: Random, width: int = 1024) -> Case:
    """Sixteen equal stages in nine steps: at best 1.78 times the speed of the case below."""
    return eight_batches(rng, transfer, 2, width, partitions=[8, 8], transfers=[[0, 1, 0]] * 8)


@suite.add
def pipeline_on_one_device(rng: Random, width: int = 1024) -> Case:
    return eight_batches(rng, stay, 1, width, partitions=[1], transfers=[])


# Control flow and aliasing across devices.


@suite.add
def transfers_in_a_loop(rng: Random) -> Case:
    def program(params: Params, x: Array) -> Array:
        captured = transfer(stage(params, 2, x), device=1)

        def step(_: Array, y: Array) -> Array:
            there = stage(params, 1, transfer(stage(params, 0, y), device=1)) + captured
            return transfer(there, device=0)

        return lax.fori_loop(0, 5, step, x)

    return placed(rng, program, 2)


@suite.add
def transfer_in_a_branch(rng: Random) -> Case:
    def program(params: Params, x: Array) -> tuple[Array, ...]:
        def away(y: Array) -> Array:
            return transfer(stage(params, 1, transfer(y, device=1)), device=0)

        y = stage(params, 0, x)
        return tuple(lax.cond(test, away, jnp.sin, y) for test in (x[0, 0] > 0, x[0, 0] <= 0))

    return placed(rng, program, 2)


@suite.add
def same_constant_on_two_devices(rng: Random) -> Case:
    """The table depends on no input, so each device makes its own and none is sent."""

    def program(x: Array) -> tuple[Array, Array]:
        table = jnp.sin(jnp.arange(64.0))
        return x * table, transfer(x, device=1) + table

    return Case(program, (rng.normal(8, 64),), devices=2, schedule={"transfers": [[0, 1, 1]]})


@suite.add
def donated_input_is_also_sent(rng: Random) -> Case:
    """The update in place must wait until the other device has read the old contents."""

    def program(cache: Array, row: Array) -> tuple[Array, Array]:
        total = transfer(cache, device=1).sum(0)
        return cache.at[row].set(1000.0), total

    inputs = (rng.normal(2048, 512), np.int32(2047))
    return Case(program, inputs, atol=1e-3, donate=(0,), devices=2)


@suite.add
def refuse_operands_on_two_devices(rng: Random) -> Case:
    def program(x: Array) -> Array:
        return jnp.sin(x) + transfer(jnp.cos(x), device=1)

    return Case(program, (rng.normal(8),), devices=2, refuse=("device 0", "device 1", "transfer"))
